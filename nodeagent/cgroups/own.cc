#include "nodeagent/cgroups/own.h"

#include <algorithm>

#include "common/base/text.h"
#include "common/os/files.h"
#include "nodeagent/cgroups/cgroup.h"

namespace muster::cgroups {
namespace {

bool Lists(std::string_view list, char separator, std::string_view word) {
  return std::ranges::count(Split(list, separator), word) != 0;
}

}  // namespace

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

std::vector<std::string> Hierarchies() {
  std::vector<std::string> controllers;
  const std::string groups = ReadControl("/proc/self/cgroup");
  for (const std::string_view line : Split(groups, '\n')) {
    const auto fields = Split(line, ':');
    if (fields.size() >= 3) controllers.emplace_back(Split(fields[1], ',').at(0));
  }
  return controllers;
}

}  // namespace muster::cgroups
