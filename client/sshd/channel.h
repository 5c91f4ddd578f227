// One channel of an SSH connection, and the step that serves it. The step runs on a thread of its own, and
// pipes connect the two.
#pragma once

#include <libssh/callbacks.h>
#include <poll.h>

#include <array>
#include <future>
#include <thread>

#include "apiclient/client.h"
#include "common/os/files.h"

namespace muster::sshd {

// Where the steps run. `client` is for the connection's own thread.
struct Replica {
  client::Client client;
  std::string job;
  uint32_t position;
};

class Channel {
 public:
  // Takes over `channel`, and starts a step when the client asks for a shell, a command or SFTP.
  Channel(ssh_channel channel, Replica& replica);
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  ~Channel();

  [[nodiscard]] ssh_channel get() const { return channel_; }
  // Starts a step that connects to a TCP port.
  void Forward(const std::string& host, int port);
  // Moves what can be moved without waiting. Returns whether anything was.
  bool Pump();
  // Appends the descriptors for which Pump waits.
  void Watch(std::vector<pollfd>& watched) const;
  void StopStep();
  // The channel is closed, and its step has ended.
  [[nodiscard]] bool is_over() const { return is_closed_ && !outputs_[0].valid() && !outputs_[1].valid(); }

 private:
  // Returns 0, or -1 if the step cannot start, as libssh's callbacks do.
  int Start(const char* name, const std::vector<std::string>& args);
  Status Launch(pb::StartStepRequest request);
  void Resize(int columns, int rows);
  bool PumpInput();
  bool PumpOutput(bool is_error);

  ssh_channel channel_;
  Replica& replica_;
  ssh_channel_callbacks_struct callbacks_{};
  // What the client has asked for so far: variables, a terminal, a port or SFTP.
  pb::StepCommand command_;
  Fd input_;
  // Received from the client, from `written_` on.
  std::string unwritten_;
  size_t written_ = 0;
  // The step's stdout and stderr.
  std::array<Fd, 2> outputs_;
  // Without a job if the step did not start.
  std::shared_future<pb::StepRef> ref_;
  // The step's thread sets it before it closes `outputs_`.
  int exit_code_ = 255;
  bool is_closed_ = false;
  std::thread thread_;
};

}  // namespace muster::sshd
