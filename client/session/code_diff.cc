#include "client/session/code_diff.h"

#include <sys/mman.h>
#include <sys/wait.h>

#include <algorithm>

#include "apiclient/job_files.h"
#include "client/session/late_changes.h"
#include "common/base/format.h"
#include "common/base/text.h"
#include "common/os/process.h"

namespace muster::cli {
namespace {

constexpr uint64_t kLargestPatchedFile = uint64_t{1} << 20;
constexpr int kMostPatches = 200;

Result<std::string> PatchOf(const std::string& path, const std::string& before, const std::string& after) {
  if (!IsUtf8(before + after) || (before + after).find('\0') != std::string::npos) return std::string();
  const Fd one(memfd_create("before", MFD_CLOEXEC));
  const Fd other(memfd_create("after", MFD_CLOEXEC));
  MUSTER_TRY(WriteAt(one.get(), 0, before));
  MUSTER_TRY(WriteAt(other.get(), 0, after));
  MUSTER_ASSIGN(Pipe pipe, MakePipe());
  MUSTER_ASSIGN(const pid_t pid, SpawnDetached({"/usr/bin/env", "diff", "-u", "--label=a/" + path,
                                                "--label=b/" + path, "/dev/fd/3", "/dev/fd/4"},
                                               {-1, pipe.write.get(), -1, one.get(), other.get()}, true));
  pipe.write.Close();
  auto patch = ReadAll(pipe.read.get(), 8 * kLargestPatchedFile);
  pipe.read.Close();
  waitpid(pid, nullptr, 0);
  return patch;
}

// One job's files, with its script and requirements as they were copied at the submission.
class CodeOfJob {
 public:
  CodeOfJob(client::Client& client, const JobWithPayload& source) : client_(client), source_(source) {}

  [[nodiscard]] bool is_recorded() const {
    return !source_.job.spec().snapshot().empty() || !source_.job.spec().code().empty();
  }
  [[nodiscard]] const trees::Entries& entries() const { return entries_; }

  Status List(bool with_tree) {
    pb::ListFilesRequest request;
    request.set_kind(pb::ListFilesRequest::CODE);
    MUSTER_ASSIGN(client::JobFiles files,
                  with_tree ? client::ListJobFiles(client_, source_.job, request) : client::JobFiles());
    entries_ = std::move(files.entries);
    std::erase_if(entries_, [](const auto& each) { return each.second.kind() == pb::FileEntry::DIRECTORY; });
    if (with_tree) MUSTER_TRY(CatchUp());
    AddCopy(source_.job.spec().script(), source_.payload.script());
    AddCopy(source_.job.spec().requirements(), source_.payload.requirements());
    return {};
  }

  // Whether the job had the path, but did not record it.
  [[nodiscard]] bool Skipped(const std::string& path) const {
    return std::ranges::count(source_.payload.unrecorded().skipped(), path) != 0 || too_large_.contains(path);
  }

  // Empty for a missing file.
  Result<std::string> Read(const std::string& path) {
    const auto entry = entries_.find(path);
    if (copies_.contains(path)) return copies_.at(path);
    if (entry == entries_.end()) return std::string();
    if (entry->second.blobs().empty()) return entry->second.target();
    pb::GetBlobsRequest request;
    request.set_job(source_.job.id());
    request.add_names(entry->second.blobs(0));
    MUSTER_ASSIGN(const pb::GetBlobsResponse found, client_.Call<pb::GetBlobsResponse>("GetBlobs", request));
    return trees::Decompress(found.blobs().empty() ? "" : found.blobs(0), request.names(0));
  }

 private:
  Status CatchUp() {
    const pb::Job& job = source_.job;
    MUSTER_ASSIGN(const LateChanges changes, FindLateChanges(client_, job, source_.payload.unrecorded()));
    changes.EraseOutdated(entries_);
    for (const auto& [path, entry] : changes.fresh) {
      if (entry.kind() != pb::FileEntry::FILE) continue;
      if (entry.size() >= kLargestPatchedFile) {
        too_large_.insert(path);
        continue;
      }
      MUSTER_ASSIGN(const std::string content,
                    ReadFile(Resolve(job.spec().dir(), path), kLargestPatchedFile));
      SetContent(path, content);
    }
    return {};
  }

  void AddCopy(const std::string& origin, const std::string& content) {
    if (content.empty()) return;
    const std::string& dir = source_.job.spec().dir();
    const std::string whole = Normalize(origin);
    const std::string path = IsWithin(whole, dir) && dir != "/"
                                 ? whole.substr(std::min(whole.size(), dir.size() + 1))
                                 : BaseName(whole);
    SetContent(path, content);
  }

  void SetContent(const std::string& path, const std::string& content) {
    copies_[path] = content;
    pb::FileEntry& entry = entries_[path] = {};
    entry.set_size(content.size());
    if (!content.empty()) entry.add_blobs(trees::NameOf(content));
  }

  client::Client& client_;
  const JobWithPayload& source_;
  trees::Entries entries_;
  std::map<std::string, std::string> copies_;
  std::set<std::string> too_large_;
};

}  // namespace

Status AddCodeChanges(client::Client& client, const JobWithPayload& before, const JobWithPayload& after,
                      pb::JobDiff& diff) {
  CodeOfJob old_code(client, before);
  CodeOfJob new_code(client, after);
  for (const auto& [code, job] : {std::pair(&old_code, &before.job), std::pair(&new_code, &after.job)}) {
    if (!code->is_recorded() && !job->spec().dir().empty())
      diff.add_notes(Format("job {} has no recorded code, so the directories are not compared", job->id()));
    MUSTER_TRY(code->List(old_code.is_recorded() && new_code.is_recorded()));
  }
  if (const int count =
          std::max(before.payload.unrecorded().skipped_size(), after.payload.unrecorded().skipped_size());
      count > 0)
    diff.add_notes(Count(count, "large file") + " on the shared path cannot be compared");
  trees::Entries all = old_code.entries();
  all.insert(new_code.entries().begin(), new_code.entries().end());
  for (const auto& [path, entry] : all) {
    if (BaseName(DirName(path)) == "__pycache__") continue;
    const auto now = new_code.entries().find(path);
    const bool is_removed = now == new_code.entries().end();
    const bool is_added = !old_code.entries().contains(path);
    if (is_added     ? old_code.Skipped(path)
        : is_removed ? new_code.Skipped(path)
                     : std::ranges::equal(entry.blobs(), now->second.blobs()) &&
                           entry.target() == now->second.target())
      continue;
    pb::JobDiff::File& file = *diff.add_code();
    file.set_path(Printable(path));
    file.set_change(is_added ? "added" : is_removed ? "removed" : "changed");
    if (diff.code_size() > kMostPatches ||
        std::max(entry.size(), is_removed ? 0 : now->second.size()) > kLargestPatchedFile)
      continue;
    MUSTER_ASSIGN(const std::string old_text, old_code.Read(path));
    MUSTER_ASSIGN(const std::string new_text, new_code.Read(path));
    MUSTER_ASSIGN(*file.mutable_patch(), PatchOf(file.path(), old_text, new_text));
  }
  return {};
}

}  // namespace muster::cli
