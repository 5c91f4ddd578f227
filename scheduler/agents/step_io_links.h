// The agents' connections for steps' stdin, terminal size and raw streams. Also stops an attended step once
// its client has been silent for `attend_timeout`. Nothing here is stored: a client repeats what is not
// answered.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <set>

#include "common/net/channel.h"
#include "proto/api.pb.h"
#include "scheduler/engine/engine.h"

namespace muster::scheduler {

class StepIoLinks {
 public:
  using Done = std::function<void(pb::ExchangeResult)>;

  StepIoLinks(net::Executor& loop, Engine& engine, Millis attend_timeout);

  // Takes a node's new step I/O connection, and closes its older one.
  void Accept(const std::string& node, const std::shared_ptr<net::Channel>& channel);
  // Sends `exchange` to every unfinished part of `step`, which belongs to the job's newest attempt. Calls
  // `done` once, with the parts' combined result; `delivered` is set only if every part confirmed it.
  void Exchange(const pb::JobRecord& job, const pb::Step& step, const pb::Exchange& exchange, Done done);
  // Records that the step's client is still there.
  void Attend(uint64_t job, uint32_t step) { seen_[{job, step}] = loop_.Now(); }
  [[nodiscard]] Millis attend_timeout() const { return attend_timeout_; }

 private:
  struct Pending {
    Done done;
    // The nodes that have yet to answer, once per part.
    std::multiset<std::string> nodes = {};
    pb::ExchangeResult result = {};
    std::unique_ptr<net::Timer> deadline = {};
    uint64_t asked_offset = 0;
  };

  void OnReply(const std::string& node, std::string_view bytes);
  void Finish(uint64_t serial);
  void StopUnattended();

  net::Executor& loop_;
  Engine& engine_;
  const Millis attend_timeout_;
  net::Timer patrol_;
  std::map<std::string, std::weak_ptr<net::Channel>> channels_;
  std::map<uint64_t, Pending> pending_;
  std::map<std::pair<uint64_t, uint32_t>, Millis> seen_;
  uint64_t last_serial_ = 0;
};

}  // namespace muster::scheduler
