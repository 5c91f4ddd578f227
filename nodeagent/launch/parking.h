// The supervisors that wait for a replica to run: those that a failed replica has left, with its container,
// environment and workspace, and those of spares. They last only while the agent hears the scheduler. Use it
// on the event loop's thread.
#pragma once

#include <list>

#include "common/net/event_loop.h"
#include "nodeagent/contract/replica_dir.h"
#include "proto/agent.pb.h"

namespace muster::agent {

class Parking {
 public:
  struct Place {
    supervisor::ReplicaDir dir;
    pb::SupervisorPlan plan;
    // The connection to its supervisor.
    Fd control;
    // 0 for a spare.
    pid_t supervisor = 0;
  };
  struct Listener {
    std::function<void(const pb::SpareReport&)> on_spare;
    // Its supervisor has exited, and its directory is to be deleted.
    std::function<void(const Place&)> on_gone;
  };

  Parking(net::EventLoop& loop, Listener listener) : loop_(loop), listener_(std::move(listener)) {}

  void Add(Place place);
  // The place that a replica of this job and role would take over. Null if there is none.
  [[nodiscard]] const Place* Find(const pb::Prepare& prepare) const;
  // Hands that place to the caller.
  std::optional<Place> Take(const pb::Prepare& prepare);
  // Tells a spare of newer saves and profiles. False if the job has no spare here.
  bool UpdateSpare(const pb::Prepare& prepare);
  // Has the supervisors of the job, or of all jobs, clear their surroundings away and exit.
  void Unpark(std::optional<uint64_t> job);
  // Runs `task` once none of the job's supervisors is doing that, which may be at once. They may have paths
  // that a new replica needs.
  void AfterClearing(uint64_t job, net::Task task);
  [[nodiscard]] std::vector<const Place*> places() const;

 private:
  struct Entry {
    Place place;
    std::unique_ptr<net::FdWatch> watch = nullptr;
    bool is_leaving = false;
    bool is_reported = false;
    std::vector<net::Task> when_gone = {};
  };

  void OnNotifications(std::list<Entry>::iterator entry);

  net::EventLoop& loop_;
  Listener listener_;
  std::list<Entry> entries_;
};

}  // namespace muster::agent
