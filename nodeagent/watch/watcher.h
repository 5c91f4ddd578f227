// Measures whether the node's replicas move, and takes their stacks. Calls and callbacks are on the event
// loop.
#pragma once

#include "nodeagent/launch/replicas.h"
#include "nodeagent/watch/process_scan.h"

namespace muster::agent {

class Watcher {
 public:
  // It must live until the process ends. `py_spy` is as in the configuration.
  Watcher(net::EventLoop& loop, const Replicas& replicas, std::string py_spy)
      : loop_(loop), replicas_(replicas), py_spy_(std::move(py_spy)), glances_(loop) {}

  // Renews the pulses in the background, at most once a second.
  void Measure();
  [[nodiscard]] const std::vector<pb::ActivitySample>& activity_samples() const { return activity_samples_; }
  void Inspect(const pb::Inspect& order, std::function<void(pb::Inspection)> done);

 private:
  struct Subject {
    pb::ReplicaId id;
    pid_t supervisor;
    supervisor::ReplicaDir dir;
  };
  struct Tally {
    uint64_t looks = 0;
    uint64_t waits = 0;
  };

  [[nodiscard]] std::vector<Subject> Subjects() const;
  std::vector<pb::ActivitySample> TakeActivitySamples(const std::vector<Subject>& subjects);
  void GlanceSoon();

  net::EventLoop& loop_;
  const Replicas& replicas_;
  const std::string py_spy_;
  std::vector<pb::ActivitySample> activity_samples_;
  // The supervisors at the last look.
  std::set<pid_t> seen_;
  Millis measured_at_{};
  bool measuring_ = false;
  bool glancing_ = false;
  int inspections_ = 0;
  net::Timer glances_;
  // These two are the worker's.
  ProcessScan scan_;
  std::map<pid_t, Tally> tallies_;
  net::Worker worker_{loop_};
};

}  // namespace muster::agent
