#include <sys/resource.h>

#include <cstdio>
#include <cstdlib>
#include <stdexcept>

#include "reducer/server.h"
#include "reducer/wire.h"

int main(int argc, char** /*argv*/) {
  const char* address = std::getenv("MUSTER_REDUCER_ADDRESS");
  if (argc > 1 || address == nullptr) {
    std::fputs(
        "muster-reducer sums a job's gradients. `muster submit --reducers N` starts it.\n"
        "It listens on MUSTER_REDUCER_ADDRESS (IP:PORT), for workers that have its MUSTER_JOB_TOKEN.\n",
        stderr);
    return 2;
  }
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
  try {
    const std::string key = reducer::JobKey();
    reducer::Serve(reducer::Socket::Listen(address), key);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "muster-reducer: %s\n", error.what());
    return 1;
  }
}
