#include "client/session/code_record.h"

#include <sys/timerfd.h>

#include <algorithm>
#include <ranges>

#include "apiclient/transfer.h"
#include "common/base/text.h"
#include "common/base/timestamps.h"
#include "common/os/process.h"
#include "filetree/trees/project.h"

namespace muster::cli {
namespace {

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

}  // namespace muster::cli
