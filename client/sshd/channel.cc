#include "client/sshd/channel.h"

#include <fcntl.h>
#include <libssh/server.h>
#include <unistd.h>

#include "client/session/step_attach.h"
#include "client/term/terminal.h"
#include "common/base/step_limits.h"
#include "common/base/text.h"
#include "common/net/event_loop.h"
#include "jobspec/model/validation.h"

namespace muster::sshd {
namespace {

Channel& Self(void* userdata) { return *static_cast<Channel*>(userdata); }

// A supervisor from before an upgrade would run this in place of SFTP or a forward.
std::vector<std::string> Refusal() {
  return {"/bin/sh", "-c", "echo 'the job was started by an older release' >&2; exit 1"};
}

// Returns the step's exit code, or 255 as ssh does for an error of its own.
int RunToEnd(const client::Endpoint& endpoint, const pb::StartStepRequest& request, int input, int out,
             int error, std::promise<pb::StepRef>& ref) {
  client::Client client(endpoint);
  client.ExpectScheduler();
  bool has_started = false;
  const auto step = cli::RunStep(
      client, request,
      {.input = input,
       .on_page = [&](const pb::ReadLogsResponse& page) { return cli::PassOnTo(out, error, page); },
       .stream = request.step().kind() == pb::Step::STREAM ? out : -1,
       .takes_signals = false,
       .on_start =
           [&](const pb::StepRef& made) {
             has_started = true;
             ref.set_value(made);
           }});
  if (!has_started) ref.set_value({});
  for (const std::string& line : step.ok() ? cli::StepErrors(*step) : std::vector{step.error().Line()})
    (void)WriteAll(error, "muster: " + Printable(line) + "\r\n");
  return step.ok() && step->has_exit_code() ? step->exit_code() : 255;
}

}  // namespace

Channel::Channel(ssh_channel channel, Replica& replica) : channel_(channel), replica_(replica) {
  ssh_callbacks_init(&callbacks_);
  callbacks_.userdata = this;
  callbacks_.channel_env_request_function = [](ssh_session, ssh_channel, const char* name, const char* value,
                                               void* self) {
    if (!jobspec::CheckVariable(name, value).ok()) return -1;
    (*Self(self).command_.mutable_env())[name] = value;
    return 0;
  };
  callbacks_.channel_pty_request_function = [](ssh_session, ssh_channel, const char* term, int columns,
                                               int rows, int, int, void* self) {
    (*Self(self).command_.mutable_env())["TERM"] = Printable(term);
    Self(self).Resize(columns, rows);
    return 0;
  };
  callbacks_.channel_pty_window_change_function = [](ssh_session, ssh_channel, int columns, int rows, int,
                                                     int, void* self) {
    Self(self).Resize(columns, rows);
    return 0;
  };
  callbacks_.channel_shell_request_function = [](ssh_session, ssh_channel, void* self) {
    return Self(self).Start("ssh", {});
  };
  callbacks_.channel_exec_request_function = [](ssh_session, ssh_channel, const char* line, void* self) {
    return IsUtf8(line) ? Self(self).Start("ssh", cli::InUsersShell(line)) : -1;
  };
  callbacks_.channel_subsystem_request_function = [](ssh_session, ssh_channel, const char* name, void* self) {
    Self(self).command_.set_sftp(std::string_view(name) == "sftp");
    return Self(self).command_.sftp() ? Self(self).Start("sftp", Refusal()) : -1;
  };
  ssh_set_channel_callbacks(channel_, &callbacks_);
}

Channel::~Channel() {
  if (thread_.joinable()) thread_.join();
  ssh_remove_channel_callbacks(channel_, &callbacks_);
  ssh_channel_free(channel_);
}

void Channel::Forward(const std::string& host, int port) {
  command_.mutable_remote()->set_host(Printable(host));
  command_.mutable_remote()->set_port(port);
  if (Start("forward", Refusal()) != 0) is_closed_ = true;
}

int Channel::Start(const char* name, const std::vector<std::string>& args) {
  if (ref_.valid()) return -1;
  pb::StartStepRequest request = command_.has_pty()
                                     ? cli::ExecRequest(replica_.job, {replica_.position}, args)
                                     : cli::StreamRequest(replica_.job, replica_.position, args);
  request.mutable_step()->set_name(name);
  request.mutable_command()->MergeFrom(command_);
  const Status launched = Launch(std::move(request));
  if (!launched.ok()) cli::Report(launched.error());
  return launched.ok() ? 0 : -1;
}

Status Channel::Launch(pb::StartStepRequest request) {
  MUSTER_ASSIGN(Pipe input, MakeWidePipe());
  MUSTER_ASSIGN(Pipe out, MakeWidePipe());
  MUSTER_ASSIGN(Pipe error, MakePipe());
  for (const int fd : {input.write.get(), out.read.get(), error.read.get()}) fcntl(fd, F_SETFL, O_NONBLOCK);
  input_ = std::move(input.write);
  outputs_ = {std::move(out.read), std::move(error.read)};
  std::promise<pb::StepRef> ref;
  ref_ = ref.get_future();
  thread_ = std::thread([this, endpoint = replica_.client.endpoint(), request = std::move(request),
                         ref = std::move(ref), input = std::move(input.read), out = std::move(out.write),
                         error = std::move(error.write)]() mutable {
    exit_code_ = RunToEnd(endpoint, request, input.get(), out.get(), error.get(), ref);
  });
  return {};
}

void Channel::Resize(int columns, int rows) {
  command_.mutable_pty()->set_columns(columns);
  command_.mutable_pty()->set_rows(rows);
  if (!ref_.valid()) return;
  pb::ExchangeStepRequest request;
  *request.mutable_step() = ref_.get();
  *request.mutable_exchange()->mutable_window() = command_.pty();
  (void)replica_.client.Call<pb::ExchangeResult>("ExchangeStep", request,
                                                 net::MonotonicNow() + std::chrono::seconds(2));
}

// If the scheduler is away, it stops the step later, for want of a client.
void Channel::StopStep() {
  if (!outputs_[0].valid() || ref_.wait_for(std::chrono::seconds(5)) != std::future_status::ready ||
      ref_.get().job().empty())
    return;
  pb::SignalStepRequest request;
  *request.mutable_step() = ref_.get();
  (void)replica_.client.Call<pb::SignalStepResponse>("SignalStep", request,
                                                     net::MonotonicNow() + std::chrono::seconds(5));
}

// Every read lets the client send another window's worth, so all that has come is read at once, and only when
// the last has been passed on.
bool Channel::PumpInput() {
  if (!input_.valid()) return false;
  if (written_ == unwritten_.size()) {
    const int available = ssh_channel_poll(channel_, 0);
    if (available < 0) input_.Close();
    if (available <= 0) return available < 0;
    unwritten_.resize(available);
    unwritten_.resize(std::max(ssh_channel_read(channel_, unwritten_.data(), unwritten_.size(), 0), 0));
    written_ = 0;
  }
  const ssize_t size = write(input_.get(), unwritten_.data() + written_, unwritten_.size() - written_);
  if (size < 0 && errno != EAGAIN) input_.Close();
  written_ += std::max<ssize_t>(size, 0);
  return size > 0;
}

bool Channel::PumpOutput(bool is_error) {
  Fd& source = outputs_.at(is_error ? 1 : 0);
  std::array<char, kMaxExchangeBytes> block;
  const size_t room =
      is_closed_ ? block.size() : std::min<size_t>(block.size(), ssh_channel_window_size(channel_));
  if (!source.valid() || room == 0) return false;
  const ssize_t size = read(source.get(), block.data(), room);
  if (size == 0) source.Close();
  // Nobody takes it any more, and the step's thread stops the step once it finds its pipe broken.
  if (size > 0 && is_closed_ && !is_error) source.Close();
  if (size <= 0 || is_closed_) return size >= 0;
  // A forward has no stderr. Why it has failed goes to the user's terminal, as with sshd.
  if (is_error && command_.has_remote())
    return WriteAll(STDERR_FILENO, {block.data(), static_cast<size_t>(size)}).ok();
  (is_error ? ssh_channel_write_stderr : ssh_channel_write)(channel_, block.data(), size);
  return true;
}

bool Channel::Pump() {
  if (!is_closed_ && ssh_channel_is_closed(channel_) != 0) {
    is_closed_ = true;
    // A forward may still have the end of an upload to deliver. It ends when its port's side closes.
    if (!command_.has_remote()) StopStep();
  }
  bool has_moved = PumpInput();
  has_moved |= PumpOutput(false);
  has_moved |= PumpOutput(true);
  if (is_closed_ || !thread_.joinable() || outputs_[0].valid() || outputs_[1].valid()) return has_moved;
  thread_.join();
  if (!command_.has_remote()) ssh_channel_request_send_exit_status(channel_, exit_code_);
  ssh_channel_close(channel_);
  is_closed_ = true;
  return true;
}

void Channel::Watch(std::vector<pollfd>& watched) const {
  if (input_.valid() && written_ < unwritten_.size()) watched.push_back({input_.get(), POLLOUT, 0});
  if (!is_closed_ && ssh_channel_window_size(channel_) == 0) return;
  for (const Fd& source : outputs_) watched.push_back({source.get(), POLLIN, 0});
}

}  // namespace muster::sshd
