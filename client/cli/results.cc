#include "client/cli/results.h"

#include <sys/stat.h>

#include <algorithm>

#include "client/cli/terminal.h"
#include "common/format.h"
#include "common/saves/stored_changes.h"
#include "common/text.h"

namespace muster::cli {
namespace {

constexpr size_t kNamedFiles = 3;

std::string NameSome(const auto& paths) {
  std::vector<std::string> names;
  for (const std::string& path : paths | std::views::take(kNamedFiles)) names.push_back(Quoted(path));
  return Join(names, ", ") +
         (paths.size() > kNamedFiles ? Format(" and {} more", paths.size() - kNamedFiles) : "");
}

// The paths of the job's files that got another name, since the user has changed theirs.
std::vector<std::string> SpareChanged(const std::string& dir, const std::string& suffix, int64_t since_micros,
                                      trees::Entries& entries) {
  std::vector<std::string> changed;
  for (const auto& [path, entry] : entries) {
    struct stat status{};
    if (entry.kind() == pb::FileEntry::DIRECTORY || lstat(Resolve(dir, path).c_str(), &status) != 0) continue;
    const int64_t changed_micros = status.st_ctim.tv_sec * 1'000'000 + status.st_ctim.tv_nsec / 1000;
    const int64_t modified_ns = status.st_mtim.tv_sec * 1'000'000'000 + status.st_mtim.tv_nsec;
    // A pull while the job ran has left this very file.
    const bool is_same = std::cmp_equal(status.st_size, entry.size()) && modified_ns == entry.modified_ns();
    if (S_ISDIR(status.st_mode) || (changed_micros >= since_micros && !is_same)) changed.push_back(path);
  }
  for (const std::string& path : changed) {
    pb::FileEntry entry = entries.extract(path).mapped();
    entry.set_path(saves::FreeName(path, suffix, [&](const std::string& name) {
      return entries.contains(name) || Exists(Resolve(dir, name));
    }));
    entries[entry.path()] = entry;
  }
  return changed;
}

}  // namespace

Result<client::JobFiles> PullFiles(client::Client& client, const pb::Job& job,
                                   const pb::ListFilesRequest& request, const std::string& dir,
                                   const std::function<void(trees::Entries&)>& adjust) {
  constexpr int kTries = 3;
  const auto with_meter = [](const std::string& activity,
                             const std::function<Status(const trees::Meter&)>& work) {
    return work(ProgressLine(activity).meter());
  };
  for (int tries = 1;; ++tries) {
    MUSTER_ASSIGN(client::JobFiles files, client::ListJobFiles(client, job, request));
    if (adjust) adjust(files.entries);
    if (files.entries.empty()) return files;
    const Status fetched = client::FetchJobFiles(client, job, files, dir, with_meter);
    if (IsMissing(fetched) && !job.has_ended_at() && tries < kTries) continue;
    MUSTER_TRY(fetched);
    if (!files.unfinished.empty()) Warn(NameSome(files.unfinished) + " may be half written");
    Note(Format("{} of job {} ({}) in {}", Count(CountFiles(files.entries), "file"), job.id(),
                FormatBytes(trees::TotalBytes(files.entries)), dir));
    return files;
  }
}

Status PullIntoSubmitDir(client::Client& client, const pb::Job& job, int64_t submitted_micros) {
  MUSTER_ASSIGN(const std::string dir, job.spec().snapshot().empty() ? CurrentDir() : job.spec().dir());
  const std::string suffix = "job-" + job.id();
  std::vector<std::string> changed;
  MUSTER_ASSIGN(const client::JobFiles files, PullFiles(client, job, {}, dir, [&](trees::Entries& entries) {
                  changed = SpareChanged(dir, suffix, submitted_micros, entries);
                }));
  if (files.entries.empty()) Note(Format("job {} has left no files to pull", job.id()));
  if (!changed.empty())
    Warn(Format("you have changed {} meanwhile, so the job's version lies beside yours, ending in .{}",
                NameSome(changed), suffix));
  return {};
}

void WarnOfFiles(const pb::Job& job) {
  for (const std::string& warning : job.files().warnings()) Warn(warning);
}

void TellOfFiles(client::Client& client, const pb::Job& job) {
  // Naming the largest takes a listing.
  constexpr uint64_t kMostListed = 10'000;
  const pb::FileTotals& totals = job.files().results();
  if (totals.files() > 0) {
    const auto files =
        totals.files() <= kMostListed ? client::ListJobFiles(client, job, {}) : client::JobFiles();
    std::string example;
    if (files.ok() && !files->entries.empty()) {
      const auto largest = std::ranges::max_element(files->entries, {}, [](const auto& each) {
        return std::pair(each.second.kind() != pb::FileEntry::DIRECTORY, each.second.size());
      });
      example = (totals.files() > 1 ? ", the largest being " : ", ") + Quoted(largest->first);
    }
    Note(Format("it left {} ({}){}: `muster pull {}` fetches {}", Count(totals.files(), "file"),
                FormatBytes(totals.bytes()), example, job.id(), totals.files() > 1 ? "them" : "it"));
  }
  if (!job.checkpoint_tree().empty())
    Note(Format("`muster pull {} --checkpoint` fetches its checkpoint", job.id()));
}

uint64_t CountFiles(const trees::Entries& entries) {
  return std::ranges::count_if(
      entries, [](const auto& entry) { return entry.second.kind() != pb::FileEntry::DIRECTORY; });
}

}  // namespace muster::cli
