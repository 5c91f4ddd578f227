#include "nodeagent/gpus/cdi.h"

#include <algorithm>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/config/yaml.h"
#include "common/os/files.h"

namespace muster::agent {
namespace {

// An empty node if `map` has no such key.
const YamlNode& Child(const YamlNode& map, std::string_view key) {
  static const YamlNode none;
  const auto found = std::ranges::find(map.children, key, &YamlNode::key);
  return found == map.children.end() ? none : *found;
}

std::vector<std::string> Texts(const YamlNode& list) {
  std::vector<std::string> texts;
  texts.reserve(list.children.size());
  for (const YamlNode& item : list.children) texts.push_back(item.scalar);
  return texts;
}

Error Outdated(const YamlNode& entry, const std::string& path) {
  return {ErrorCode::kFailed, Format("{} names {}, which the node does not have", entry.place, Quoted(path))};
}

// additionalGids is passed over: the job's processes keep their groups from outside the container.
Status AddEdits(const YamlNode& node, ContainerEdits& edits) {
  for (const YamlNode& entry : Child(node, "deviceNodes").children) {
    const std::string& path = Child(entry, "path").scalar;
    const std::string& on_host =
        Child(entry, "hostPath").scalar.empty() ? path : Child(entry, "hostPath").scalar;
    // The driver makes some files only on demand, and CUDA needs none of those that are for a display.
    const bool is_needed = !path.starts_with("/dev/dri/") && path != "/dev/nvidia-modeset";
    if (is_needed && !Exists(on_host)) return Outdated(entry, on_host);
    if (Exists(on_host)) edits.devices[path] = on_host;
  }
  for (const YamlNode& entry : Child(node, "mounts").children) {
    pb::Mount mount;
    mount.set_source(Child(entry, "hostPath").scalar);
    mount.set_target(Child(entry, "containerPath").scalar);
    mount.set_read_only(std::ranges::count(Texts(Child(entry, "options")), "ro") != 0);
    // The sockets of daemons come and go. A library's name has the driver's version.
    const bool is_socket = IsWithin(mount.source(), "/run") || IsWithin(mount.source(), "/var/run") ||
                           IsWithin(mount.source(), "/tmp/nvidia-mps");
    if (Exists(mount.source()))
      edits.mounts.push_back(std::move(mount));
    else if (!is_socket)
      return Outdated(entry, mount.source());
  }
  for (const std::string& assignment : Texts(Child(node, "env"))) {
    if (const size_t equals = assignment.find('='); equals != std::string::npos)
      edits.env[assignment.substr(0, equals)] = assignment.substr(equals + 1);
  }
  for (const YamlNode& entry : Child(node, "hooks").children) {
    ContainerEdits::Hook hook{Child(entry, "hookName").scalar, Child(entry, "path").scalar,
                              Texts(Child(entry, "args")), Texts(Child(entry, "env"))};
    if (!Exists(hook.path)) return Outdated(entry, hook.path);
    if (std::ranges::count(edits.hooks, hook) == 0) edits.hooks.push_back(std::move(hook));
  }
  return {};
}

Result<ContainerEdits> EditsFor(const YamlNode& spec, const std::string& file,
                                const std::map<std::string, std::string>& gpus) {
  ContainerEdits edits;
  MUSTER_TRY(AddEdits(Child(spec, "containerEdits"), edits));
  const std::vector<YamlNode>& devices = Child(spec, "devices").children;
  const auto name_of = [](const YamlNode& device) { return Child(device, "name").scalar; };
  // Where a spec has UUIDs and lacks one, its indices are of other cards.
  const bool has_uuids = std::ranges::any_of(devices, [&](const YamlNode& device) {
    return name_of(device).starts_with("GPU-") || name_of(device).starts_with("MIG-");
  });
  for (const auto& [uuid, index] : gpus) {
    const auto device = std::ranges::find(devices, has_uuids ? uuid : index, name_of);
    if (device == devices.end())
      return Error{ErrorCode::kFailed, Format("{} lacks {}", Printable(file), uuid)};
    MUSTER_TRY(AddEdits(Child(*device, "containerEdits"), edits));
  }
  return edits;
}

}  // namespace

Result<std::optional<ContainerEdits>> ParseCdiEdits(std::string_view bytes, const std::string& file,
                                                    const std::map<std::string, std::string>& gpus) {
  MUSTER_ASSIGN(const std::string text, NormalizeTextFile(bytes));
  MUSTER_ASSIGN(const YamlNode spec, ParseYaml(text, file));
  if (Child(spec, "kind").scalar != "nvidia.com/gpu") return std::optional<ContainerEdits>();
  MUSTER_ASSIGN(ContainerEdits edits, EditsFor(spec, file, gpus));
  return std::optional(std::move(edits));
}

Result<ContainerEdits> ReadCdiEdits(const std::map<std::string, std::string>& gpus,
                                    const std::vector<std::string>& dirs) {
  std::string why = "there is no CDI spec for NVIDIA's GPUs";
  for (const std::string& dir : dirs) {
    for (const std::string& name : NamesIn(dir)) {
      if (!name.ends_with(".yaml") && !name.ends_with(".json")) continue;
      const std::string file = Resolve(dir, name);
      const auto bytes = ReadFile(file, kMaxYamlBytes);
      auto edits = bytes.ok() ? ParseCdiEdits(*bytes, file, gpus) : bytes.error();
      if (edits.ok() && *edits) return std::move(**edits);
      // Another vendor's spec may be broken.
      const bool is_nvidias = (name + (bytes.ok() ? *bytes : "")).find("nvidia") != std::string::npos;
      if (!edits.ok() && is_nvidias) why = edits.error().message;
    }
  }
  return Error{ErrorCode::kFailed, why,
               "on that node, install NVIDIA's container toolkit, and run: nvidia-ctk cdi generate "
               "--output=/etc/cdi/nvidia.yaml"};
}

}  // namespace muster::agent
