// Splits a heterogeneous Slurm job into its components, and joins them. The job is one gang, in which each
// component has a run of consecutive replicas.
#pragma once

#include <span>
#include <vector>

#include "common/base/result.h"
#include "proto/launch.pb.h"

namespace muster::jobspec {

inline constexpr int kMaxComponents = 128;

struct SlurmComponent {
  const pb::SlurmSpec& slurm;
  // It has the replicas from position `first` to before position `end`.
  int first;
  int end;

  [[nodiscard]] bool Has(int position) const { return position >= first && position < end; }
};

inline bool IsHeterogeneous(const pb::JobSpec& spec) { return !spec.slurm().components().empty(); }
// Checks each component, and that together they have the job's replicas. The functions below rely on that.
Status CheckComponents(const pb::JobSpec& spec);
// Any other job has one.
std::vector<SlurmComponent> ComponentsOf(const pb::JobSpec& spec);
// For each component, the job as it would be with that component alone.
std::vector<pb::JobSpec> SplitComponents(const pb::JobSpec& spec);
// The reverse of SplitComponents. Consecutive roles that are alike become one.
pb::JobSpec JoinComponents(std::span<const pb::JobSpec> parts);

// The shape that `part` was laid out by: its component's in a heterogeneous step, else the step's.
const pb::StepShape& ShapeOf(const pb::Step& step, const pb::Step::Part& part);
// What one component of a heterogeneous step runs. Any other step's command stays as it is.
pb::StepCommand CommandOfComponent(pb::StepCommand whole, uint32_t component);

}  // namespace muster::jobspec
