// Carries out the scheduler's order to run a command and reboot. Use it on the event loop's thread; it must
// live until the process ends.
#pragma once

#include <functional>
#include <optional>

#include "nodeagent/config/config.h"
#include "nodeagent/launch/replicas.h"

namespace muster::agent {

class Rebooter {
 public:
  using Report = std::function<void(const pb::RebootResult&)>;

  Rebooter(net::EventLoop& loop, const Config& config, Report report)
      : loop_(loop), config_(config), report_(std::move(report)) {}

  // An order that is repeated only gets its answer again, even after a restart of the agent.
  void Obey(const pb::RebootOrder& order);

 private:
  [[nodiscard]] std::string RunCommandOnce(const pb::RebootOrder& order) const;
  void Answer(const std::string& error);

  net::EventLoop& loop_;
  const Config& config_;
  Report report_;
  uint64_t id_ = 0;
  std::optional<pb::RebootResult> result_;
  net::Worker worker_{loop_};
};

}  // namespace muster::agent
