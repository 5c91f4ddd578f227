#include "client/session/data_upload.h"

#include <climits>
#include <filesystem>

#include "apiclient/contexts.h"
#include "apiclient/job_files.h"
#include "apiclient/transfer.h"
#include "client/requests/jobs.h"
#include "client/term/terminal.h"
#include "common/base/text.h"
#include "common/os/process.h"
#include "filetree/stores/bucket_files.h"
#include "filetree/trees/data_set.h"

namespace muster::cli {
namespace {

// A file with the last listing of `path`, so that a second submission reads no file again.
std::string HashesPath(const std::string& path) {
  return client::XdgDir("XDG_CACHE_HOME", ".cache") + "/muster/data/" + trees::NameOf(path).substr(0, 32);
}

trees::Entries LoadHashes(const std::string& path) {
  const auto bytes = ReadFile(HashesPath(path), INT_MAX);
  return trees::ParseUnchecked(bytes.ok() ? *bytes : "").value_or(trees::Entries());
}

void SaveHashes(const std::string& path, const trees::Entries& entries) {
  if (MakeDirs(DirName(HashesPath(path))).ok())
    (void)ReplaceFile(HashesPath(path), trees::Serialize(entries));
}

// The job reads the bucket with its own variables and secrets, so this command may have no access.
void MeasureBucket(const pb::JobSpec& spec, pb::DataSource& data) {
  Environment environment = CurrentEnvironment();
  for (const auto& [name, value] : spec.roles(0).env()) environment[name] = value;
  const auto access = stores::AccessOfUser(environment);
  if (!access.ok() || access->key_id.empty()) return;
  const auto objects = stores::BucketFiles::List(data.source(), environment);
  objects.ok() ? data.set_bytes(objects->bytes())
               : Warn(objects.error().At("data " + data.name() + ", as seen from here").message);
}

// The scheduler checks the rest.
Status CheckJobPart(client::Client& client, const pb::DataSource& data) {
  const std::optional<saves::JobSource> source = saves::SplitJobSource(data.source());
  if (!source) return {};
  const auto job = client::GetJob(client, source->job, client::Detail::kBrief);
  if (!job.ok() || job->state() != pb::JobState::SUCCEEDED || !job->output_dir().empty()) return {};
  const auto part = client::ListJobPart(client, *source);
  return IsMissing(part) ? Invalid(part.error().message, part.error().hint).At("data " + data.name())
                         : Status();
}

// A path that leads through a link within the job's directory has its place where that link leads.
std::string PlaceOf(const std::string& source, const std::string& dir) {
  std::error_code failure;
  const std::string parent = std::filesystem::canonical(DirName(source), failure);
  const std::string root = std::filesystem::canonical(dir, failure);
  return IsWithin(DirName(source), dir) && IsWithin(parent, root)
             ? Resolve(dir + parent.substr(root.size()), BaseName(source))
             : source;
}

}  // namespace

Result<uint64_t> UploadDataSet(client::Client& client, const pb::Cluster& cluster, pb::DataSource& data) {
  const std::string& path = data.source();
  const uint64_t most_bytes = cluster.data_limit_mib() == 0 ? UINT64_MAX : cluster.data_limit_mib() << 20;
  MUSTER_ASSIGN(trees::Entries entries,
                trees::ReadDataSet(path, LoadHashes(path), most_bytes,
                                   ProgressLine("reading " + BaseName(path)).meter()));
  const uint64_t files = std::ranges::count_if(
      entries, [](const auto& each) { return each.second.kind() == pb::FileEntry::FILE; });
  if (files == 0)
    return Invalid(Quoted(path) + " has no files", "check the path, and that its disk is mounted");
  SaveHashes(path, entries);
  data.set_bytes(trees::TotalBytes(entries));
  data.set_file(IsDirectory(path) ? "" : BaseName(path));
  ProgressLine progress("sending " + BaseName(path));
  uint64_t through = 0;
  for (const trees::Entries& tree : trees::CutIntoTrees(std::move(entries))) {
    through += trees::TotalBytes(tree);
    const auto meter = [&](uint64_t done, uint64_t lacking) {
      progress.meter()(through - lacking + done, data.bytes());
    };
    MUSTER_ASSIGN(*data.add_trees(), client::Upload(client, std::bind_front(trees::ReadDataBlob, path), tree,
                                                    meter, {.project = data.project()}));
  }
  return files;
}

Status UploadData(client::Client& client, const pb::Cluster& cluster, pb::JobSpec& spec) {
  for (pb::DataSource& data : *spec.mutable_data()) {
    if (data.source().starts_with("s3://")) MeasureBucket(spec, data);
    MUSTER_TRY(CheckJobPart(client, data));
    // A rerun has its trees already.
    if (!data.source().starts_with('/') || !data.trees().empty()) continue;
    data.set_source(PlaceOf(data.source(), spec.dir()));
    if (const auto sent = UploadDataSet(client, cluster, data); !sent.ok())
      return Invalid(sent.error().message, sent.error().hint).At("data " + data.name());
  }
  return {};
}

}  // namespace muster::cli
