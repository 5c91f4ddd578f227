#include "nodeagent/saving/mapped_files.h"

#include <unistd.h>

#include "common/base/text.h"
#include "nodeagent/contract/processes.h"

namespace muster::saving {
namespace {

std::vector<pid_t> DescendantsOf(pid_t ancestor) {
  std::multimap<pid_t, pid_t> children;
  for (const pid_t pid : supervisor::ListProcesses()) {
    if (const auto process = supervisor::ReadProcess(pid)) children.emplace(process->parent, pid);
  }
  std::vector<pid_t> found = {ancestor};
  for (size_t next = 0; next < found.size(); ++next) {
    while (const auto child = children.extract(found[next])) found.push_back(child.mapped());
  }
  return found;
}

}  // namespace

void FindMappedFiles(std::span<Tracker> trackers) {
  // As the job sees them.
  std::set<std::string> mapped;
  for (const pid_t pid : DescendantsOf(getppid())) {
    const std::string maps = supervisor::ReadProcFile(pid, "maps");
    // A line has the addresses, the rights such as "rw-s", three more fields and the path.
    for (const std::string_view line : Split(maps, '\n')) {
      const size_t path = line.find('/');
      const std::string_view rights = line.substr(line.find(' ') + 1, 4);
      if (path != std::string_view::npos && rights[1] == 'w' && rights.ends_with('s'))
        mapped.emplace(line.substr(path));
    }
  }
  for (Tracker& tracker : trackers) {
    const std::string prefix = tracker.seen() == "/" ? "/" : tracker.seen() + "/";
    for (const std::string& path : mapped) {
      if (path.starts_with(prefix)) tracker.NoteMapped(path.substr(prefix.size()));
    }
  }
}

}  // namespace muster::saving
