#include "nodeagent/contract/fork_server.h"

#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>

#include "nodeagent/contract/replica_dir.h"

namespace muster::supervisor {
namespace {

// A supervisor with more of either is started the slow way.
constexpr size_t kMaxDirBytes = 256;
constexpr size_t kMaxPassedFds = 64;

// It points into itself.
class Parcel {
 public:
  Parcel(std::span<char> text, size_t fds) : text_{text.data(), text.size()} {
    header_.msg_iov = &text_;
    header_.msg_iovlen = 1;
    header_.msg_control = control_.data();
    header_.msg_controllen = CMSG_SPACE(fds * sizeof(int));
  }

  bool Send(int socket, std::span<const int> fds) {
    cmsghdr* rights = CMSG_FIRSTHDR(&header_);
    *rights = {CMSG_LEN(fds.size_bytes()), SOL_SOCKET, SCM_RIGHTS};
    std::memcpy(CMSG_DATA(rights), fds.data(), fds.size_bytes());
    return sendmsg(socket, &header_, MSG_NOSIGNAL) > 0;
  }

  // Empty at the end. The descriptors take the lowest free numbers, in their order.
  std::string_view Receive(int socket) {
    const ssize_t size = TEMP_FAILURE_RETRY(recvmsg(socket, &header_, 0));
    return {static_cast<char*>(text_.iov_base), static_cast<size_t>(std::max<ssize_t>(size, 0))};
  }

 private:
  iovec text_;
  alignas(cmsghdr) std::array<char, CMSG_SPACE(kMaxPassedFds * sizeof(int))> control_{};
  msghdr header_{};
};

}  // namespace

Status ForkServer::Start() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0)
    return SystemError("cannot make a socket");
  socket_ = Fd(ends[0]);
  const Fd theirs(ends[1]);
  MUSTER_TRY(SpawnDetached({program_, std::string(kForkServerFlag), std::string(kMaxDirBytes, ' ')},
                           {theirs.get(), -1, STDERR_FILENO}, false));
  return {};
}

Result<pid_t> ForkServer::Spawn(const std::string& dir, std::span<const int> fds) {
  std::string text = dir;
  const auto send = [&] { return Parcel(text, fds.size()).Send(socket_.get(), fds); };
  if (dir.size() > kMaxDirBytes || fds.size() > kMaxPassedFds || !(send() || (Start().ok() && send()))) {
    std::vector<int> all = {-1, -1, STDERR_FILENO};
    all.insert(all.end(), fds.begin(), fds.end());
    return SpawnDetached({program_, dir}, all, false);
  }
  pid_t pid = 0;
  if (TEMP_FAILURE_RETRY(recv(socket_.get(), &pid, sizeof(pid), 0)) <= 0) socket_.Close();
  if (pid >= 0) return pid;
  errno = -pid;
  return SystemError("cannot start " + program_);
}

std::string RunForkServer(std::span<char> arguments) {
  std::signal(SIGCHLD, SIG_IGN);
  std::array<char, kMaxDirBytes> buffer{};
  while (true) {
    const std::string_view dir = Parcel(buffer, kMaxPassedFds).Receive(STDIN_FILENO);
    if (dir.empty()) return "";
    const pid_t pid = fork();
    if (pid == 0) {
      setsid();
      std::signal(SIGCHLD, SIG_DFL);
      // That is /dev/null.
      dup2(STDOUT_FILENO, STDIN_FILENO);
      std::ranges::fill(arguments, '\0');
      dir.copy(arguments.data(), arguments.size() - 1);
      return std::string(dir);
    }
    const pid_t answer = pid < 0 ? -errno : pid;
    // Or a supervisor's socket would take connections after its death.
    closefrom(kControlFd);
    send(STDIN_FILENO, &answer, sizeof(answer), MSG_NOSIGNAL);
  }
}

}  // namespace muster::supervisor
