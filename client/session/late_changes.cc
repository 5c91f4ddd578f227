#include "client/session/late_changes.h"

#include <sys/stat.h>

#include "apiclient/job_files.h"
#include "apiclient/transfer.h"
#include "client/session/code_record.h"
#include "client/term/terminal.h"
#include "common/base/format.h"
#include "common/base/text.h"
#include "common/base/timestamps.h"
#include "filetree/saves/stored_changes.h"
#include "filetree/trees/project.h"

namespace muster::cli {
namespace {

// The time between a job's submission and its start.
class Wait {
 public:
  Wait(const pb::Job& job, const pb::Unrecorded& unrecorded)
      : dir_(job.spec().dir()),
        from_(ToMicros(unrecorded.time())),
        until_(ToMicros(job.started_at()) - kTickMicros) {}

  [[nodiscard]] bool Has(int64_t micros) const { return micros >= from_ && micros <= until_; }

  // A rename, a copy that keeps its times and a chmod all count. For a directory, so does each name that it
  // gains or loses.
  [[nodiscard]] bool HasLastChangeOf(const std::string& path) const {
    struct stat status{};
    return lstat(Resolve(dir_, path).c_str(), &status) == 0 &&
           Has(status.st_ctim.tv_sec * 1'000'000 + status.st_ctim.tv_nsec / 1000);
  }

 private:
  // File times lag behind the clock by up to a tick, and the job's own first files must not count.
  static constexpr int64_t kTickMicros = 10'000;

  std::string dir_;
  int64_t from_;
  int64_t until_;
};

// The first of the path's directories, from the top, that `entries` lacks. Otherwise the path itself.
std::string TopMissing(std::string path, const trees::Entries& entries) {
  while (!saves::ParentOf(path).empty() && !entries.contains(saves::ParentOf(path)))
    path = saves::ParentOf(path);
  return path;
}

Result<trees::Entries> ListRecord(client::Client& client, const pb::Job& job) {
  pb::ListFilesRequest request;
  request.set_kind(pb::ListFilesRequest::CODE);
  MUSTER_ASSIGN(client::JobFiles files, client::ListJobFiles(client, job, request));
  return std::move(files.entries);
}

}  // namespace

void LateChanges::EraseOutdated(trees::Entries& recorded) const {
  for (const std::string& path : gone) recorded.erase(path);
  for (const auto& [path, entry] : fresh) {
    if (entry.kind() != pb::FileEntry::DIRECTORY) recorded.erase(path);
  }
}

void LateChanges::Tell(const pb::Job& job) const {
  std::vector<std::string> paths = gone;
  for (const auto& [path, entry] : fresh) {
    if (entry.kind() != pb::FileEntry::DIRECTORY) paths.push_back(path);
  }
  if (paths.empty()) return;
  Note(Format("changed while job {} waited, and taken as it saw them: {}", job.id(),
              Shorten(Printable(Join(paths, ", ")), 200)));
}

Result<LateChanges> FindLateChanges(client::Client& client, const pb::Job& job,
                                    const pb::Unrecorded& unrecorded) {
  LateChanges changes;
  trees::Source source(job.spec().dir());
  const bool ran_in_place = job.has_started_at() && job.spec().snapshot().empty() &&
                            !job.spec().code().empty() && unrecorded.has_time();
  const auto project = ran_in_place ? trees::ListProject(source, {client.endpoint().local_dir}) : Error{};
  if (!project.ok()) return changes;
  const trees::Entries& present = project->entries;
  MUSTER_ASSIGN(const trees::Entries recorded, ListRecord(client, job));
  const Wait wait(job, unrecorded);
  for (const auto& [path, entry] : present) {
    if (entry.kind() != pb::FileEntry::FILE || IsSlurmLog(path)) continue;
    const int64_t written = entry.modified_ns() / 1000;
    // A file keeps its times when its directory is renamed.
    const bool came_along =
        written < ToMicros(unrecorded.time()) && wait.HasLastChangeOf(TopMissing(path, recorded));
    if (!wait.Has(written) && !wait.HasLastChangeOf(path) && !came_along) continue;
    changes.fresh[path] = entry;
    for (std::string dir = saves::ParentOf(path); !dir.empty(); dir = saves::ParentOf(dir))
      changes.fresh.emplace(dir, present.at(dir));
  }
  for (const auto& [path, entry] : recorded) {
    // A file that has come to be ignored is still there.
    if (!present.contains(path) && !source.Examine(path) &&
        wait.HasLastChangeOf(saves::ParentOf(TopMissing(path, present))))
      changes.gone.push_back(path);
  }
  return changes;
}

Result<std::string> CodeAtStart(client::Client& client, const pb::Job& job, pb::Unrecorded& unrecorded) {
  MUSTER_ASSIGN(LateChanges changes, FindLateChanges(client, job, unrecorded));
  if (changes.fresh.empty() && changes.gone.empty()) return job.spec().code();
  changes.Tell(job);
  MUSTER_ASSIGN(trees::Entries entries, ListRecord(client, job));
  changes.EraseOutdated(entries);
  uint64_t bytes = 0;
  std::erase_if(changes.fresh, [&](const auto& each) {
    const uint64_t size = each.second.size();
    const bool fits = size <= kLargestRecordedFile && bytes + size <= kMostRecordedBytes;
    if (fits) bytes += size;
    if (!fits) unrecorded.add_skipped(each.first);
    return !fits;
  });
  // What the job's predecessors wrote is input, even if it looks like a checkpoint.
  *unrecorded.mutable_time() = job.started_at();
  trees::Source source(job.spec().dir());
  source.Hash(changes.fresh, [](uint64_t, uint64_t) {});
  entries.merge(changes.fresh);
  return client::Upload(client, source, entries, [](uint64_t, uint64_t) {});
}

}  // namespace muster::cli
