#include "client/term/signals.h"

#include <sys/signalfd.h>
#include <unistd.h>

namespace muster::cli {

Signals::Signals(std::initializer_list<int> numbers) {
  sigset_t blocked;
  sigprocmask(SIG_BLOCK, nullptr, &blocked);
  sigemptyset(&set_);
  sigset_t heard = set_;
  for (const int number : numbers) {
    struct sigaction action{};
    if (number == SIGHUP && sigaction(number, nullptr, &action) == 0 && action.sa_handler == SIG_IGN)
      continue;
    sigaddset(&heard, number);
    // An outer one of these may go on holding it.
    if (sigismember(&blocked, number) == 0) sigaddset(&set_, number);
  }
  sigprocmask(SIG_BLOCK, &set_, nullptr);
  fd_ = Fd(signalfd(-1, &heard, SFD_CLOEXEC | SFD_NONBLOCK));
}

int Signals::Take() {
  signalfd_siginfo info{};
  return read(fd_.get(), &info, sizeof(info)) > 0 ? static_cast<int>(info.ssi_signo) : 0;
}

void Signals::Release() {
  while (Take() != 0) {
  }
  sigprocmask(SIG_UNBLOCK, &set_, nullptr);
}

}  // namespace muster::cli
