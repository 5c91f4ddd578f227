#include "nodeagent/gpus/helper.h"

#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <csignal>

namespace muster::agent {
namespace {

// Helpers that have been killed, and may not have died: one that waits for a broken driver cannot.
std::vector<ProcessHandle>& KilledHelpers() {
  static auto& killed = *new std::vector<ProcessHandle>();
  std::erase_if(killed, [](const ProcessHandle& process) { return process.AwaitExit(Millis(0)); });
  return killed;
}

}  // namespace

Status GpuHelper::Spawn() {
  constexpr size_t kMostStuck = 128;
  if (KilledHelpers().size() >= kMostStuck)
    return Error{ErrorCode::kUnavailable, "the driver does not answer"};
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0)
    return SystemError("cannot make a socket");
  Fd ours(ends[0]);
  const Fd theirs(ends[1]);
  // This very program, even if an upgrade has replaced its file.
  MUSTER_ASSIGN(const pid_t pid, SpawnDetached({"/proc/self/exe", std::string(kGpuHelperFlag)},
                                               {theirs.get(), -1, STDERR_FILENO}, true));
  MUSTER_ASSIGN(process_, ProcessHandle::Open(pid));
  socket_ = std::move(ours);
  watch_ = std::make_unique<net::FdWatch>(loop_, socket_.get(), [this] { OnReadable(); });
  return {};
}

void GpuHelper::Ask(const pb::HelperRequest& request, Millis timeout, Answer answer) {
  answer_ = std::move(answer);
  Status sent = socket_.valid() ? Status() : Spawn();
  const std::string packet = request.SerializeAsString();
  if (sent.ok() && send(socket_.get(), packet.data(), packet.size(), MSG_NOSIGNAL | MSG_DONTWAIT) < 0)
    sent = SystemError("cannot reach the process that reads the GPUs");
  const Error error = sent.ok() ? Error{ErrorCode::kUnavailable, "the driver does not answer"} : sent.error();
  deadline_.Start(sent.ok() ? timeout : Millis(0), [this, error] { Fail(error); });
}

void GpuHelper::OnReadable() {
  static auto& packet = *new std::array<char, kMaxHelperPacketBytes>;
  const ssize_t size = recv(socket_.get(), packet.data(), packet.size(), MSG_DONTWAIT);
  if (size < 0 && errno == EAGAIN) return;
  pb::HelperReply reply;
  if (size <= 0 || !reply.ParseFromArray(packet.data(), static_cast<int>(size)))
    return Fail({ErrorCode::kFailed, "the driver's library has crashed"});
  if (reply.has_event()) return std::function(on_event_)(reply.event());
  deadline_.Cancel();
  const Answer answer = std::exchange(answer_, {});
  if (!answer) return;
  reply.error().empty() ? answer(reply) : answer(Error{ErrorCode::kFailed, reply.error()});
}

void GpuHelper::Fail(const Error& error) {
  Kill();
  deadline_.Cancel();
  if (const Answer answer = std::exchange(answer_, {})) answer(Error(error));
}

void GpuHelper::Kill() {
  watch_.reset();
  socket_.Close();
  if (!process_) return;
  process_->Signal(SIGKILL);
  KilledHelpers().push_back(std::move(*process_));
  process_.reset();
}

}  // namespace muster::agent
