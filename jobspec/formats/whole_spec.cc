#include "jobspec/formats/whole_spec.h"

#include <algorithm>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/proto/json.h"
#include "jobspec/model/runtimes.h"
#include "jobspec/model/slurm_components.h"
#include "jobspec/model/slurm_shape.h"
#include "jobspec/model/spec.h"

namespace muster::jobspec {
namespace {

using google::protobuf::FieldDescriptor;

// Protobuf's reader takes numbers in quotes, but no booleans.
std::string ToProtobufJson(const YamlNode& node, const FieldDescriptor* field,
                           const google::protobuf::Descriptor* type) {
  if (node.kind == YamlNode::Kind::kNull) return "null";
  if (node.kind == YamlNode::Kind::kScalar) {
    const auto truth = ParseBool(node.scalar);
    return field != nullptr && field->type() == FieldDescriptor::TYPE_BOOL && truth.ok()
               ? Format("{}", *truth)
               : YamlQuote(node.scalar);
  }
  std::vector<std::string> parts;
  const bool is_list = node.kind == YamlNode::Kind::kList;
  for (const YamlNode& child : node.children) {
    const FieldDescriptor* own = is_list           ? field
                                 : type == nullptr ? nullptr
                                                   : type->FindFieldByName(child.key);
    parts.push_back(
        (is_list ? "" : YamlQuote(child.key) + ":") +
        ToProtobufJson(child, own, own == nullptr || own->is_map() ? nullptr : own->message_type()));
  }
  return (is_list ? "[" : "{") + Join(parts, ",") + (is_list ? "]" : "}");
}

// A value that is only a default must follow the options that it was derived from.
void DropDefaults(RoleDraft& draft) {
  pb::RoleSpec& role = draft.base;
  if (role.gpus() == 0 && role.cpus() == SlotsOf(role)) role.clear_cpus();
  const uint32_t slots = SlotsOf(role);
  const bool has_one_rank_for_many_gpus = role.gpus() > 1 && role.tasks() == 0 && !role.starts_own_workers();
  role.set_procs(slots > 1 || has_one_rank_for_many_gpus || (role.tasks() == 1 && role.gpus() > 1) ? slots
                                                                                                   : 0);
  if (slots > 1 && slots == role.gpus()) draft.settings.push_back({FindOption("procs"), "gpu", "procs"});
  role.clear_tasks();
  role.clear_starts_own_workers();
  if (role.min_replicas() > 0) role.set_replicas(role.min_replicas());
}

// In a Slurm job, these follow from Slurm's own options.
void DropShape(pb::RoleSpec& role) {
  for (const char* name : {"replicas", "min_replicas", "max_replicas", "cpus", "memory_mib", "gpus",
                           "gpu_share", "gpu_type", "procs", "tasks"})
    pb::RoleSpec::GetReflection()->ClearField(&role, pb::RoleSpec::GetDescriptor()->FindFieldByName(name));
}

Status CheckComponentShape(const pb::JobSpec& spec) {
  pb::JobSpec shaped = spec;
  const uint64_t nodes = CountReplicas(spec);
  const NodeRange range = NodesFor(spec.slurm());
  const bool has_room = nodes >= range.fewest && nodes <= range.most;
  if (has_room) ShapeSlurmJob(shaped, static_cast<uint32_t>(nodes));
  const auto shape = [](const pb::RoleSpec& role) {
    return std::tuple(role.cpus(), role.gpus(), role.memory_mib());
  };
  if (has_room && (spec.slurm().shards() > 0 || shape(shaped.roles(0)) == shape(spec.roles(0)))) return {};
  return Invalid("the resources of its role do not follow from those below `slurm`",
                 "change them there, or pass flags such as --gpus");
}

Status CheckShape(const pb::JobSpec& spec) {
  if (!spec.has_slurm()) return {};
  MUSTER_TRY(CheckComponents(spec));
  if (!IsHeterogeneous(spec)) return CheckComponentShape(spec);
  for (const pb::JobSpec& part : SplitComponents(spec)) MUSTER_TRY(CheckComponentShape(part));
  return {};
}

ComponentDraft DraftOfComponent(const pb::JobSpec& part) {
  const pb::RoleSpec& role = part.roles(0);
  ComponentDraft draft{part.slurm(), role.gpu_type(), {}};
  if (!role.constraint().empty())
    draft.settings.push_back({FindOption("constraint"), role.constraint(), "constraint"});
  if (role.exclusive()) draft.settings.push_back({FindOption("exclusive"), "true", "exclusive"});
  return draft;
}

}  // namespace

bool IsWholeSpec(const YamlNode& root) {
  return std::ranges::count(root.children, "time_limit_s", &YamlNode::key) != 0;
}

Result<Draft> ReadWholeSpec(const YamlNode& root) {
  pb::JobSpec spec;
  for (const YamlNode& entry : root.children) {
    pb::JobSpec part;
    const YamlNode alone{.kind = YamlNode::Kind::kMap, .children = {entry}};
    if (const Status read = FromJson(ToProtobufJson(alone, nullptr, pb::JobSpec::GetDescriptor()), part);
        !read.ok())
      return Invalid(entry.place + ": " + read.error().message,
                     "a spec that Muster has printed takes only the keys and types that it had");
    spec.MergeFrom(part);
  }
  if (spec.roles().empty()) return Invalid(root.place + ": it has no role");
  if (!spec.modules().empty())
    return Invalid(root.place + ": it runs a function of the SDK, which a spec does not hold",
                   "use `muster rerun`");
  if (const Status fits = CheckShape(spec); !fits.ok()) return fits.error().At(root.place);
  spec.clear_snapshot();
  for (pb::DataSource& data : *spec.mutable_data()) data.clear_trees();
  for (pb::RoleSpec& role : *spec.mutable_roles()) role.clear_image_tree();
  return DraftOf(std::move(spec));
}

Draft DraftOf(pb::JobSpec spec) {
  Draft draft;
  draft.alloc = spec.alloc();
  if (IsHeterogeneous(spec)) {
    const std::vector<pb::JobSpec> parts = SplitComponents(spec);
    std::ranges::transform(std::span(parts).subspan(1), std::back_inserter(draft.components),
                           DraftOfComponent);
    spec = parts[0];
  }
  if (spec.has_slurm()) {
    draft.slurm = spec.slurm();
    draft.gpu_type = spec.roles(0).gpu_type();
    // The others are copies of the first.
    spec.mutable_roles()->DeleteSubrange(1, spec.roles_size() - 1);
  }
  for (pb::RoleSpec& role : *spec.mutable_roles()) {
    RoleDraft& own = draft.roles.emplace_back(RoleDraft{
        .name = role.name(), .command = {role.command().begin(), role.command().end()}, .base = role});
    spec.has_slurm() ? DropShape(own.base) : DropDefaults(own);
  }
  if (!spec.has_slurm())
    draft.settings.push_back({FindOption("runtime"),
                              spec.runtime().empty() ? std::string(kDefaultRuntime) : spec.runtime(),
                              "runtime"});
  spec.clear_roles();
  spec.clear_code();
  spec.clear_pty();
  if (spec.has_trial()) {
    for (const char* label : {"experiment", "trial"}) spec.mutable_labels()->erase(label);
  }
  spec.clear_trial();
  draft.base = std::move(spec);
  return draft;
}

}  // namespace muster::jobspec
