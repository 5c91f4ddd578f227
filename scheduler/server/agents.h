// The agents' control connections: their messages go into the core, and the core's go out to them.
#pragma once

#include <map>

#include "common/net/channel.h"
#include "scheduler/server/access.h"

namespace muster::server {

class Agents {
 public:
  Agents(net::EventLoop& loop, Engine& engine, const Authority& authority, const Access& access);

  // It replaces the node's older connection once its Hello is accepted.
  void Accept(const std::string& node, const std::shared_ptr<net::Channel>& channel);

 private:
  struct Link;

  void OnMessage(const std::shared_ptr<Link>& link, std::string_view bytes);
  void Refuse(Link& link, const Error& error);
  void Drop(const Link& link);
  void Deliver(const core::Effects& effects);
  void Pump(Link& link);
  Status Complete(pb::Prepare& prepare) const;
  Status Complete(pb::Steps& steps) const;

  net::EventLoop& loop_;
  Engine& engine_;
  const Authority& authority_;
  const Access& access_;
  std::map<std::string, std::shared_ptr<Link>> links_;
  uint64_t last_serial_ = 0;
};

}  // namespace muster::server
