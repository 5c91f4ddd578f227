#include "scheduler/recovery/check.h"

#include <climits>
#include <filesystem>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/os/checksum.h"
#include "common/os/files.h"
#include "filetree/saves/job_state.h"
#include "filetree/trees/tree.h"
#include "jobspec/launch/replica_orders.h"
#include "scheduler/blobs/blob_files.h"
#include "scheduler/data/job_logs.h"
#include "scheduler/logs/reader.h"
#include "scheduler/recovery/backup_dir.h"
#include "scheduler/recovery/log_copy.h"
#include "scheduler/store/references.h"

namespace muster::scheduler {
namespace {

constexpr int kMaxProblems = 1000;
constexpr int kMaxJobsPerProblem = 100;
constexpr size_t kJobsPerRead = 1000;

class Checker {
 public:
  Checker(const store::Store& store, const blobs::BlobStore& blobs, const Config& config, bool reads_all,
          pb::CheckDataRequest request, replication::CopyCheck standbys)
      : store_(store),
        blob_store_(blobs),
        config_(config),
        reads_all_(reads_all),
        request_(std::move(request)),
        standbys_(std::move(standbys)) {}

  pb::DataCheck Run() && {
    blobs_.ForgetChecks();
    if (reads_all_) NoteStoreError(store_.Verify());
    NoteStoreError(CheckJobs());
    NoteStoreError(CheckExperiments());
    NoteStoreError(CheckDataSets());
    if (reads_all_) CheckSmallFile(config_.state_dir + "/history/cluster");
    for (const auto& each : standbys_.CheckStandbys(request_.repair()))
      Note(each.place, each.message, each.is_repaired);
    if (has_repaired_) NoteStoreError(SyncFileSystem(config_.LogsDir()));
    return std::move(report_);
  }

 private:
  // The paths of the damaged files that one tree needs.
  using Paths = std::set<std::string>;

  void NoteStoreError(const Status& status) {
    if (!status.ok())
      Note(config_.StoreDir(), status.error().message + "; only `muster admin restore` mends that", false);
  }

  void Note(const std::string& path, const std::string& message, bool repaired) {
    has_repaired_ |= repaired;
    if (!problems_.try_emplace(path, report_.problems_size()).second) return;
    if (!repaired) report_.set_unrepaired(report_.unrepaired() + 1);
    if (report_.problems_size() == kMaxProblems) return;
    pb::DataCheck::Problem& problem = *report_.add_problems();
    problem.set_path(Printable(path));
    problem.set_message(Printable(message));
    problem.set_repaired(repaired);
  }

  void Blame(const std::string& path, const std::string& job) {
    const auto found = problems_.find(path);
    if (found == problems_.end() || found->second == kMaxProblems) return;
    auto& jobs = *report_.mutable_problems(found->second)->mutable_jobs();
    if (jobs.size() < kMaxJobsPerProblem && (jobs.empty() || *jobs.rbegin() != job)) *jobs.Add() = job;
  }

  // Calls `mend` with the path of each copy of the file, until it returns true.
  bool Repair(const std::string& path, const std::function<bool(const std::string& copy)>& mend) {
    const auto from = [&](const std::string& dir) {
      return mend(dir + path.substr(config_.state_dir.size()));
    };
    return request_.repair() && (standbys_.TryCopies(path, from) ||
                                 (!request_.backup_dir().empty() && from(request_.backup_dir())));
  }

  Status CheckJobs() {
    for (uint64_t after = 0;;) {
      MUSTER_ASSIGN(const std::vector<uint64_t> ids, store_.JobIds(after, kJobsPerRead));
      if (ids.empty()) return {};
      for (const uint64_t id : ids) {
        const auto job = store_.Job(after = id);
        const Status checked = job.ok() ? CheckJob(*job) : job.error();
        // The job may have been removed meanwhile.
        if (IsMissing(checked) || checked.ok()) continue;
        NoteStoreError(checked);
        Blame(config_.StoreDir(), std::to_string(id));
      }
    }
  }

  Status CheckExperiments() {
    MUSTER_ASSIGN(const std::vector<uint64_t> ids, store_.ExperimentIds(0, SIZE_MAX));
    for (const uint64_t id : ids) {
      if (const auto experiment = store_.Experiment(id); experiment.ok())
        CheckTrees(experiment->user(), experiment->spec(), {}, std::to_string(id));
    }
    return {};
  }

