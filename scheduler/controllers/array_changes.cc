#include "scheduler/controllers/array_changes.h"

#include "common/base/format.h"
#include "common/net/pki.h"

namespace muster::scheduler {
namespace {

constexpr size_t kElementsPerSlice = 128;

class ChangeInSlices : public std::enable_shared_from_this<ChangeInSlices> {
 public:
  ChangeInSlices(Engine& engine, JobChange change)
      : engine_(engine), change_(std::move(change)), newest_job_(engine.uncommitted().cluster.last_job()) {}

  void Continue(const Result<pb::JobRecord>& job) {
    if (const Status applied = ApplyNext(job); !applied.ok()) change_.on_error(applied.error());
  }

 private:
  Status ApplyNext(const Result<pb::JobRecord>& job) {
    MUSTER_ASSIGN(const std::vector<uint64_t> ids, job.ok() ? NextElements(*job) : std::vector<uint64_t>());
    if (job.ok() && core::IsArray(*job) && change_.elements != Elements::kNone) {
      MUSTER_ASSIGN(const bool is_done, WasApplied(engine_, change_.user, change_.key, *change_.request));
      // Since an earlier try, so many elements may have ended that the rest would fit in one slice.
      MUSTER_ASSIGN(const bool has_slice, WasApplied(engine_, change_.user, SliceKey(), *change_.request));
      if (!is_done && (has_slice || ids.size() > kElementsPerSlice))
        return ApplySlice(job->id(), std::span(ids).first(std::min(ids.size(), kElementsPerSlice)));
    }
    const auto apply = [&]() -> Result<uint64_t> {
      MUSTER_TRY(job);
      MUSTER_TRY(ApplyToElements(ids));
      return ApplyToJob(*job);
    };
    return ApplyOnce(engine_, change_.user, change_.key, *change_.request, apply, change_.answer);
  }

  // One more than a slice, if there are so many.
  [[nodiscard]] Result<std::vector<uint64_t>> NextElements(const pb::JobRecord& job) const {
    std::vector<uint64_t> ids;
    if (!core::IsArray(job) || change_.elements == Elements::kNone) return ids;
    if (change_.elements == Elements::kAll)
      return engine_.store().ElementIds(job.id(), next_index_, kElementsPerSlice + 1);
    const auto& unfinished = engine_.uncommitted().elements;
    for (auto entry = unfinished.lower_bound({job.id(), static_cast<uint32_t>(next_index_)});
         entry != unfinished.end() && entry->first.first == job.id() && ids.size() <= kElementsPerSlice;
         ++entry)
      ids.push_back(entry->second);
    return ids;
  }

  [[nodiscard]] std::string SliceKey() const {
    return change_.key.empty() ? "" : net::Sha256(Format("{} {}", next_index_, change_.key));
  }

  // Each slice has a request key of its own. That key's record has the index at which the next slice begins,
  // and in its lowest bit whether any element has accepted the change.
  Status ApplySlice(uint64_t array, std::span<const uint64_t> ids) {
    const auto apply = [&]() -> Result<uint64_t> {
      if (change_.cancels) MUSTER_TRY(engine_.Apply(core::Cancel{array}));
      MUSTER_TRY(ApplyToElements(ids));
      return next_index_ * 2 + (any_accepted_ ? 1 : 0);
    };
    return ApplyOnce(
        engine_, change_.user, SliceKey(), *change_.request, apply,
        [self = shared_from_this(), array](const Committed&, uint64_t progress) {
          self->next_index_ = progress / 2;
          self->any_accepted_ = progress % 2 == 1;
          self->engine_.AfterCommit([self, array] { self->Continue(self->engine_.store().Job(array)); });
        });
  }

  Status ApplyToElements(std::span<const uint64_t> ids) {
    const auto& in_memory = engine_.uncommitted().jobs;
    for (const uint64_t id : ids) {
      MUSTER_ASSIGN(const pb::JobRecord element,
                    in_memory.contains(id) ? in_memory.at(id) : engine_.store().Job(id));
      next_index_ = uint64_t{element.array_index()} + 1;
      // The request did not mean an element that has started since it came.
      if (id <= newest_job_ || change_.cancels)
        any_accepted_ |= engine_.Apply(change_.input_for(element)).ok();
    }
    return {};
  }

  Result<uint64_t> ApplyToJob(pb::JobRecord job) {
    if (job.id() == 0) {
      if (change_.needs_start)
        return Error{ErrorCode::kConflict, Format("job {} has not started", core::LabelOf(job))};
      MUSTER_TRY(engine_.Apply(core::Detach{job.array(), job.array_index()}));
      const core::State& state = engine_.uncommitted();
      job = state.jobs.at(state.elements.at({job.array(), job.array_index()}));
    }
    const Status applied = engine_.Apply(change_.input_for(job));
    if (!any_accepted_) MUSTER_TRY(applied);
    change_.on_applied(job);
    return job.id();
  }

  Engine& engine_;
  JobChange change_;
  uint64_t newest_job_;
  uint64_t next_index_ = 0;
  bool any_accepted_ = false;
};

}  // namespace

void ApplyChange(Engine& engine, const Result<pb::JobRecord>& job, JobChange change) {
  std::make_shared<ChangeInSlices>(engine, std::move(change))->Continue(job);
}

}  // namespace muster::scheduler
