// One cgroup, of either version. Where the node has none, every call does nothing.
#pragma once

#include <optional>
#include <set>
#include <string>

#include "common/base/result.h"
#include "proto/supervisor.pb.h"

namespace muster::cgroups {

// Trimmed, and empty if it cannot be read.
std::string ReadControl(const std::string& path);
Status WriteControl(const std::string& path, std::string_view value);
std::set<pid_t> ProcessesIn(const std::string& dir);

class Cgroup {
 public:
  // It names one, which need not exist.
  Cgroup(pb::Confinement confinement, const std::string& name);

  // With 0, memory is not limited.
  Status Create(uint64_t memory_mib) const;
  // Moves the caller, which must have one thread.
  Status Enter() const;
  // Empty where nothing is counted.
  [[nodiscard]] std::optional<pb::Usage> Usage() const;
  // False if it has no process. Call it again until then.
  bool Kill() const;
  void Remove() const;

 private:
  [[nodiscard]] bool is_v2() const { return !confinement_.root().unified().empty(); }
  // Empty if it does without that controller.
  [[nodiscard]] std::string Dir(const std::string& controller) const;
  Status LimitMemory(const std::string& dir, uint64_t memory_mib) const;
  Status LimitCpus(const std::string& dir) const;
  Status LimitGpus(const std::string& dir) const;

  pb::Confinement confinement_;
  std::string name_;
  std::set<std::string> dirs_;
};

// A replica's two: one for its processes, and one for what prepares it.
struct ReplicaCgroups {
  ReplicaCgroups(const pb::Confinement& confinement, const std::string& replica)
      : job(confinement, "muster-" + replica), stage(confinement, "muster-" + replica + "-stage") {}

  // False if they have no process.
  bool Kill() const {
    const bool any = job.Kill();
    return stage.Kill() || any;
  }
  void Remove() const {
    job.Remove();
    stage.Remove();
  }

  Cgroup job;
  Cgroup stage;
};

}  // namespace muster::cgroups
