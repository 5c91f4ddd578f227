// Samples the activity of the node's replicas (CPU time, I/O, output), and takes stack dumps of their
// workers. Calls and callbacks are on the event loop's thread.
#pragma once

#include "nodeagent/launch/replicas.h"
#include "nodeagent/watch/process_scan.h"

namespace muster::agent {

class Watcher {
 public:
  // `py_spy` is as in Config. The Watcher must live until the process ends.
  Watcher(net::EventLoop& loop, const Replicas& replicas, std::string py_spy)
      : loop_(loop), replicas_(replicas), py_spy_(std::move(py_spy)), glances_(loop) {}

  // Refreshes activity_samples() in the background, at most once a second.
  void Measure();
  [[nodiscard]] const std::vector<pb::ActivitySample>& activity_samples() const { return activity_samples_; }
  // Takes the stacks and probes the peers that `order` asks for, on another thread. `done` is never called if
  // too many earlier inspections are still running.
  void Inspect(const pb::Inspect& order, std::function<void(pb::Inspection)> done);

 private:
  struct Subject {
    pb::ReplicaId id;
    pid_t supervisor;
    supervisor::ReplicaDir dir;
  };
  // How often a worker's main thread was sampled, and how often IsWaiting was true then.
  struct Tally {
    uint64_t looks = 0;
    uint64_t waits = 0;
  };

  [[nodiscard]] std::vector<Subject> Subjects() const;
  std::vector<pb::ActivitySample> TakeActivitySamples(const std::vector<Subject>& subjects);
  void ScheduleWaitSample();

  net::EventLoop& loop_;
  const Replicas& replicas_;
  const std::string py_spy_;
  std::vector<pb::ActivitySample> activity_samples_;
  // The supervisors that were running at the last Measure.
  std::set<pid_t> seen_;
  Millis measured_at_{};
  bool measuring_ = false;
  bool glancing_ = false;
  int inspections_ = 0;
  net::Timer glances_;
  // `scan_` and `tallies_` are used only on the thread of `worker_`.
  ProcessScan scan_;
  std::map<pid_t, Tally> tallies_;
  net::Worker worker_{loop_};
};

}  // namespace muster::agent
