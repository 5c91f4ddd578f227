#include "scheduler/controllers/array_changes.h"

#include "common/base/format.h"

namespace muster::scheduler {
namespace {

// Returns whether any element accepted the change.
Result<bool> ApplyToElements(Engine& engine, const pb::JobRecord& array, const InputFor& input_for) {
  MUSTER_ASSIGN(const std::vector<uint64_t> ids, engine.store().ElementIds(array.id(), 0, SIZE_MAX));
  bool any = false;
  for (const uint64_t id : ids) {
    MUSTER_ASSIGN(const pb::JobRecord element, engine.store().Job(id));
    any |= engine.Apply(input_for(element)).ok();
  }
  return any;
}

}  // namespace

Result<uint64_t> ApplyChange(Engine& engine, pb::JobRecord job, ArrayScope scope, const InputFor& input_for) {
  if (job.id() == 0) {
    if (scope == ArrayScope::kStartedOnes)
      return Error{ErrorCode::kConflict, Format("job {} has not started", core::LabelOf(job))};
    MUSTER_TRY(engine.Apply(core::Detach{job.array(), job.array_index()}));
    job = engine.uncommitted().jobs.at(engine.uncommitted().elements.at({job.array(), job.array_index()}));
  }
  bool any = false;
  if (core::IsArray(job) && scope != ArrayScope::kJob) {
    MUSTER_ASSIGN(any, ApplyToElements(engine, job, input_for));
  }
  const Status applied = engine.Apply(input_for(job));
  if (!any) MUSTER_TRY(applied);
  return job.id();
}

}  // namespace muster::scheduler
