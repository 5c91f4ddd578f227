// The GPU helper: a child process of the agent that runs the vendor's library. proto/gpu_helper.proto has
// what the two say to each other, on a socket that is the helper's standard input.
#pragma once

#include "common/net/event_loop.h"
#include "common/os/process.h"
#include "proto/gpu_helper.pb.h"

namespace muster::agent {

// The agent's program is the helper if this is its only argument.
inline constexpr std::string_view kGpuHelperFlag = "--gpu-helper";
inline constexpr size_t kMaxHelperPacketBytes = size_t{192} << 10;

// Serves requests until the agent closes the socket.
int GpuHelperMain();

// The agent's handle on one helper. Destroying it kills the helper, which lets go of the driver. Use it on
// the event loop's thread.
class GpuHelper {
 public:
  // The error is kUnavailable if the helper did not answer in time. The callback may destroy the GpuHelper.
  using Answer = std::function<void(const Result<pb::HelperReply>&)>;

  explicit GpuHelper(net::EventLoop& loop, std::function<void(const pb::GpuEvent&)> on_event = {})
      : loop_(loop), on_event_(std::move(on_event)), deadline_(loop) {}
  GpuHelper(const GpuHelper&) = delete;
  GpuHelper& operator=(const GpuHelper&) = delete;
  ~GpuHelper() { Kill(); }

  // Starts the helper if it does not run. `answer` is called once, and never from within this call. Only one
  // request may be open.
  void Ask(const pb::HelperRequest& request, Millis timeout, Answer answer);

 private:
  Status Spawn();
  void OnReadable();
  void Fail(const Error& error);
  void Kill();

  net::EventLoop& loop_;
  std::function<void(const pb::GpuEvent&)> on_event_;
  net::Timer deadline_;
  Answer answer_;
  std::optional<ProcessHandle> process_;
  Fd socket_;
  std::unique_ptr<net::FdWatch> watch_;
};

}  // namespace muster::agent
