#include "jobspec/model/slurm_components.h"

#include <algorithm>

#include "common/base/format.h"
#include "jobspec/model/limits.h"
#include "jobspec/model/slurm_shape.h"
#include "jobspec/model/spec.h"

namespace muster::jobspec {
namespace {

// Components' roles can differ only in these.
auto NeedsOf(const pb::RoleSpec& role) {
  return std::tuple(role.tasks(), role.cpus(), role.memory_mib(), role.all_memory(), role.gpus(),
                    role.gpu_type(), role.gpu_share(), role.constraint(), role.exclusive(), role.spread());
}

}  // namespace

Status CheckComponents(const pb::JobSpec& spec) {
  if (!IsHeterogeneous(spec)) return CheckSlurmSpec(spec.slurm());
  if (spec.slurm().components_size() >= kMaxComponents)
    return Invalid(Format("a heterogeneous job has at most {} components", kMaxComponents));
  if (!spec.array().empty() || spec.spares() > 0 || !spec.nodelist().empty())
    return Invalid("a heterogeneous job cannot have --array, --spares or --nodelist",
                   "drop that; --constraint and --exclude choose nodes");
  uint64_t replicas = 0;
  for (int index = 0; index <= spec.slurm().components_size(); ++index) {
    const pb::SlurmSpec& slurm = index == 0 ? spec.slurm() : spec.slurm().components(index - 1);
    if (const Status valid = CheckSlurmSpec(slurm); !valid.ok())
      return valid.error().At(Format("component {}", index));
    if (slurm.replicas() == 0 || slurm.replicas() > kMaxReplicas ||
        (index > 0 && !slurm.components().empty()))
      return Invalid(Format("component {} needs replicas, and no components of its own", index));
    replicas += slurm.replicas();
  }
  return replicas == CountReplicas(spec) ? Status() : Invalid("its components do not add up to its replicas");
}

std::vector<SlurmComponent> ComponentsOf(const pb::JobSpec& spec) {
  const uint64_t replicas = IsHeterogeneous(spec) ? spec.slurm().replicas() : CountReplicas(spec);
  std::vector<SlurmComponent> components = {{spec.slurm(), 0, static_cast<int>(replicas)}};
  for (const pb::SlurmSpec& slurm : spec.slurm().components()) {
    const int first = components.back().end;
    components.push_back({slurm, first, first + static_cast<int>(slurm.replicas())});
  }
  return components;
}

std::vector<pb::JobSpec> SplitComponents(const pb::JobSpec& spec) {
  pb::JobSpec common = spec;
  common.clear_roles();
  common.clear_slurm();
  std::vector<pb::JobSpec> parts;
  for (const SlurmComponent& component : ComponentsOf(spec)) {
    pb::JobSpec& part = parts.emplace_back(common);
    *part.mutable_slurm() = component.slurm;
    part.mutable_slurm()->clear_components();
    int first = 0;
    for (const pb::RoleSpec& role : spec.roles()) {
      const int end = first + static_cast<int>(role.replicas());
      if (const int overlap = std::min(end, component.end) - std::max(first, component.first); overlap > 0)
        (*part.add_roles() = role).set_replicas(overlap);
      first = end;
    }
  }
  return parts;
}

pb::JobSpec JoinComponents(std::span<const pb::JobSpec> parts) {
  pb::JobSpec spec = parts[0];
  if (parts.size() == 1) return spec;
  spec.clear_roles();
  for (const pb::JobSpec& part : parts) {
    pb::SlurmSpec& slurm =
        spec.roles().empty() ? *spec.mutable_slurm() : *spec.mutable_slurm()->add_components();
    slurm = part.slurm();
    slurm.set_replicas(static_cast<uint32_t>(CountReplicas(part)));
    for (const pb::RoleSpec& role : part.roles()) {
      if (!spec.roles().empty() && NeedsOf(*spec.roles().rbegin()) == NeedsOf(role)) {
        spec.mutable_roles()->rbegin()->set_replicas(spec.roles().rbegin()->replicas() + role.replicas());
      } else {
        pb::RoleSpec& added = *spec.add_roles() = role;
        added.set_name(SlurmRoleName(spec.roles_size() - 1));
      }
    }
  }
  return spec;
}

const pb::StepShape& ShapeOf(const pb::Step& step, const pb::Step::Part& part) {
  return step.shape().components().empty() ? step.shape()
                                           : step.shape().components(static_cast<int>(part.component()));
}

pb::StepCommand CommandOfComponent(pb::StepCommand whole, uint32_t component) {
  if (std::cmp_greater_equal(component, whole.components_size())) return whole;
  pb::StepCommand own = std::move(*whole.mutable_components(static_cast<int>(component)));
  own.set_input(whole.input());
  own.set_paced(whole.paced());
  if (whole.has_pty()) *own.mutable_pty() = whole.pty();
  if (whole.has_pmi()) *own.mutable_pmi() = whole.pmi();
  return own;
}

}  // namespace muster::jobspec
