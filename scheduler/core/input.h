// What goes into the core, and what comes out.
#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "common/units.h"
#include "proto/agent.pb.h"
#include "proto/store.pb.h"

namespace muster::core {

struct Now {
  // For timeouts.
  Millis monotonic{};
  // For labels alone.
  int64_t wall_micros = 0;
};

struct Settings {
  Millis node_timeout = std::chrono::seconds(15);
  Millis prepare_timeout = std::chrono::minutes(5);
  // How long an attempt whose processes are gone waits for the rest of their output.
  Millis log_timeout = std::chrono::seconds(30);
  size_t max_unfinished_jobs = 100'000;
  // Each job's checkpoint and output directories lie below it.
  std::string files_dir;

  [[nodiscard]] Millis heartbeat() const { return node_timeout / 5; }
};

// What the store had at start-up.
struct Snapshot {
  pb::ClusterRecord cluster;
  std::vector<pb::NodeRecord> nodes;
  // The unfinished ones.
  std::vector<pb::JobRecord> jobs;
};

struct Submit {
  std::string user;
  pb::JobSpec spec;
  pb::Payload payload;
};

struct Cancel {
  uint64_t job;
};

struct SendSignal {
  uint64_t job;
  uint32_t number;
};

// Finished jobs have left the core, so the caller attaches the record.
struct Remove {
  pb::JobRecord job;
};

// From the node's newest connection, on which a Hello comes first.
struct FromAgent {
  std::string node;
  pb::AgentMessage message;
};

struct AgentLeft {
  std::string node;
};

struct RemoveNode {
  std::string node;
};

using Input = std::variant<Submit, Cancel, SendSignal, Remove, FromAgent, AgentLeft, RemoveNode>;

struct Message {
  std::string node;
  // A Prepare lacks its payload, which the sender takes from the store.
  pb::SchedulerMessage body;
};

struct Effects {
  // Commit these first, as one synced batch.
  std::vector<pb::Record> records;
  // Only then send these, and any replies.
  std::vector<Message> messages;
  // Nodes whose connection is void.
  std::vector<std::string> hang_ups;
};

}  // namespace muster::core
