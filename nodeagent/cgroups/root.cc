#include "nodeagent/cgroups/root.h"

#include <unistd.h>

#include "common/base/text.h"
#include "common/base/units.h"
#include "common/os/files.h"
#include "nodeagent/cgroups/cgroup.h"
#include "nodeagent/cgroups/device_filter.h"
#include "nodeagent/cgroups/own.h"

namespace muster::cgroups {
namespace {

constexpr const char* kDaemonsLeaf = "muster-daemons";

// A hierarchy that systemd does not manage has no directories for units.
std::string JobsDir(std::string_view controller, const std::string& unit) {
  const std::string own = OwnDir(controller);
  const std::string sibling = Resolve(DirName(own), unit);
  return !unit.empty() && own.ends_with(".service") && IsDirectory(sibling) ? sibling : own;
}

// In version 2 a cgroup cannot have both processes and children with limits.
Status MoveIntoLeaf(const std::string& dir) {
  const std::string leaf = Resolve(dir, kDaemonsLeaf);
  MUSTER_TRY(MakeDirs(leaf, 0755));
  for (const pid_t pid : ProcessesIn(dir))
    MUSTER_TRY(WriteControl(leaf + "/cgroup.procs", std::to_string(pid)));
  return {};
}

Result<std::vector<std::string>> FindEntrances(const std::string& unit) {
  std::vector<std::string> entrances;
  for (const std::string& controller : Hierarchies()) {
    const std::string dir = JobsDir(controller, unit);
    if (dir == OwnDir(controller)) continue;
    if (controller.empty()) MUSTER_TRY(MoveIntoLeaf(dir));
    entrances.push_back(controller.empty() ? Resolve(dir, kDaemonsLeaf) + "/cgroup.procs" : dir + "/tasks");
  }
  if (!entrances.empty()) return entrances;
  return Error{ErrorCode::kFailed, "no unit " + Quoted(unit) + " runs beside this agent's",
               "start it, and keep both units in one slice"};
}

bool IsWritable(const std::string& dir) {
  return !dir.empty() && access(dir.c_str(), W_OK) == 0 && access((dir + "/cgroup.procs").c_str(), W_OK) == 0;
}

pb::CgroupRoot FindV1(const std::string& unit) {
  pb::CgroupRoot root;
  for (const char* controller : {"memory", "cpuset", "cpuacct", "devices"}) {
    if (const std::string dir = JobsDir(controller, unit); IsWritable(dir))
      (*root.mutable_dirs())[controller] = dir;
  }
  // Its rules need CAP_SYS_ADMIN.
  if (geteuid() != 0) root.mutable_dirs()->erase("devices");
  return root;
}

pb::CgroupRoot FindV2(const std::string& unit) {
  pb::CgroupRoot root;
  std::string dir = JobsDir("", unit);
  if (BaseName(dir) == kDaemonsLeaf) dir = DirName(dir);
  if (!IsWritable(dir)) return root;
  root.set_unified(dir);
  const std::string available = ReadControl(dir + "/cgroup.controllers");
  const bool is_alone = ReadControl(dir + "/cgroup.procs") == std::to_string(getpid());
  if (is_alone && !available.empty()) (void)MoveIntoLeaf(dir);
  // Without memory, enabling cpuset beside processes would succeed, and make the children unusable.
  for (const std::string controller : {"memory", "cpuset"}) {
    if (!WriteControl(dir + "/cgroup.subtree_control", "+" + controller).ok()) break;
    (*root.mutable_dirs())[controller] = dir;
  }
  if (LoadDeviceFilter({{kNvidiaMajor, 0}}).ok()) (*root.mutable_dirs())["devices"] = dir;
  return root;
}

}  // namespace

Result<Version> ParseVersion(const std::string& text) {
  const std::string word = Lower(text);
  if (word == "auto") return Version::kAuto;
  if (word == "v1") return Version::kV1;
  if (word == "v2") return Version::kV2;
  if (const auto wanted = ParseBool(word); wanted.ok()) return *wanted ? Version::kAuto : Version::kOff;
  return Invalid(Quoted(text) + " is none of auto, v1, v2 and off");
}

Result<pb::CgroupRoot> FindRoot(Version version, const std::string& unit) {
  MUSTER_ASSIGN(const auto entrances, unit.empty() ? std::vector<std::string>() : FindEntrances(unit));
  if (version == Version::kAuto) version = OwnDir("memory").empty() ? Version::kV2 : Version::kV1;
  pb::CgroupRoot root;
  if (version != Version::kOff) root = version == Version::kV1 ? FindV1(unit) : FindV2(unit);
  root.mutable_entrances()->Assign(entrances.begin(), entrances.end());
  return root;
}

std::vector<std::string> LimitsOf(const pb::CgroupRoot& root) {
  std::vector<std::string> limits;
  for (const auto& [controller, limit] :
       {std::pair{"memory", "memory"}, {"cpuset", "cpus"}, {"devices", "gpus"}}) {
    if (root.dirs().contains(controller)) limits.emplace_back(limit);
  }
  return limits;
}

}  // namespace muster::cgroups
