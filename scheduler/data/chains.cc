#include "scheduler/data/chains.h"

#include <algorithm>

#include "common/base/format.h"
#include "common/base/timestamps.h"
#include "filetree/saves/job_dirs.h"
#include "filetree/saves/job_state.h"
#include "jobspec/model/dependency.h"
#include "jobspec/model/spec.h"
#include "scheduler/blobs/inherit.h"
#include "scheduler/data/lookups.h"

namespace muster::scheduler {
namespace {

using Predecessor = pb::FileState::Predecessor;

constexpr int kMaxPredecessors = 1000;

blobs::Ancestor AncestorOf(const pb::JobRecord& job) {
  return {core::LabelOf(job),
          job.spec().dir(),
          "",
          saves::StateOf(job).saved(),
          ToMicros(job.started_at()) * 1000,
          saves::EndedUnfinished(job)};
}

// Whether the changes of a job with the first spec belong in the working directory of one with the second.
bool ShareDirectory(const pb::JobSpec& one, const pb::JobSpec& other) {
  if (!one.snapshot().empty() && !other.snapshot().empty())
    return IsWithin(one.dir(), other.dir()) || IsWithin(other.dir(), one.dir());
  // Without a snapshot, that is a directory of the image.
  return one.snapshot().empty() && other.snapshot().empty() && one.dir() == other.dir() &&
         !one.roles(0).image().empty() && one.roles(0).image() == other.roles(0).image() &&
         one.roles(0).chdir() == other.roles(0).chdir();
}

// The job's own files: a checkpoint, or changes to its workspace.
bool HasSavedFiles(const pb::JobRecord& job) {
  return !job.checkpoint_tree().empty() || !job.files().saved().files().workspace().empty() ||
         job.files().has_resumed();
}

Status NoteResumed(const store::Store& store, core::Submit& submit, pb::FileState& files) {
  MUSTER_ASSIGN(const pb::JobRecord source, FindJob(store, submit.user, submit.spec.resume_from()));
  if (!IsOwnedBy(store, source, submit.user))
    return Error{ErrorCode::kDenied, Format("job {} is {}'s", source.id(), source.user())};
  submit.spec.set_resume_from(core::LabelOf(source));
  if (source.id() != 0 && std::ranges::count(submit.awaited, source.id(), &pb::JobRecord::id) != 0) {
    files.set_resume_job(source.id());
    return {};
  }
  if (!source.files_dir().empty()) submit.resume_dir = CheckpointDir(source.files_dir());
  if (source.files_dir().empty() && !HasSavedFiles(source)) {
    return Invalid(
        Format("job {} has published no checkpoint, and saved no other files", source.id()),
        !jobspec::IsFinal(source.state())
            ? Format("add --dependency afterany:{} to take them when it has ended", source.id())
        : saves::EndedUnfinished(source)
            ? Format("it ended while it was writing its first; `muster pull {}` has those", source.id())
            : "submit without --resume-from");
  }
  if (!source.files_dir().empty() && source.files().saved().files().workspace().empty()) return {};
  const bool only_passes_on = source.files().has_resumed();
  *files.mutable_resumed() = only_passes_on ? source.files().resumed() : saves::StateOf(source).saved();
  *files.mutable_resumed_started_at() =
      only_passes_on ? source.files().resumed_started_at() : source.started_at();
  files.set_resumed_unfinished(only_passes_on ? source.files().resumed_unfinished()
                                              : saves::EndedUnfinished(source));
  return {};
}

void NotePredecessors(const store::Store& store, const core::Submit& submit, pb::FileState& files) {
  const auto add = [&](const Result<pb::JobRecord>& job, bool same_index, bool is_parent) {
    if (!job.ok() || !IsOwnedBy(store, *job, submit.user)) return;
    // A source of data gives only what the job has asked for, whether or not it had ended at submit.
    const auto names_it = [&](const pb::DataSource& data) {
      return IsWithin(data.source(), "job:" + core::LabelOf(*job));
    };
    if (!is_parent && std::ranges::any_of(submit.spec.data(), names_it)) return;
    Predecessor& predecessor = *files.add_predecessors();
    // An element that has not started has no id of its own yet.
    predecessor.set_job(job->id() != 0 ? job->id() : job->array());
    if (job->id() == 0) predecessor.set_index(job->array_index());
    predecessor.set_same_index(same_index);
    predecessor.set_is_parent(is_parent);
  };
  if (!submit.payload.parent_job().empty())
    add(FindJob(store, submit.user, submit.payload.parent_job()), false, true);
  const auto dependency = jobspec::ParseDependency(submit.spec.dependency());
  for (size_t term = 0; dependency.ok() && term < dependency->terms.size(); ++term) {
    const std::string& type = dependency->terms[term].type;
    add(type == "singleton" ? store.NewestJobNamed(submit.user, submit.spec.name()) : submit.awaited[term],
        type == "aftercorr", false);
  }
}

// Walks from a job through those before it.
class ChainWalk {
 public:
  ChainWalk(const store::Store& store, const pb::JobRecord& heir, pb::FileState& files)
      : store_(store),
        heir_(heir),
        files_(files),
        queue_(files.predecessors().begin(), files.predecessors().end()) {
    files.clear_predecessors();
  }

  Result<std::vector<blobs::Ancestor>> Run() {
    for (size_t next = 0; next < queue_.size(); ++next) {
      const Predecessor link = queue_[next];
      const auto job = store_.Job(link.job());
      if (IsMissing(job) && files_.notes().empty())
        files_.add_notes(Format("job {}, which came before it, has been removed with its files", link.job()));
      if (IsMissing(job)) continue;
      MUSTER_TRY(job);
      MUSTER_TRY(core::IsArray(*job) ? VisitElements(link) : Visit(*job, link.is_parent()));
    }
    return std::move(ancestors_);
  }

