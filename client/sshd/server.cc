#include "client/sshd/server.h"

#include <libssh/callbacks.h>
#include <libssh/server.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <list>
#include <thread>

#include "client/session/connect.h"
#include "client/sshd/channel.h"
#include "client/term/terminal.h"
#include "common/os/process.h"

namespace muster::sshd {
namespace {

constexpr size_t kMaxChannels = 128;

void CopyAll(int from, int to) {
  std::array<char, size_t{256} << 10> block;
  for (ssize_t size = 0; (size = TEMP_FAILURE_RETRY(read(from, block.data(), block.size()))) > 0;) {
    if (!WriteAll(to, {block.data(), static_cast<size_t>(size)}).ok()) return;
  }
}

// libssh needs one socket, and a ProxyCommand has two pipes.
Result<Fd> SocketForStdio() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    return SystemError("cannot make a socket");
  std::thread(CopyAll, ends[1], STDOUT_FILENO).detach();
  std::thread([end = ends[1]] {
    CopyAll(STDIN_FILENO, end);
    shutdown(end, SHUT_RDWR);
  }).detach();
  return Fd(ends[0]);
}

class Server {
 public:
  explicit Server(Replica replica) : replica_(std::move(replica)) {}

  // Nothing is freed, since the process ends with the session.
  Status Accept() {
    // The connection never leaves this machine, so the key proves nothing, and the fastest cipher will do.
    constexpr const char* kCiphers = "aes128-gcm@openssh.com,aes256-gcm@openssh.com";
    ssh_key key = nullptr;
    ssh_bind bind = ssh_bind_new();
    const bool reads_config = false;
    MUSTER_ASSIGN(Fd socket, SocketForStdio());
    if (ssh_pki_generate(SSH_KEYTYPE_ED25519, 0, &key) != SSH_OK ||
        ssh_bind_options_set(bind, SSH_BIND_OPTIONS_PROCESS_CONFIG, &reads_config) != SSH_OK ||
        ssh_bind_options_set(bind, SSH_BIND_OPTIONS_IMPORT_KEY, key) != SSH_OK ||
        ssh_bind_options_set(bind, SSH_BIND_OPTIONS_CIPHERS_C_S, kCiphers) != SSH_OK ||
        ssh_bind_options_set(bind, SSH_BIND_OPTIONS_CIPHERS_S_C, kCiphers) != SSH_OK ||
        ssh_bind_accept_fd(bind, session_, socket.Release()) != SSH_OK)
      return Error{ErrorCode::kFailed, ssh_get_error(bind)};
    ssh_callbacks_init(&callbacks_);
    callbacks_.userdata = this;
    callbacks_.auth_none_function = [](ssh_session, const char*, void*) -> int { return SSH_AUTH_SUCCESS; };
    callbacks_.channel_open_request_session_function = [](ssh_session session, void* self) -> ssh_channel {
      auto& server = *static_cast<Server*>(self);
      return server.channels_.size() < kMaxChannels
                 ? server.channels_.emplace_back(ssh_channel_new(session), server.replica_).get()
                 : nullptr;
    };
    ssh_set_server_callbacks(session_, &callbacks_);
    ssh_set_message_callback(
        session_,
        [](ssh_session, ssh_message message, void* self) {
          return static_cast<Server*>(self)->Forward(message) ? 0 : 1;
        },
        this);
    ssh_set_counters(session_, &traffic_, nullptr);
    return ssh_handle_key_exchange(session_) == SSH_OK ? Status()
                                                       : Error{ErrorCode::kFailed, ssh_get_error(session_)};
  }

  void Run() {
    ssh_event event = ssh_event_new();
    ssh_event_add_session(event, session_);
    while (TakeIn(event) && ssh_is_connected(session_) != 0) {
      // libssh takes in packets during any call, and those may be for a channel that has had its turn.
      const uint64_t received = traffic_.in_bytes;
      bool has_moved = false;
      for (Channel& channel : channels_) has_moved |= channel.Pump();
      channels_.remove_if([](const Channel& channel) { return channel.is_over(); });
      if (has_moved || traffic_.in_bytes != received) continue;
      const bool has_unsent = (ssh_get_poll_flags(session_) & SSH_WRITE_PENDING) != 0;
      std::vector<pollfd> watched = {
          {ssh_get_fd(session_), static_cast<short>(POLLIN | (has_unsent ? POLLOUT : 0)), 0}};
      for (const Channel& channel : channels_) channel.Watch(watched);
      if (ssh_is_connected(session_) != 0) poll(watched.data(), watched.size(), -1);
    }
    for (Channel& channel : channels_) channel.StopStep();
  }

 private:
  // libssh reads 4 KiB at each poll. False once the connection has ended.
  bool TakeIn(ssh_event event) const {
    constexpr int kMostPolls = 64;
    for (int polls = 0; polls < kMostPolls; ++polls) {
      const uint64_t received = traffic_.in_bytes;
      if (ssh_event_dopoll(event, 0) == SSH_ERROR) return false;
      if (traffic_.in_bytes == received) break;
    }
    return true;
  }

  // Takes a request of -L or -D. False for any other message, which libssh then refuses.
  bool Forward(ssh_message message) {
    if (ssh_message_type(message) != SSH_REQUEST_CHANNEL_OPEN ||
        ssh_message_subtype(message) != SSH_CHANNEL_DIRECT_TCPIP || channels_.size() >= kMaxChannels)
      return false;
    ssh_channel channel = ssh_message_channel_request_open_reply_accept(message);
    if (channel == nullptr) return false;
    channels_.emplace_back(channel, replica_)
        .Forward(ssh_message_channel_request_open_destination(message),
                 ssh_message_channel_request_open_destination_port(message));
    return true;
  }

  Replica replica_;
  ssh_session session_ = ssh_new();
  ssh_server_callbacks_struct callbacks_{};
  ssh_counter_struct traffic_{};
  std::list<Channel> channels_;
};

}  // namespace

int Serve(const std::string& job, uint32_t position) {
  // ssh sends HUP when it leaves, and Ctrl-C reaches this process too. The steps must still be stopped.
  for (const int number : {SIGPIPE, SIGHUP, SIGINT}) std::signal(number, SIG_IGN);
  FixMallocThresholds();
  auto client = cli::Connect();
  std::optional<Server> server;
  const Status accepted =
      client.ok() ? server.emplace(Replica{std::move(*client), job, position}).Accept() : client.error();
  if (!accepted.ok()) {
    cli::Report(accepted.error());
    return 1;
  }
  server->Run();
  // The steps' threads are not waited for.
  _exit(0);
}

}  // namespace muster::sshd
