// Creates, limits, measures and kills the cgroups of a replica, under cgroups version 1 or 2. On a node
// without usable cgroups, every method of Cgroup does nothing.
#pragma once

#include <optional>
#include <set>
#include <string>

#include "common/base/result.h"
#include "proto/supervisor.pb.h"

namespace muster::cgroups {

// Reads a control file, such as one in /sys or /proc, without surrounding white space. Empty on failure.
std::string ReadControl(const std::string& path);
Status WriteControl(const std::string& path, std::string_view value);
std::set<pid_t> ProcessesIn(const std::string& dir);

class Cgroup {
 public:
  // Refers to the cgroup `name` below the confinement's root. The cgroup need not exist.
  Cgroup(pb::Confinement confinement, const std::string& name);

  // Creates the cgroup with its memory, CPU and GPU limits. A `memory_mib` of 0 means no memory limit.
  Status Create(uint64_t memory_mib) const;
  // Moves the calling process, which must be single-threaded, into the cgroup.
  Status Enter() const;
  // Moves another process into the cgroup.
  Status Add(pid_t pid) const;
  // The CPU time and memory of the cgroup's processes. Nullopt if the cgroup does not exist.
  [[nodiscard]] std::optional<pb::Usage> Usage() const;
  // The part of its memory that lies in files, as in /dev/shm.
  [[nodiscard]] uint64_t SharedMemoryMib() const;
  // Whether Usage gives the present memory as the peak, as under version 2 before Linux 5.19.
  [[nodiscard]] bool LacksPeakMemory() const;
  // Sends SIGKILL to the cgroup's processes. Returns false once none is left; call it again until then.
  bool Kill() const;
  void Remove() const;

 private:
  [[nodiscard]] bool is_v2() const { return !confinement_.root().unified().empty(); }
  // The cgroup's directory for `controller`. Empty if that controller is not used.
  [[nodiscard]] std::string Dir(const std::string& controller) const;
  Status LimitMemory(const std::string& dir, uint64_t memory_mib) const;
  Status LimitCpus(const std::string& dir) const;
  Status LimitGpus(const std::string& dir) const;

  pb::Confinement confinement_;
  std::string name_;
  std::set<std::string> dirs_;
};

// A replica's cgroups: `job` for the job's processes, `stage` for the stager and its children, and `warm` for
// the interpreters that wait for the next attempt.
struct ReplicaCgroups {
  ReplicaCgroups(const pb::Confinement& confinement, const std::string& replica)
      : job(confinement, "muster-" + replica),
        stage(confinement, "muster-" + replica + "-stage"),
        warm(confinement, "muster-" + replica + "-warm") {}

  // Kills the processes of all three. Returns false once none is left.
  bool Kill() const {
    bool any = false;
    for (const Cgroup* each : {&job, &stage, &warm}) any |= each->Kill();
    return any;
  }
  void Remove() const {
    for (const Cgroup* each : {&job, &stage, &warm}) each->Remove();
  }

  Cgroup job;
  Cgroup stage;
  Cgroup warm;
};

}  // namespace muster::cgroups
