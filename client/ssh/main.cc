// `muster` starts one of these for each host, so that it need not load libssh itself, and can end one that
// hangs. With the arguments JOB and POSITION, it is the SSH server of `muster ssh` instead.
#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <csignal>

#include "client/ssh/steps.h"
#include "client/sshd/server.h"
#include "common/base/text.h"
#include "common/os/files.h"

namespace muster::ssh {
namespace {

constexpr int kParentFd = 3;

bool Receive(google::protobuf::MessageLite& message) {
  std::string packet(160 << 10, '\0');
  const ssize_t size = TEMP_FAILURE_RETRY(recv(kParentFd, packet.data(), packet.size(), 0));
  return size > 0 && message.ParseFromArray(packet.data(), static_cast<int>(size));
}

void Send(const pb::SshNews& news) { (void)WriteAll(kParentFd, news.SerializeAsString()); }

std::optional<std::string> AskParent(const std::string& prompt) {
  pb::SshNews news;
  news.set_question(prompt);
  Send(news);
  pb::SshAnswer answer;
  return Receive(answer) && answer.has_secret() ? std::optional(answer.secret()) : std::nullopt;
}

int Main() {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  std::signal(SIGPIPE, SIG_IGN);
  pb::SshOrder order;
  if (fcntl(kParentFd, F_SETFD, FD_CLOEXEC) != 0 || !Receive(order)) {
    (void)WriteAll(STDERR_FILENO, "muster-ssh: `muster node add` starts this program, once for each host\n");
    return 2;
  }
  pb::SshNews news;
  Session session(AskParent);
  const auto setup = CarryOut(order, session, [&](const std::string& text) {
    news.set_progress(text);
    Send(news);
  });
  if (setup.ok()) {
    news.set_setup(*setup);
  } else {
    news.mutable_failure()->set_message(setup.error().message);
    news.mutable_failure()->set_hint(setup.error().hint);
  }
  Send(news);
  return 0;
}

}  // namespace
}  // namespace muster::ssh

int main(int argc, char** argv) {
  return argc == 3
             ? muster::sshd::Serve(argv[1], static_cast<uint32_t>(muster::ParseDigits(argv[2]).value_or(0)))
             : muster::ssh::Main();
}