  Status CheckDataSets() {
    MUSTER_ASSIGN(const std::vector<pb::DataSet> sets, store_.DataSets());
    for (const pb::DataSet& set : sets)
      CheckTrees(store::OwnerOf(set), {}, {set.trees().begin(), set.trees().end()}, "data:" + set.name());
    return {};
  }

  Status CheckJob(const pb::JobRecord& job) {
    report_.set_checked_jobs(report_.checked_jobs() + 1);
    const std::string label = jobspec::LabelOf(job);
    CheckTrees(job.user(), job.spec(), saves::TreesOf(saves::StateOf(job)), label);
    for (uint32_t number = job.first_logged_attempt(); job.has_attempt() && number <= job.attempt().number();
         ++number) {
      MUSTER_ASSIGN(const pb::Attempt attempt,
                    number == job.attempt().number() ? job.attempt() : store_.PastAttempt(job.id(), number));
      for (const pb::Replica& replica : attempt.replicas()) {
        for (uint32_t rank = replica.first_rank(); rank < replica.first_rank() + replica.procs(); ++rank)
          CheckLog(LogPath(config_.LogsDir(), job.id(), attempt, rank), StoredLogSize(attempt, rank), label);
      }
      MUSTER_TRY(CheckStepLogs(job, attempt));
    }
    if (!reads_all_) return {};
    const std::string metrics = Format("{}/{}/metrics", config_.LogsDir(), job.id());
    CheckSmallFile(metrics, job.first_logged_attempt() > 0);
    Blame(metrics, label);
    const std::string history = Format("{}/history/{}", config_.state_dir, job.id());
    CheckSmallFile(history);
    Blame(history, label);
    return {};
  }

  Status CheckStepLogs(const pb::JobRecord& job, const pb::Attempt& attempt) {
    if (attempt.last_step() == 0) return {};

    MUSTER_ASSIGN(const std::vector<pb::StepRecord> steps, store_.Steps(job.id(), attempt.number(), 0));
    for (const pb::StepRecord& step : steps) {
      for (const pb::Step::Part& part : step.ended().parts()) {
        for (const pb::Process& process : part.processes()) {
          CheckLog(LogPath(config_.LogsDir(), job.id(), attempt, process.rank(), step.number()),
                   StoredLogSize(attempt, process), jobspec::LabelOf(job));
        }
      }
    }
    return {};
  }

  void CheckLog(const std::string& path, uint64_t known_size, const std::string& job) {
    std::error_code is_missing;
    const uint64_t size = std::filesystem::file_size(path, is_missing);
    if (is_missing && known_size == 0) return;
    report_.set_checked_files(report_.checked_files() + 1);
    if (!is_missing && size >= known_size) {
      if (!reads_all_) return;
      if (const auto damage = logs::FindDamage(path, known_size); damage.ok() && damage->empty()) return;
    }
    const bool repaired = Repair(path, [&](const std::string& copy) {
      const auto mended = MendLog(copy, path, known_size);
      return mended.ok() && *mended;
    });
    Note(path, Format("the log {} is {}", path, is_missing ? "missing" : "damaged"), repaired);
    Blame(path, job);
  }

  void CheckSmallFile(const std::string& path, bool is_required = false) {
    const auto bytes = ReadFile(path, INT_MAX);
    if (IsMissing(bytes) ? !is_required : bytes.ok() && CheckedMessage(*bytes)) return;
    const bool repaired = Repair(path, [&](const std::string& from) {
      const auto copy = ReadFile(from, INT_MAX);
      return copy.ok() && CheckedMessage(*copy) && MakeDirs(DirName(path)).ok() &&
             ReplaceFile(path, *copy).ok();
    });
    Note(path, Format("{} is {}", path, IsMissing(bytes) ? "missing" : "damaged"), repaired);
  }

  void CheckTrees(const std::string& owner, const pb::JobSpec& spec, std::set<std::string> names,
                  const std::string& job) {
    names.merge(store::TreesKeptBy(spec));
    for (const std::string& name : names) {
      const auto [entry, is_new] = trees_.try_emplace({owner, name});
      if (is_new) CheckTree(owner, name, entry->second);
      for (const std::string& path : entry->second) Blame(path, job);
    }
  }

