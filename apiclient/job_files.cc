#include "apiclient/job_files.h"

#include <sys/socket.h>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/os/process.h"
#include "common/os/unix_socket.h"
#include "filetree/saves/job_dirs.h"
#include "filetree/saves/path_choice.h"
#include "filetree/saves/stored_changes.h"

namespace muster::client {
namespace {

Status ListStored(Client& client, pb::ListFilesRequest request, JobFiles& files) {
  for (std::string version;;) {
    request.set_offset(files.entries.size());
    MUSTER_ASSIGN(pb::ListFilesResponse page, client.Call<pb::ListFilesResponse>("ListFiles", request));
    if (std::exchange(version, page.version()) != page.version() && !files.entries.empty()) {
      files.entries.clear();
      files.of_other_replicas.clear();
      continue;
    }
    for (pb::FileEntry& entry : *page.mutable_entries()) {
      if (!entry.own_path().empty()) files.of_other_replicas.insert(entry.path());
      entry.clear_own_path();
      files.entries[entry.path()] = entry;
    }
    files.unfinished = {page.unfinished().begin(), page.unfinished().end()};
    if (!page.more()) return {};
  }
}

Result<trees::Entries> ListShared(const std::string& dir) {
  if (!Exists(DirName(DirName(dir)))) {
    return Error{ErrorCode::kNotFound,
                 "the job's files lie in " + Quoted(dir) + ", which this host does not have",
                 "run this on a host that has that shared path"};
  }
  if (!Exists(dir)) return trees::Entries();
  trees::Source source(dir);
  auto entries = source.List();
  return entries.ok() && !source.unreadable().empty() ? source.unreadable().front() : entries;
}

// As in the store, an output keeps its name and a file of the workspace gives way.
void AddShared(pb::FileEntry entry, trees::Entries& entries) {
  const std::string path = entry.path();
  const auto rival = entries.find(path);
  if (rival != entries.end() &&
      (rival->second.kind() != pb::FileEntry::DIRECTORY || entry.kind() != pb::FileEntry::DIRECTORY)) {
    const std::string name =
        saves::FreeName(path, "workspace", [&](const std::string& other) { return entries.contains(other); });
    std::vector<pb::FileEntry> moved = {rival->second};
    for (const auto& [below, each] : saves::Below(entries, path)) moved.push_back(each);
    for (pb::FileEntry& each : moved) {
      entries.erase(each.path());
      each.set_path(name + each.path().substr(path.size()));
      entries[each.path()] = each;
    }
  }
  entry.set_own_path(path);
  entries[path] = std::move(entry);
}

}  // namespace

Result<JobFiles> ListJobFiles(Client& client, const pb::Job& job, pb::ListFilesRequest request) {
  JobFiles files;
  request.set_job(job.id());
  if (request.kind() != pb::ListFilesRequest::CODE && !request.unfinished())
    files.shared_dir =
        request.kind() == pb::ListFilesRequest::CHECKPOINT ? job.checkpoint_dir() : job.output_dir();
  if (files.shared_dir.empty() || request.kind() == pb::ListFilesRequest::RESULTS)
    MUSTER_TRY(ListStored(client, request, files));
  if (files.shared_dir.empty()) return files;
  auto shared = ListShared(files.shared_dir);
  if (!shared.ok() && files.entries.empty()) return shared.error();
  if (!shared.ok()) files.shared_error = shared.error();
  const saves::PathChoice choice({request.paths().begin(), request.paths().end()}, job.spec().dir());
  for (auto& [path, entry] : shared.ok() ? std::move(*shared) : trees::Entries()) {
    if (choice.Has(path)) AddShared(std::move(entry), files.entries);
  }
  return files;
}

namespace {

// A job may succeed although its last writes were set aside. Its files are then a mix of old and new.
Status ExpectLastWrites(Client& client, const pb::Job& job, pb::ListFilesRequest chosen,
                        const JobFiles& files) {
  if (job.state() != pb::JobState::SUCCEEDED || job.files().warnings().empty()) return {};
  chosen.set_unfinished(true);
  const auto aside = ListJobFiles(client, job, chosen);
  if (!aside.ok()) return IsMissing(aside) ? Status() : aside.error();
  for (const auto& [path, entry] : aside->entries) {
    const auto saved = files.entries.find(path);
    if (saved == files.entries.end() || std::ranges::equal(saved->second.blobs(), entry.blobs())) continue;
    return Invalid(
        Format("job {} ended while it was writing files, and {} is from before that", job.id(), Quoted(path)),
        Format("run it again, or check and use what `muster pull {} --unfinished` brings", job.id()));
  }
  return {};
}

}  // namespace

Result<JobPart> ListJobPart(Client& client, const saves::JobSource& source) {
  const std::string part = Normalize("/" + source.path).substr(1);
  pb::GetJobRequest request;
  request.set_job(source.job);
  MUSTER_ASSIGN(const pb::Job job, client.Call<pb::Job>("GetJob", request));
  // Links that lead out of the part then become copies.
  pb::ListFilesRequest chosen;
  if (!part.empty()) chosen.add_paths(part);
  MUSTER_ASSIGN(JobFiles all, ListJobFiles(client, job, chosen));
  if (all.shared_error) return *all.shared_error;
  MUSTER_TRY(ExpectLastWrites(client, job, chosen, all));
  JobPart listed{job, {.shared_dir = all.shared_dir}};
  for (auto& [path, entry] : all.entries) {
    if (path == part && entry.kind() == pb::FileEntry::LINK)
      return Invalid(Format("{} is a link to {}", Quoted(part), Quoted(entry.target())), "name its target");
    if (path == part && entry.kind() == pb::FileEntry::FILE) {
      entry.set_path(listed.file = BaseName(path));
    } else if (part.empty() || path.starts_with(part + "/")) {
      entry.set_path(path.substr(part.empty() ? 0 : part.size() + 1));
    } else {
      continue;
    }
    if (all.unfinished.contains(path)) listed.files.unfinished.insert(entry.path());
    listed.files.entries[entry.path()] = entry;
  }
  if (!listed.files.entries.empty()) return listed;
  return Error{ErrorCode::kNotFound,
               Format("job {} has left no files{}", job.id(), part.empty() ? "" : " at " + Quoted(part)),
               Format("`muster pull {} --list` shows what it has left", job.id())};
}

Status FetchJobFiles(Client& client, const pb::Job& job, const JobFiles& files, const std::string& dir,
                     const WithMeter& with_meter) {
  if (IsWithin(Normalize(dir), files.shared_dir))
    return Invalid(Quoted(dir) + " is where the files lie already");
  trees::Entries shared;
  std::map<std::string, trees::Entries> by_node;
  for (const auto& [path, entry] : files.entries)
    (entry.own_path().empty() ? by_node[entry.kept().node()] : shared)[path] = entry;
  trees::Source source(files.shared_dir);
  const auto read = [&](pb::FileEntry file, int index) {
    file.set_path(file.own_path());
    return source.Read(file, index);
  };
  Status all = with_meter("copying", [&](const trees::Meter& meter) {
    return trees::Write(shared, dir, trees::Purpose::kDeliver, read, meter);
  });
  for (const auto& [node, part] : by_node) {
    Status fetched =
        with_meter(node.empty() ? "fetching" : "fetching from " + Printable(node),
                   [&, &part = part](const trees::Meter& meter) {
                     return Download(client, job.id(), part, {dir, trees::Purpose::kDeliver}, meter);
                   });
    if (all.ok()) all = std::move(fetched);
  }
  return all.ok() && files.shared_error ? *files.shared_error : all;
}

Result<bool> SaveOwnFiles() {
  const std::string socket = CheckpointSocket(GetEnv("MUSTER_REPLICA_DIR"));
  if (!Exists(socket) && !IsWithin(GetEnv("MUSTER_CHECKPOINT_DIR"), kSeenUserDir)) return false;
  const auto stager = ConnectUnix(socket, SOCK_STREAM);
  const auto answer = stager.ok() ? ReadAll(stager->get(), size_t{1} << 20) : stager.error();
  if (answer.ok() && *answer == "\n") return true;
  const size_t end = answer.ok() ? answer->rfind('\n') : std::string::npos;
  if (end == std::string::npos) {
    return Error{ErrorCode::kFailed, "the process that saves this replica's files is not running",
                 "it runs from the job's start, and the job must not kill it"};
  }
  return Error{ErrorCode::kFailed, answer->substr(0, end), answer->substr(end + 1)};
}

}  // namespace muster::client
