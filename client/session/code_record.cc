#include "client/session/code_record.h"

#include <sys/timerfd.h>

#include <algorithm>
#include <ranges>

#include "apiclient/job_files.h"
#include "apiclient/transfer.h"
#include "common/base/text.h"
#include "common/base/timestamps.h"
#include "common/os/process.h"
#include "filetree/saves/stored_changes.h"
#include "filetree/trees/project.h"

namespace muster::cli {
namespace {

constexpr uint64_t kLargestRecordedFile = (uint64_t{1} << 20) - 1;
constexpr uint64_t kMostRecordedBytes = uint64_t{32} << 20;
constexpr size_t kMostRecordedFiles = 5000;
constexpr size_t kMostUnrecordedBytes = size_t{64} << 10;

// Files near the top come first, and then the small ones, since those are most likely code.
std::vector<std::string> ByImportance(const trees::Entries& entries) {
  std::vector<std::tuple<bool, ptrdiff_t, uint64_t, std::string_view>> files;
  for (const auto& [path, entry] : entries) {
    if (entry.kind() == pb::FileEntry::FILE)
      files.emplace_back(!path.ends_with(".py"), std::ranges::count(path, '/'), entry.size(), path);
  }
  std::ranges::sort(files);
  const auto paths = files | std::views::elements<3>;
  return {paths.begin(), paths.end()};
}

// The logs of earlier jobs are neither code nor input.
bool IsSlurmLog(const std::string& path) { return path.starts_with("slurm-") && path.ends_with(".out"); }

}  // namespace

void RecordGitState(const std::optional<trees::Head>& head, pb::Payload& payload) {
  constexpr size_t kLongestBranch = 60;
  if (!head) return;
  pb::GitState& git = *payload.mutable_git();
  git.set_commit(Printable(head->commit));
  if (!head->branch.empty()) git.set_branch(Shorten(Printable(head->branch), kLongestBranch));
  if (head->dirty) git.set_dirty(*head->dirty);
}

void RecordCode(const client::Endpoint& endpoint, pb::JobSpec& spec, pb::Payload& payload) {
  const Fd timer(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC));
  const itimerspec one_second{.it_value = {.tv_sec = 1}};
  if (timerfd_settime(timer.get(), 0, &one_second, nullptr) != 0) return;
  const auto is_late = [&] { return AwaitReadable(timer.get(), Millis(0)); };
  pb::Unrecorded unrecorded;
  *unrecorded.mutable_time() = ToTimestamp(WallMicros());
  trees::Source source(spec.dir());
  auto project = trees::ListProject(source, {endpoint.local_dir}, is_late);
  if (!project.ok()) return;
  size_t noted = 0;
  const auto note = [&](const std::string& path, auto& list) {
    unrecorded.set_more((noted += path.size()) > kMostUnrecordedBytes);
    if (!unrecorded.more()) list.Add(std::string(path));
  };
  for (const std::string& path : project->left_out) {
    if (BaseName(path) != "__pycache__") note(path, *unrecorded.mutable_ignored());
  }
  trees::Entries& recorded = project->entries;
  uint64_t bytes = 0;
  size_t count = 0;
  for (const std::string& path : ByImportance(recorded)) {
    trees::Entries one;
    const uint64_t size = one.insert(recorded.extract(path)).position->second.size();
    if (IsSlurmLog(path)) continue;
    if (is_late()) return;
    const bool fits =
        size <= kLargestRecordedFile && bytes + size <= kMostRecordedBytes && ++count <= kMostRecordedFiles;
    fits ? source.Hash(one, [](uint64_t, uint64_t) {}) : one.clear();
    if (one.empty()) note(path, *unrecorded.mutable_skipped());
    bytes += trees::TotalBytes(one);
    recorded.merge(one);
  }
  client::Client client(endpoint);
  client.InterruptOn(timer.get());
  const auto tree =
      recorded.empty() ? Error{} : client::Upload(client, source, recorded, [](uint64_t, uint64_t) {});
  if (!tree.ok()) return;
  spec.set_code(*tree);
  *payload.mutable_unrecorded() = std::move(unrecorded);
}

trees::Entries WrittenWhileWaiting(const client::Endpoint& endpoint, const pb::Job& job,
                                   const pb::Unrecorded& unrecorded) {
  trees::Source source(job.spec().dir());
  const bool ran_in_place = job.has_started_at() && job.spec().snapshot().empty() && unrecorded.has_time();
  const auto project = ran_in_place ? trees::ListProject(source, {endpoint.local_dir}) : Error{};
  if (!project.ok()) return {};
  // File times lag behind the clock by up to a tick, and the job's own first files must not count.
  constexpr int64_t kTickMicros = 10'000;
  trees::Entries fresh;
  for (const auto& [path, entry] : project->entries) {
    const int64_t written = entry.modified_ns() / 1000;
    if (entry.kind() != pb::FileEntry::FILE || IsSlurmLog(path) || written < ToMicros(unrecorded.time()) ||
        written > ToMicros(job.started_at()) - kTickMicros)
      continue;
    fresh[path] = entry;
    for (std::string dir = saves::ParentOf(path); !dir.empty(); dir = saves::ParentOf(dir))
      fresh.emplace(dir, project->entries.at(dir));
  }
  return fresh;
}

Result<std::string> CodeAtStart(client::Client& client, const pb::Job& job, pb::Unrecorded& unrecorded,
                                std::vector<std::string>& caught_up) {
  trees::Entries fresh = WrittenWhileWaiting(client.endpoint(), job, unrecorded);
  if (fresh.empty()) return job.spec().code();
  for (const auto& [path, entry] : fresh) {
    if (entry.kind() == pb::FileEntry::FILE) caught_up.push_back(path);
  }
  pb::ListFilesRequest request;
  request.set_kind(pb::ListFilesRequest::CODE);
  MUSTER_ASSIGN(client::JobFiles files, client::ListJobFiles(client, job, request));
  uint64_t bytes = 0;
  for (const std::string& path : caught_up) {
    files.entries.erase(path);
    const uint64_t size = fresh.at(path).size();
    if (size <= kLargestRecordedFile && bytes + size <= kMostRecordedBytes) {
      bytes += size;
      continue;
    }
    fresh.erase(path);
    unrecorded.add_skipped(path);
  }
  // What the job's predecessors wrote is input, even if it looks like a checkpoint.
  *unrecorded.mutable_time() = job.started_at();
  trees::Source source(job.spec().dir());
  source.Hash(fresh, [](uint64_t, uint64_t) {});
  files.entries.merge(fresh);
  return client::Upload(client, source, files.entries, [](uint64_t, uint64_t) {});
}

}  // namespace muster::cli
