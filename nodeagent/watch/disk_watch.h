// Keeps one user from filling the node's disks. When space gets low it evicts from the largest caches; when
// it is about to run out, it stops the replicas of the user who has written the most lately. Use it on the
// event loop's thread; it must live until the process ends.
#pragma once

#include <deque>
#include <string>
#include <vector>

#include "nodeagent/launch/replicas.h"

namespace muster::agent {

class DiskWatch {
 public:
  // `evict_blobs` is called on another thread, with the bytes that are wanted. `notify` gets a sentence on
  // each thing that the watch does.
  DiskWatch(net::EventLoop& loop, Replicas& replicas, const Replicas::NodeContext& node,
            std::function<void(uint64_t)> evict_blobs, std::function<void(const std::string&)> notify);

  void Start() { Look(); }
  // The user who has the most on the disk of the replicas, while that is nearly full. Otherwise empty.
  [[nodiscard]] const std::string& heaviest_user() const { return disks_[0].heaviest_user; }

 private:
  struct Disk {
    std::string path;
    bool has_replicas = false;
    bool has_caches = false;
    // The free bytes at times in the last minutes, about a second apart and oldest first.
    std::deque<std::pair<Millis, uint64_t>> history = {};
    std::string heaviest_user = {};
    bool is_being_measured = false;
    Millis measured_at{};
    Millis measuring_took{};
    uint64_t free_when_measured = 0;
  };
  struct Survey;
  struct Finding;

  void Look();
  void LookAt(Disk& disk);
  [[nodiscard]] Survey PlanSurvey(const Disk& disk, uint64_t low, uint64_t critical) const;
  static Finding Measure(const Survey& survey);
  void Act(Disk& disk, const Finding& finding);

  net::EventLoop& loop_;
  Replicas& replicas_;
  const Replicas::NodeContext& node_;
  std::function<void(uint64_t)> evict_blobs_;
  std::function<void(const std::string&)> notify_;
  std::vector<Disk> disks_;
  // The replicas that have been told to stop.
  std::set<std::string> halted_;
  // Until then, no further replica is stopped unless the disk is all but full.
  Millis halted_until_{};
  net::Timer timer_;
  net::Worker worker_{loop_};
};

}  // namespace muster::agent
