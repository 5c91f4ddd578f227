// The agents' control connections. Passes the agents' messages to the core, and the core's messages to the
// agents once their batch is committed.
#pragma once

#include <map>

#include "common/net/channel.h"
#include "scheduler/auth/access.h"

namespace muster::scheduler {

class Agents {
 public:
  Agents(net::Executor& loop, Engine& engine, const Authority& authority, const Access& access,
         pb::Schedulers schedulers);

  // Takes a new control connection. It replaces the node's older connection once its Hello is accepted.
  void Accept(const std::string& node, const std::shared_ptr<net::Channel>& channel);
  // Sends a message that does not come from the core, at once. An error says why the node is not connected.
  Status Tell(const std::string& node, pb::SchedulerMessage message);
  // Sends the configuration's `admins` to the nodes that limit who may log in.
  void TellOfAdmins();
  // Sets the receiver of the agents' answers to `muster doctor`.
  void OnDoctorResult(std::function<void(const std::string& node, pb::ProbeResult)> take) {
    take_result_ = std::move(take);
  }

  // Sets the receiver of the agents' stack dumps and link checks.
  void OnInspection(std::function<void(const std::string& node, pb::Inspection)> take) {
    take_inspection_ = std::move(take);
  }

  // Sets the receiver of the agents' answers to RecallJob.
  void OnRecalledJob(std::function<void(const std::string& node, const pb::RecalledJob&)> take) {
    take_recalled_ = std::move(take);
  }

  // Sets the receiver of the agents' reports on their blobs.
  void OnBlobReport(std::function<void(const std::string& node, pb::BlobReport)> take) {
    take_blobs_ = std::move(take);
  }

 private:
  struct Link;

  void OnMessage(const std::shared_ptr<Link>& link, std::string_view bytes);
  void Refuse(Link& link, const Error& error);
  void Drop(const Link& link);
  void Deliver(const core::Effects& effects);
  void Pump(Link& link);
  void TellOfAdmins(const std::string& node);
  // The Complete overloads add what the core leaves out of a message, such as the payload and secrets.
  void Complete(const std::string& node, pb::Welcome& welcome);
  Status Complete(pb::Prepare& prepare) const;
  Status Complete(pb::Start& start);
  Status Complete(pb::Steps& steps) const;

  net::Executor& loop_;
  Engine& engine_;
  const Authority& authority_;
  const Access& access_;
  // For each Welcome.
  const pb::Schedulers schedulers_;
  std::map<std::string, std::shared_ptr<Link>> links_;
  // Why each node was last refused, until it is accepted.
  std::map<std::string, Error> refusals_;
  std::function<void(const std::string&, pb::ProbeResult)> take_result_ = [](const auto&, const auto&) {};
  std::function<void(const std::string&, pb::Inspection)> take_inspection_ = [](const auto&, const auto&) {};
  std::function<void(const std::string&, const pb::RecalledJob&)> take_recalled_ = [](const auto&,
                                                                                      const auto&) {};
  std::function<void(const std::string&, pb::BlobReport)> take_blobs_ = [](const auto&, const auto&) {};
  // The record that was sealed last, for the other replicas of its gang.
  std::string sealed_attempt_;
  pb::SealedJob sealed_job_;
  uint32_t sealed_every_ = 1;
  uint64_t last_serial_ = 0;
  // The last time slot given to a node for opening its other connections. Slots spread out the TLS
  // handshakes.
  Millis last_turn_{};
};

}  // namespace muster::scheduler
