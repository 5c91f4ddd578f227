#include "client/session/pull_conflicts.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "client/term/terminal.h"
#include "common/base/format.h"
#include "common/base/text.h"
#include "common/base/timestamps.h"
#include "filetree/saves/stored_changes.h"

namespace muster::cli {
namespace {

// Empty if there is none, or if an earlier pull has left this very file.
std::optional<struct stat> FindNamesake(const std::string& dir, const pb::FileEntry& entry) {
  struct stat status{};
  if (entry.kind() == pb::FileEntry::DIRECTORY || lstat(Resolve(dir, entry.path()).c_str(), &status) != 0 ||
      (std::cmp_equal(status.st_size, entry.size()) && NanosOf(status.st_mtim) == entry.modified_ns())) {
    return std::nullopt;
  }
  return status;
}

bool HasContentOf(const std::string& path, const struct stat& status, const pb::FileEntry& entry) {
  if (std::cmp_not_equal(status.st_size, entry.size())) return false;
  const auto file = Open(path, O_RDONLY | O_NOFOLLOW);
  for (int index = 0; file.ok() && index * trees::kBlobBytes < entry.size(); ++index) {
    const auto content = ReadAt(file->get(), index * trees::kBlobBytes, trees::BlobSize(entry, index));
    if (!content.ok() || index >= entry.blobs_size() || trees::NameOf(*content) != entry.blobs(index))
      return false;
  }
  return file.ok();
}

std::function<bool(const std::string&)> ExistsIn(const std::string& dir) {
  return [dir](const std::string& name) { return Exists(Resolve(dir, name)); };
}

Status MoveAside(const std::string& dir, const std::vector<std::string>& paths, const std::string& job,
                 const trees::Entries& entries, std::string_view reason) {
  const std::string suffix = "before-job-" + job;
  for (const std::string& path : paths) {
    const std::string name = saves::FreeName(path, suffix, [&](const std::string& each) {
      return entries.contains(each) || Exists(Resolve(dir, each));
    });
    if (rename(Resolve(dir, path).c_str(), Resolve(dir, name).c_str()) != 0)
      return SystemError("cannot rename " + Quoted(path));
  }
  if (!paths.empty())
    Warn(Format("your {} {}, so it is kept, ending in .{}", NameSome(paths), reason, suffix));
  return {};
}

}  // namespace

std::string NameSome(const std::vector<std::string>& paths) {
  constexpr size_t kNamedFiles = 3;
  std::vector<std::string> names;
  for (const std::string& path : paths | std::views::take(kNamedFiles)) names.push_back(Quoted(path));
  return Join(names, ", ") +
         (paths.size() > kNamedFiles ? Format(" and {} more", paths.size() - kNamedFiles) : "");
}

void RenameFile(client::JobFiles& files, const std::string& path, const std::string& suffix,
                const std::function<bool(const std::string&)>& is_taken) {
  pb::FileEntry entry = files.entries.extract(path).mapped();
  entry.set_path(saves::FreeName(
      path, suffix, [&](const std::string& name) { return files.entries.contains(name) || is_taken(name); }));
  if (files.unfinished.erase(path) != 0) files.unfinished.insert(entry.path());
  files.entries[entry.path()] = entry;
}

void RenameUnfinished(const std::string& dir, client::JobFiles& files) {
  for (const std::string& path : std::set(files.unfinished)) {
    if (files.entries.contains(path) && FindNamesake(dir, files.entries.at(path)))
      RenameFile(files, path, "unfinished", ExistsIn(dir));
  }
}

void RenameIfLocalChanged(const std::string& dir, const std::string& job, int64_t since_micros,
                          client::JobFiles& files) {
  std::vector<std::string> changed;
  for (const auto& [path, entry] : files.entries) {
    const auto status = FindNamesake(dir, entry);
    if (status && (S_ISDIR(status->st_mode) || NanosOf(status->st_ctim) / 1000 >= since_micros))
      changed.push_back(path);
  }
  for (const std::string& path : changed) RenameFile(files, path, "job-" + job, ExistsIn(dir));
  if (!changed.empty()) {
    Warn(Format("you have changed {} meanwhile, so the job's version lies beside yours, ending in .job-{}",
                NameSome(changed), job));
  }
}

Status MoveUnseenAside(const std::string& dir, const std::string& job, const trees::Entries& snapshot,
                       const trees::Entries& entries) {
  std::vector<std::string> unseen;
  for (const auto& [path, entry] : entries) {
    const auto status = snapshot.contains(path) ? std::nullopt : FindNamesake(dir, entry);
    if (status && S_ISREG(status->st_mode) && !HasContentOf(Resolve(dir, path), *status, entry))
      unseen.push_back(path);
  }
  return MoveAside(dir, unseen, job, entries, "was no part of the snapshot");
}

Status MoveEditedAside(const std::string& dir, const std::string& job, int64_t since_micros,
                       const trees::Entries& entries) {
  // A file from an earlier pull has the time at which the job wrote it, which is longer before its arrival.
  constexpr int64_t kEditNanos = 20'000'000;
  std::vector<std::string> edited;
  for (const auto& [path, entry] : entries) {
    const auto status = FindNamesake(dir, entry);
    if (!status || !S_ISREG(status->st_mode)) continue;
    const int64_t written = NanosOf(status->st_mtim);
    const bool is_edit = written / 1000 >= since_micros && NanosOf(status->st_ctim) - written < kEditNanos;
    if ((is_edit || written > entry.modified_ns()) && !HasContentOf(Resolve(dir, path), *status, entry))
      edited.push_back(path);
  }
  return MoveAside(dir, edited, job, entries, "has changes that the job's lacks");
}

Status MoveStaleJournalsAside(const std::string& dir, const std::string& job, const trees::Entries& entries) {
  std::vector<std::string> stale;
  for (const auto& [path, entry] : entries) {
    for (const std::string& journal : {path + "-wal", path + "-journal"}) {
      if (entry.kind() == pb::FileEntry::FILE && !entries.contains(journal) &&
          Exists(Resolve(dir, journal)) && !IsDirectory(Resolve(dir, journal))) {
        stale.push_back(journal);
      }
    }
  }
  return MoveAside(dir, stale, job, entries, "belongs to an older database");
}

}  // namespace muster::cli
