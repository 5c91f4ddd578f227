// The commands for stored data sets, and for what is stored.
#include <unistd.h>

#include "apiclient/contexts.h"
#include "apiclient/job_files.h"
#include "client/cli/jobs/commands.h"
#include "client/session/data_upload.h"
#include "client/session/results.h"
#include "client/term/terminal.h"
#include "common/base/format.h"
#include "common/base/text.h"
#include "common/base/timestamps.h"
#include "common/os/process.h"
#include "filetree/stores/bucket_files.h"
#include "jobspec/model/data.h"
#include "proto/storage_api.pb.h"

namespace muster::cli {
namespace {

std::string ReferenceTo(const pb::DataSet& set) {
  return set.project().empty() ? set.name() : set.project() + "/" + set.name();
}

// Copies a bucket's or a job's files into `dir`, and returns the path that stands for `source`.
Result<std::string> BringHere(client::Client& client, const std::string& source, const std::string& dir) {
  if (source.starts_with("data:"))
    return Invalid(Quoted(source) + " is a stored data set already", "name what it was made from");
  if (const std::optional<saves::JobSource> of_job = saves::SplitJobSource(source)) {
    MUSTER_ASSIGN(const client::JobPart part, client::ListJobPart(client, *of_job));
    WarnOfFiles(part.job);
    MUSTER_TRY(client::FetchJobFiles(
        client, part.job, part.files, dir,
        [](const std::string& activity, const auto& work) { return work(ProgressLine(activity).meter()); }));
    return part.file.empty() ? dir : Resolve(dir, part.file);
  }
  MUSTER_ASSIGN(const stores::BucketFiles objects, stores::BucketFiles::List(source, CurrentEnvironment()));
  MUSTER_TRY(objects.Download(dir, ProgressLine("fetching").meter()));
  return objects.only_object().empty() ? dir : Resolve(dir, objects.only_object());
}

Status UploadSource(client::Client& client, const std::string& scratch, pb::DataSet& set) {
  MUSTER_ASSIGN(const pb::Cluster cluster, client.Call<pb::Cluster>("GetCluster", pb::GetClusterRequest()));
  pb::DataSource data;
  data.set_project(set.project());
  MUSTER_ASSIGN(*data.mutable_source(), jobspec::IsPathSource(set.source())
                                            ? set.source()
                                            : BringHere(client, set.source(), scratch));
  MUSTER_ASSIGN(const uint64_t files, UploadDataSet(client, cluster, data));
  *set.mutable_trees() = data.trees();
  set.set_bytes(data.bytes());
  set.set_files(files);
  set.set_file(data.file());
  return {};
}

Result<int> PutData(const ParsedFlags& given) {
  if (given.words.size() != 2)
    return Invalid("give a name and a source", "as in `muster data put imagenet /data/imagenet`");
  MUSTER_TRY(jobspec::CheckDataSetName(given.words[0]));
  MUSTER_ASSIGN(const pb::DataSource parsed, jobspec::ParseData("source=" + given.words[1]));
  MUSTER_ASSIGN(const std::string here, CurrentDir());
  pb::PutDataSetRequest request;
  pb::DataSet& set = *request.mutable_data_set();
  set.set_name(given.words[0]);
  set.set_project(Printable(given.Value("project")));
  set.set_source(jobspec::IsPathSource(parsed.source()) ? Normalize(Resolve(here, parsed.source()))
                                                        : parsed.source());
  MUSTER_ASSIGN(client::Client client, Connect());
  const std::string scratch =
      Format("{}/muster/put-{}", client::XdgDir("XDG_CACHE_HOME", ".cache"), getpid());
  const Status sent = UploadSource(client, scratch, set);
  (void)RemoveTree(scratch);
  MUSTER_TRY(sent);
  MUSTER_ASSIGN(const pb::DataSet stored, client.Call<pb::DataSet>("PutDataSet", request));
  Note(Format("stored {} ({}); jobs read them with --data data:{}", Count(stored.files(), "file"),
              FormatBytes(stored.bytes()), ReferenceTo(stored)));
  if (given.Has("json")) PrintJson(stored);
  return 0;
}

Result<int> ListData(const ParsedFlags& given) {
  MUSTER_TRY(ExpectNoWords(given));
  MUSTER_ASSIGN(client::Client client, Connect());
  MUSTER_ASSIGN(const auto listing,
                client.Call<pb::ListDataSetsResponse>("ListDataSets", pb::ListDataSetsRequest()));
  Table table({"NAME", "USER", "SIZE", "FILES", "STORED", "SOURCE"});
  for (const pb::DataSet& set : listing.data_sets())
    table.Add({ReferenceTo(set), set.user(), FormatBytes(set.bytes()), std::to_string(set.files()),
               FormatLocal(set.stored_at()), set.source()});
  given.Has("json") ? PrintJson(listing, "data_sets") : Print(table.Text());
  return 0;
}

Result<int> RemoveData(const ParsedFlags& given) {
  if (given.words.size() != 1) return Invalid("name one data set", "`muster data list` shows them");
  pb::RemoveDataSetRequest request;
  request.set_name(Printable(given.words[0]));
  MUSTER_ASSIGN(client::Client client, Connect());
  MUSTER_ASSIGN(const pb::DataSet removed, client.Call<pb::DataSet>("RemoveDataSet", request));
  Note(Format("removed {}; jobs that were submitted with it keep their version", ReferenceTo(removed)));
  if (given.Has("json")) PrintJson(removed);
  return 0;
}

Table::Cell CopiesOf(const pb::Storage::Job& job, const pb::Storage::FileStore& store) {
  if (job.nodes().empty() && job.lacks_second_copy()) return {"a part was lost with its nodes", Style::kBad};
  if (job.nodes().empty())
    return store.moving_bytes() > 0 ? "in the file store, or still to move there" : "in the file store";
  const std::string nodes = Join(job.nodes(), ", ");
  if (job.lacks_second_copy()) return {"no second copy of a part, on " + nodes, Style::kBad};
  return {Format("{} on {}, on its way to the store", FormatBytes(job.on_nodes_bytes()), nodes),
          Style::kBusy};
}

std::string StorageText(const pb::Storage& storage, size_t most_jobs) {
  const pb::Storage::FileStore& store = storage.file_store();
  Table about;
  about.Add({{"file store", Style::kDim}, store.url()});
  if (!store.trouble().empty()) about.Add({{"trouble", Style::kDim}, {store.trouble(), Style::kBad}});
  if (store.moving_bytes() > 0)
    about.Add({{"still to move there", Style::kDim}, FormatBytes(store.moving_bytes())});
  if (store.on_nodes_bytes() > 0)
    about.Add({{"only on nodes", Style::kDim}, FormatBytes(store.on_nodes_bytes())});
  Table owners({"OWNER", "STORED", "QUOTA"});
  for (const pb::Storage::Owner& owner : storage.owners())
    owners.Add({owner.name(), FormatBytes(owner.bytes()), FormatBytes(owner.quota_bytes())});
  Table jobs({"JOB", "NAME", "USER", "SIZE", "COPIES"});
  size_t count = 0;
  for (const pb::Storage::Job& job : storage.jobs()) {
    if (++count <= most_jobs || job.lacks_second_copy())
      jobs.Add({job.id(), job.name(), job.user(), FormatBytes(job.bytes()), CopiesOf(job, store)});
  }
  return about.Text() + "\n" + owners.Text() + (storage.jobs().empty() ? "" : "\n" + jobs.Text());
}

Result<int> ShowStorage(const ParsedFlags& given) {
  constexpr size_t kUsualJobs = 20;
  MUSTER_TRY(ExpectNoWords(given));
  pb::GetStorageRequest request;
  request.set_user(Printable(given.Value("user")));
  MUSTER_ASSIGN(client::Client client, Connect());
  MUSTER_ASSIGN(const pb::Storage storage, client.Call<pb::Storage>("GetStorage", request));
  given.Has("json") ? PrintJson(storage)
                    : Print(StorageText(storage, given.Has("all") ? SIZE_MAX : kUsualJobs));
  return 0;
}

}  // namespace

std::vector<Command> DataCommands() {
  return {
      {.name = "data put",
       .summary = "Store a data set under a name",
       .usage = {"[--project PROJECT] NAME SOURCE"},
       .flags =
           [] {
             return std::vector<Flag>{
                 {.name = "project", .value = "PROJECT", .help = "Let all users of this project read it"}};
           },
       .run = PutData,
       .details = "SOURCE is a directory, a file, s3://BUCKET/PREFIX or job:JOB[/PATH]. It replaces a set of "
                  "the same name,\n"
                  "and sends only what has changed. Jobs read it with --data data:NAME."},
      {.name = "data list",
       .summary = "List the data sets that you may read",
       .usage = {"[OPTIONS]"},
       .run = ListData},
      {.name = "data rm",
       .summary = "Remove a stored data set",
       .usage = {"[PROJECT/]NAME"},
       .run = RemoveData},
      {.name = "storage",
       .summary = "Show what is stored, and where its copies are",
       .usage = {"[OPTIONS]"},
       .flags =
           [] {
             return std::vector<Flag>{
                 {.name = "user", .value = "USER", .help = "Only this user's files; for administrators"},
                 {.name = "all", .help = "Up to 100 jobs of each user, in place of the 20 largest"}};
           },
       .run = ShowStorage,
       .details =
           "A job's size includes what it shares with other jobs. `muster rm` frees what only it has."}};
}

}  // namespace muster::cli
