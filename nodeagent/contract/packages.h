// Lists the Python and conda packages that a job runs with, from the names of their directories. It starts no
// process. Its calls block, and need the rights of the job's user.
#pragma once

#include <functional>

#include "common/os/process.h"
#include "joblog/findings.h"

namespace muster::supervisor {

class PackageFinder {
 public:
  // `locate` turns a path that the job sees into the node's.
  explicit PackageFinder(std::function<std::string(const std::string&)> locate)
      : locate_(std::move(locate)) {}

  // Notes the Python that `program` is, or names in its first line, if it is run with these variables in
  // `dir`. False if it is none.
  bool Expect(const std::string& program, const Environment& environment, const std::string& dir);
  // Notes the Python that a process runs. False if it runs none, or runs pip, which is about to change the
  // packages.
  bool Examine(pid_t pid);

  // The packages of the Python that was noted last. Empty if none was.
  [[nodiscard]] std::map<std::string, std::string> List() const;

 private:
  // The directory above the `bin` of that Python, or empty.
  [[nodiscard]] std::string PrefixOf(const std::string& program, const Environment& environment,
                                     const std::string& dir) const;
  [[nodiscard]] std::vector<std::string> SitesOf(const std::string& prefix) const;

  std::function<std::string(const std::string&)> locate_;
  std::string prefix_;
  std::string home_;
  // As in "python3.11". Empty until a process has been seen.
  std::string version_;
};

}  // namespace muster::supervisor