  void CheckTree(const std::string& owner, const std::string& tree, Paths& damaged) {
    const auto entries = trees::Decode(tree, [&](const std::string& name) -> Result<std::string> {
      CheckBlob(owner, name, "a list of files", damaged, true);
      MUSTER_ASSIGN(const std::string frame, blobs_.Read(owner, name));
      return trees::Decompress(frame);
    });
    if (!entries.ok()) return;
    for (const auto& [path, entry] : *entries) {
      if (!entry.list().empty()) CheckTree(owner, entry.list(), damaged);
      if (entry.has_kept()) continue;
      for (const std::string& name : entry.blobs())
        CheckBlob(owner, name, "a piece of " + Quoted(path), damaged, reads_all_);
    }
  }

  // A store that does not answer is one problem, and no damage.
  std::optional<std::string> FaultInStore(const std::string& owner, const std::string& name,
                                          const blobs::Stub& stub) {
    if (unreachable_.contains(stub.store)) return std::nullopt;
    const auto frame = blobs_.Read(owner, name);
    if (IsMissing(frame)) return frame.error().message;
    if (frame.ok()) return std::nullopt;
    unreachable_.insert(stub.store);
    Note(stub.store, "some files were not checked: " + frame.error().Line(), false);
    return std::nullopt;
  }

  void CheckBlob(const std::string& owner, const std::string& name, const std::string& what, Paths& damaged,
                 bool reads) {
    std::string path = blobs_.PathOf(owner, name);
    report_.set_checked_files(report_.checked_files() + 1);
    if (!problems_.contains(path)) {
      const std::optional<blobs::Stub> stub = blobs_.Find(owner, name).stub;
      // Nodes check their copies when they send them.
      if (!reads || (stub && stub->is_on_nodes()) ? blob_store_.Has(owner, name)
                                                  : !stub && blobs_.IsIntact(owner, name))
        return;
      std::string message = Format("{} is {}: {}", what, Exists(path) ? "damaged" : "missing", path);
      if (reads && stub && !stub->is_on_nodes()) {
        const std::optional<std::string> fault = FaultInStore(owner, name, *stub);
        if (!fault) return;
        message = Format("{}: {}", what, *fault);
      }
      const bool repaired = Repair(path, [&](const std::string& from) {
        const auto copy = blobs::BlobFiles(DirName(DirName(from))).Read(owner, name);
        return copy.ok() && blobs_.Write(owner, {{name, &*copy}}).ok();
      });
      blob_store_.CollectorOf(owner).NoteWritten(name, 0);
      // All the pieces of a save are one problem.
      if (stub && stub->is_on_nodes()) {
        path = first_of_sets_.try_emplace({stub->tag, repaired}, path).first->second;
        message =
            Format("{} and the rest of its save are only on nodes that are down or gone: {}", what, path);
      }
      Note(path, message, repaired);
    }
    damaged.insert(path);
  }

  const store::Store& store_;
  const blobs::BlobStore& blob_store_;
  const Config& config_;
  const bool reads_all_;
  const pb::CheckDataRequest request_;
  replication::CopyCheck standbys_;
  blobs::BlobFiles& blobs_ = blob_store_.files();
  // The ids of the file stores that do not answer.
  std::set<std::string> unreachable_;
  // By the id of a CopySet that cannot be had, and whether they were repaired: the path that stands for its
  // blobs.
  std::map<std::pair<uint64_t, bool>, std::string> first_of_sets_;
  pb::DataCheck report_;
  // By path: the index of its problem in the report, or kMaxProblems.
  std::map<std::string, int> problems_;
  // By owner and name.
  std::map<std::pair<std::string, std::string>, Paths> trees_;
  bool has_repaired_ = false;
};

}  // namespace

blobs::BlobStore::Settings SettingsWhileStopped(const store::Store& store, const Config& config) {
  return {.dir = config.BlobsDir(),
          .trees_of = [&store](const std::string& owner) { return store.Trees(owner); },
          .file_store = config.file_store};
}

pb::DataCheck CheckAllFiles(const store::Store& store, const blobs::BlobStore& blobs, const Config& config,
                            pb::CheckDataRequest request, replication::CopyCheck standbys) {
  if (const auto last = ReadFile(LastBackupNote(config), PATH_MAX); last.ok() && request.backup_dir().empty())
    request.set_backup_dir(*last);
  return Checker(store, blobs, config, true, std::move(request), std::move(standbys)).Run();
}

pb::DataCheck FindMissingFiles(const store::Store& store, const blobs::BlobStore& blobs,
                               const Config& config) {
  return Checker(store, blobs, config, false, {}, {}).Run();
}

}  // namespace muster::scheduler
