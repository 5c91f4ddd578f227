// What really happened on the nodes, which the scheduler's beliefs are checked against.
#pragma once

#include <map>
#include <optional>
#include <set>

#include "common/base/units.h"
#include "proto/launch.pb.h"
#include "proto/store.pb.h"
#include "proto/upkeep.pb.h"

namespace muster::sim {

// Attempt uid and position.
using ReplicaKey = std::pair<std::string, uint32_t>;

inline ReplicaKey KeyOf(const pb::ReplicaId& id) { return {id.attempt_uid(), id.position()}; }

struct Life {
  pb::ReplicaId id;
  pb::Placement placement;
  // It is being prepared, is prepared or runs.
  bool holds_resources = true;
  bool prepared = false;
  bool started = false;
  // All its processes exited 0 unprompted.
  bool succeeded = false;
  // Its supervisor saw it to its end, and so sent its outputs.
  bool saved = false;
  bool node_declared_down = false;
  bool unkillable = false;
  // With a fence: from then on its processes are frozen, unless the lease is renewed.
  std::optional<Millis> lease_until = {};
  std::set<uint32_t> steps_started = {};
  std::set<uint32_t> steps_succeeded = {};
};

// What the scheduler's store must have, by the records that it has committed.
struct Disk {
  pb::ClusterRecord cluster;
  std::map<uint64_t, pb::JobRecord> jobs;
  std::set<uint64_t> removed;
  std::map<std::string, pb::NodeRecord> nodes;
  std::map<std::string, pb::Reservation> reservations;
  std::map<uint64_t, pb::ExperimentRecord> experiments;
  // By experiment and number.
  std::map<std::pair<uint64_t, uint32_t>, pb::TrialRecord> trials;
};

struct Truth {
  Disk disk;
  std::map<ReplicaKey, Life> lives;
  // By attempt uid.
  std::map<std::string, uint32_t> gang_sizes;

  // By job, and removed ones too: their newest records.
  std::map<uint64_t, pb::JobRecord> known_jobs;
  // By label: the states in which a job has ended.
  std::map<std::string, std::set<pb::JobState::Value>> outcomes;
  // By job and attempt: steps that are stored, and have no outcome yet.
  std::map<std::pair<uint64_t, uint32_t>, std::set<uint32_t>> open_steps;
  // By job: the cluster's uptime when it last ended.
  std::map<uint64_t, uint64_t> ended_uptime_ms;

  // The jobs and experiments whose removal a user has asked for, and those jobs for which that was
  // acknowledged.
  std::set<uint64_t> removals_asked;
  std::set<uint64_t> removals_answered;
  // By job: the outputs whose save the scheduler has acknowledged.
  std::map<uint64_t, std::set<std::string>> saved_outputs;
  // The attempts whose fence file is on the shared disk.
  std::set<std::string> fence_files;
  // By job: the newest attempt that has written to the shared disk.
  std::map<uint64_t, uint32_t> newest_writers;
  // By node: until when it cannot exchange packets with other nodes.
  std::map<std::string, Millis> isolated_until;
  // Since when all processes have been stuck, if they are.
  std::optional<Millis> hung_since;
  // By attempt uid: since when it has run, untold to stop, on what is reserved for others.
  std::map<std::string, Millis> trespassing_since;
  bool was_restored = false;
};

// Brings `truth` up to date with a record that has just been committed, and checks the record.
void NoteRecord(Truth& truth, const pb::Record& record);

}  // namespace muster::sim