 private:
  Status VisitElements(const Predecessor& link) {
    if (link.has_index() || (link.same_index() && heir_.array() != 0)) {
      const auto element = store_.Element(link.job(), link.has_index() ? link.index() : heir_.array_index());
      if (element.ok()) return Visit(*element, false);
      if (link.has_index()) return {};
    }
    MUSTER_ASSIGN(const std::vector<uint64_t> ids, store_.ElementIds(link.job(), 0, SIZE_MAX));
    for (const uint64_t id : ids) {
      if (const auto element = store_.Job(id); element.ok()) MUSTER_TRY(Visit(*element, false));
    }
    return {};
  }

  Status Visit(const pb::JobRecord& job, bool is_parent) {
    if (job.user() != heir_.user() || !seen_.insert(job.id()).second) return {};
    const bool has_ended = jobspec::IsFinal(job.state());
    const bool shares_files = ShareDirectory(job.spec(), heir_.spec());
    if (shares_files && (has_ended || is_parent)) {
      ancestors_.push_back(AncestorOf(job));
      // A snapshot taken inside a job lacks what git tracks despite its ignore files.
      if (is_parent) ancestors_.back().snapshot = job.spec().snapshot();
    }
    // The jobs after this one may have a use for it.
    if ((!shares_files || !has_ended) && files_.predecessors_size() < kMaxPredecessors)
      files_.add_predecessors()->set_job(job.id());
    for (Predecessor link : job.files().predecessors()) {
      link.clear_is_parent();
      if (link.same_index() && job.array() != 0) link.set_index(job.array_index());
      if (links_.insert(link.SerializeAsString()).second) queue_.push_back(link);
    }
    return {};
  }

  const store::Store& store_;
  const pb::JobRecord& heir_;
  pb::FileState& files_;
  std::vector<Predecessor> queue_;
  std::set<std::string> links_;
  std::set<uint64_t> seen_;
  std::vector<blobs::Ancestor> ancestors_;
};

// The jobs before it may have run again too. Its own changes stay on top.
Status InheritAgain(const store::Store& store, blobs::TreeCache& trees, const pb::JobRecord& job,
                    pb::FileState& files) {
  pb::FileState fresh;
  *fresh.mutable_predecessors() = files.direct_predecessors();
  blobs::Heritage heritage;
  MUSTER_ASSIGN(heritage.predecessors, ChainWalk(store, job, fresh).Run());
  heritage.resumed = blobs::Ancestor{.label = core::LabelOf(job), .dir = "", .snapshot = "", .save = {}};
  heritage.resumed->save.mutable_files()->set_inherited(files.saved().files().inherited());
  MUSTER_TRY(blobs::Inherit(trees, job.spec(), heritage, fresh));
  files.clear_inherits_again();
  files.mutable_notes()->MergeFrom(fresh.notes());
  files.mutable_saved()->mutable_files()->set_inherited(fresh.saved().files().inherited());
  return trees.Describe(*files.mutable_saved()->mutable_files());
}

}  // namespace

Status NoteAncestors(const store::Store& store, core::Submit& submit) {
  pb::FileState files;
  if (!submit.spec.resume_from().empty()) {
    if (const Status noted = NoteResumed(store, submit, files); !noted.ok())
      return noted.error().At("resume_from");
  }
  const bool has_image = !submit.spec.roles().empty() && !submit.spec.roles(0).image().empty();
  if (!submit.spec.snapshot().empty() || has_image) NotePredecessors(store, submit, files);
  *files.mutable_direct_predecessors() = files.predecessors();
  if (files.ByteSizeLong() > 0) submit.files = std::move(files);
  return {};
}

Status TakeAncestorsFiles(const store::Store& store, blobs::TreeCache& trees, const pb::JobRecord& job,
                          core::FilesMerged& merged) {
  pb::FileState& files = merged.files;
  if (files.inherited()) return files.inherits_again() ? InheritAgain(store, trees, job, files) : Status();
  // It has nothing to take, and its own saves must stay.
  if (files.predecessors().empty() && !files.has_resumed() && files.resume_job() == 0) return {};
  blobs::Heritage heritage;
  MUSTER_ASSIGN(heritage.predecessors, ChainWalk(store, job, files).Run());
  if (files.has_resumed()) {
    heritage.resumed = blobs::Ancestor{
        job.spec().resume_from(),  "", "", files.resumed(), ToMicros(files.resumed_started_at()) * 1000,
        files.resumed_unfinished()};
  }
  if (files.resume_job() != 0) {
    const auto source = store.Job(files.resume_job());
    if (!source.ok() || (source->files_dir().empty() && !HasSavedFiles(*source))) {
      return Error{
          ErrorCode::kFailed,
          Format("job {} has {}", job.spec().resume_from(), source.ok() ? "saved no files" : "been removed"),
          "check --resume-from"};
    }
    heritage.resumed = AncestorOf(*source);
    if (!source->files_dir().empty()) {
      merged.resume_dir = CheckpointDir(source->files_dir());
      heritage.resumed->save.mutable_files()->clear_checkpoint();
    }
  }
  files.clear_resumed();
  files.set_inherited(true);
  return blobs::Inherit(trees, job.spec(), heritage, files);
}

}  // namespace muster::scheduler
