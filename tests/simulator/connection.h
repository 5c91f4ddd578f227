// A simulated connection between a node and the scheduler. Like TCP, each direction delivers in order,
// however late. The scheduler sees it as a net::Channel.
#pragma once

#include "common/net/channel.h"

namespace muster::sim {

class Connection final : public net::Channel {
 public:
  void Open(Listener listener) override { listener_ = std::make_shared<Listener>(std::move(listener)); }
  void Send(std::string message) override {
    if (listener_) on_send(message);
  }
  [[nodiscard]] size_t queued_bytes() const override { return 0; }
  void Close() override {
    if (std::exchange(listener_, nullptr)) to_agent(nullptr);
  }
  [[nodiscard]] bool is_connected() const override { return true; }
  [[nodiscard]] std::string LocalAddress() const override { return ""; }

  // These two pass on to the scheduler what comes from the node, unless the scheduler has closed its end.
  void Receive(std::string_view message) {
    if (const auto listener = listener_) listener->on_message(message);
  }
  void OnHangUp() {
    if (const auto listener = std::exchange(listener_, nullptr))
      listener->on_close({ErrorCode::kUnavailable, "closed"});
  }

  // Gets all that the scheduler sends, on its way to `to_agent`.
  std::function<void(const std::string&)> on_send;
  // Null means that the scheduler has closed the connection.
  std::function<void(const std::string*)> to_agent;
  // The agent still has its end open. Once that is closed, it reads nothing more.
  bool at_agent = true;

 private:
  // Null unless the scheduler's end is open.
  std::shared_ptr<Listener> listener_;
};

}  // namespace muster::sim
