#include <csignal>

#include "client/cli/dispatch/dispatch.h"
#include "client/slurm/dispatch.h"
#include "common/os/files.h"

int main(int argc, char** argv) {
  // A scheduler that hangs up must give an error, not end the program.
  std::signal(SIGPIPE, SIG_IGN);
  if (argc == 0) return 2;
  const std::vector<std::string> args(argv + 1, argv + argc);
  const std::optional<int> status = muster::slurm::Main(muster::BaseName(argv[0]), args);
  return status ? *status : muster::cli::Main(args);
}
