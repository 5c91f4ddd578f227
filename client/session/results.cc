#include "client/session/results.h"

#include <algorithm>

#include "client/requests/jobs.h"
#include "client/session/pull_conflicts.h"
#include "client/term/terminal.h"
#include "common/base/format.h"
#include "common/base/text.h"
#include "filetree/saves/stored_changes.h"

namespace muster::cli {
namespace {

// The job itself, or those of an array's elements that have had an attempt. A requeue clears `started_at`.
Result<std::vector<pb::Job>> JobsWithFiles(client::Client& client, const pb::Job& job) {
  if (!job.has_array()) return std::vector{job};
  pb::ListJobsRequest request;
  request.set_all(true);
  request.set_array(job.id());
  MUSTER_ASSIGN(const pb::ListJobsResponse elements, client::ListAllJobs(client, request));
  std::vector<pb::Job> started;
  for (const pb::Job& element : elements.jobs()) {
    if (element.replicas().empty()) continue;
    MUSTER_ASSIGN(started.emplace_back(), client::GetJob(client, element.id(), client::Detail::kBrief));
    WarnOfFiles(started.back());
  }
  return started;
}

// Lists the job's files so that they fit beside those of the elements before it.
Result<client::JobFiles> ListBeside(client::Client& client, const pb::Job& job,
                                    const pb::ListFilesRequest& request, const trees::Entries& earlier) {
  MUSTER_ASSIGN(client::JobFiles files, client::ListJobFiles(client, job, request));
  std::vector<std::string> clashing;
  for (const auto& [path, entry] : files.entries) {
    if (entry.kind() != pb::FileEntry::DIRECTORY && earlier.contains(path)) clashing.push_back(path);
  }
  for (const std::string& path : clashing) {
    if (request.kind() == pb::ListFilesRequest::CODE ||
        saves::AreAlike(files.entries.at(path), earlier.at(path))) {
      files.entries.erase(path);
    } else {
      RenameFile(files, path, "job-" + job.id(),
                 [&](const std::string& name) { return earlier.contains(name); });
    }
  }
  return files;
}

void Gather(client::JobFiles files, client::JobFiles& all) {
  all.entries.merge(files.entries);
  all.unfinished.merge(files.unfinished);
  all.of_other_replicas.merge(files.of_other_replicas);
  if (files.shared_error) all.shared_error = files.shared_error;
}

}  // namespace

Result<client::JobFiles> ListFiles(client::Client& client, const pb::Job& job,
                                   const pb::ListFilesRequest& request) {
  MUSTER_ASSIGN(const std::vector<pb::Job> jobs, JobsWithFiles(client, job));
  client::JobFiles all;
  for (const pb::Job& each : jobs) {
    MUSTER_ASSIGN(client::JobFiles files, ListBeside(client, each, request, all.entries));
    Gather(std::move(files), all);
  }
  return all;
}

Result<client::JobFiles> PullFiles(client::Client& client, const pb::Job& job,
                                   const pb::ListFilesRequest& request, const std::string& dir,
                                   const Adjust& adjust) {
  constexpr int kTries = 3;
  const auto with_meter = [](const std::string& activity,
                             const std::function<Status(const trees::Meter&)>& work) {
    return work(ProgressLine(activity).meter());
  };
  MUSTER_ASSIGN(const std::vector<pb::Job> jobs, JobsWithFiles(client, job));
  client::JobFiles all;
  for (const pb::Job& each : jobs) {
    for (int tries = 1;; ++tries) {
      MUSTER_ASSIGN(client::JobFiles files, ListBeside(client, each, request, all.entries));
      if (files.entries.empty()) break;
      MUSTER_TRY(adjust(each, files));
      MUSTER_TRY(MoveStaleJournalsAside(dir, each.id(), files.entries));
      const Status fetched = client::FetchJobFiles(client, each, files, dir, with_meter);
      if (IsMissing(fetched) && !each.has_ended_at() && tries < kTries) continue;
      MUSTER_TRY(fetched);
      Gather(std::move(files), all);
      break;
    }
  }
  if (all.entries.empty()) return all;
  if (!all.unfinished.empty())
    Warn(NameSome({all.unfinished.begin(), all.unfinished.end()}) + " may be half written");
  if (!all.of_other_replicas.empty()) {
    Note("replicas wrote different files of one name, so some end in their replica's: " +
         NameSome({all.of_other_replicas.begin(), all.of_other_replicas.end()}));
  }
  Note(Format("{} of job {} ({}) in {}", Count(CountFiles(all.entries), "file"), job.id(),
              FormatBytes(trees::TotalBytes(all.entries)), dir));
  return all;
}

Status PullIntoSubmitDir(client::Client& client, const pb::Job& job, int64_t submitted_micros) {
  MUSTER_ASSIGN(const std::string dir, job.spec().snapshot().empty() ? CurrentDir() : job.spec().dir());
  std::optional<client::JobFiles> snapshot;
  const auto spare = [&](const pb::Job& each, client::JobFiles& files) -> Status {
    RenameUnfinished(dir, files);
    RenameIfLocalChanged(dir, each.id(), submitted_micros, files);
    if (!snapshot) {
      pb::ListFilesRequest code;
      code.set_kind(pb::ListFilesRequest::CODE);
      MUSTER_ASSIGN(snapshot, job.spec().snapshot().empty() ? client::JobFiles()
                                                            : client::ListJobFiles(client, each, code));
    }
    return MoveUnseenAside(dir, each.id(), snapshot->entries, files.entries);
  };
  MUSTER_ASSIGN(const client::JobFiles files, PullFiles(client, job, {}, dir, spare));
  if (files.entries.empty()) Note(Format("job {} has left no files to pull", job.id()));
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

void TellOfUnrecorded(const pb::Unrecorded& unrecorded, const std::string& heading) {
  constexpr size_t kMostNamed = 10;
  const auto tell = [&](std::vector<std::string> paths, const char* why) {
    std::erase(paths, ".git");
    if (paths.empty()) return;
    const std::string rest =
        paths.size() > kMostNamed ? Format(" and {} more", paths.size() - kMostNamed) : "";
    paths.resize(std::min(paths.size(), kMostNamed));
    Note(Format("{}, as {}: {}{}", heading, why, Join(paths, ", "), rest));
  };
  tell({unrecorded.skipped().begin(), unrecorded.skipped().end()}, "too large or too many");
  tell({unrecorded.ignored().begin(), unrecorded.ignored().end()}, "ignored");
  if (unrecorded.more())
    Warn("more files were left out than could be listed, and a rerun does not see those");
}

}  // namespace muster::cli
