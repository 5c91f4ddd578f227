#include "nodeagent/cgroups/root.h"

#include <unistd.h>

#include <algorithm>

#include "common/files.h"
#include "common/text.h"
#include "common/units.h"
#include "nodeagent/cgroups/cgroup.h"
#include "nodeagent/cgroups/device_filter.h"

namespace muster::cgroups {
namespace {

constexpr const char* kDaemonsLeaf = "muster-daemons";

bool Lists(std::string_view list, char separator, std::string_view word) {
  return std::ranges::count(Split(list, separator), word) != 0;
}

// The directory of this process's cgroup for a controller of version 1, or with "" for version 2.
std::string OwnDir(std::string_view controller) {
  std::string path;
  const std::string groups = ReadControl("/proc/self/cgroup");
  for (const std::string_view line : Split(groups, '\n')) {
    const auto fields = Split(line, ':');
    if (fields.size() >= 3 && Lists(fields[1], ',', controller)) {
      path = line.substr(fields[0].size() + fields[1].size() + 2);
    }
  }
  const std::string mounts = ReadControl("/proc/self/mountinfo");
  for (const std::string_view line : Split(mounts, '\n')) {
    const auto fields = Split(line, ' ');
    if (fields.size() < 10 || !IsWithin(path, fields[3])) continue;
    const std::string_view type = fields[fields.size() - 3];
    if (controller.empty() ? type != "cgroup2" : type != "cgroup" || !Lists(fields.back(), ',', controller)) {
      continue;
    }
    std::string dir = Resolve(fields[4], "./" + path.substr(fields[3].size()));
    if (Exists(dir + "/cgroup.procs")) return dir;
  }
  return "";
}

bool IsWritable(const std::string& dir) {
  return !dir.empty() && access(dir.c_str(), W_OK) == 0 && access((dir + "/cgroup.procs").c_str(), W_OK) == 0;
}

pb::CgroupRoot FindV1() {
  pb::CgroupRoot root;
  for (const char* controller : {"memory", "cpuset", "cpuacct", "devices"}) {
    if (const std::string dir = OwnDir(controller); IsWritable(dir)) (*root.mutable_dirs())[controller] = dir;
  }
  // Its rules need CAP_SYS_ADMIN.
  if (geteuid() != 0) root.mutable_dirs()->erase("devices");
  return root;
}

pb::CgroupRoot FindV2() {
  pb::CgroupRoot root;
  std::string dir = OwnDir("");
  if (BaseName(dir) == kDaemonsLeaf) dir = DirName(dir);
  if (!IsWritable(dir)) return root;
  root.set_unified(dir);
  const std::string available = ReadControl(dir + "/cgroup.controllers");
  const bool is_alone = ReadControl(dir + "/cgroup.procs") == std::to_string(getpid());
  if (is_alone && !available.empty() && MakeDirs(Resolve(dir, kDaemonsLeaf), 0755).ok()) {
    (void)WriteControl(Resolve(dir, kDaemonsLeaf) + "/cgroup.procs", "0");
  }
  // Without memory, enabling cpuset beside processes would succeed, and make the children unusable.
  for (const std::string controller : {"memory", "cpuset"}) {
    if (!WriteControl(dir + "/cgroup.subtree_control", "+" + controller).ok()) break;
    (*root.mutable_dirs())[controller] = dir;
  }
  if (LoadDeviceFilter({0}).ok()) (*root.mutable_dirs())["devices"] = dir;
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

pb::CgroupRoot FindRoot(Version version) {
  if (version == Version::kOff) return {};
  return version == Version::kV1 || (version == Version::kAuto && !OwnDir("memory").empty()) ? FindV1()
                                                                                             : FindV2();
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
