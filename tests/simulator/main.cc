#include <unistd.h>

#include <csignal>
#include <cstdio>

#include "common/config/flags.h"
#include "common/logging/logging.h"
#include "common/os/process.h"
#include "tests/simulator/simulation.h"
#include "tests/simulator/timeline.h"

namespace muster::sim {
namespace {

// Ready in advance, for when the core aborts or crashes.
std::string replay_advice;

void AdviseAndDie(int signal) {
  (void)!write(STDERR_FILENO, replay_advice.data(), replay_advice.size());
  _exit(128 + signal);
}

Status Run(std::vector<std::string> args) {
  const std::vector<Flag> flags = {
      {.name = "seeds", .value = "N"}, {.name = "first", .value = "SEED"}, {.name = "trace"}};
  args.insert(args.begin(), {"--seeds=1", "--first=0"});
  MUSTER_ASSIGN(const ParsedFlags given, ParseFlags(flags, args, FlagOrder::kAnywhere));
  MUSTER_ASSIGN(const int64_t count, given.Integer("seeds", 1, INT32_MAX));
  MUSTER_ASSIGN(const int64_t first, given.Integer("first", 0, INT64_MAX / 2));
  for (const int signal : {SIGABRT, SIGSEGV}) std::signal(signal, AdviseAndDie);
  if (!given.Has("trace")) log::SetLeastLevel(log::Level::kError);
  // In memory, where the scheduler's syncs cost nothing.
  const std::string dir = Format("/dev/shm/muster-simulator-{:x}", RandomSeed());
  for (int64_t seed = first; seed < first + count; ++seed) {
    replay_advice = Format("replay it with: muster-simulator --first {} --trace\n", seed);
    try {
      const size_t digest = Simulate(seed, dir, given.Has("trace"));
      if (seed % 11 == 0) Expect(Simulate(seed, dir, false) == digest, 10, "the same seed gave another run");
    } catch (const std::exception& failure) {
      return Error{ErrorCode::kFailed, Format("seed {}: {}\n{}", seed, failure.what(), replay_advice)};
    }
  }
  std::puts(Format("seeds {} to {} passed", first, first + count - 1).c_str());
  return {};
}

}  // namespace
}  // namespace muster::sim

int main(int argc, char** argv) {
  const muster::Status status = muster::sim::Run({argv + 1, argv + argc});
  std::fflush(stdout);
  if (!status.ok()) std::fputs(status.error().Line().c_str(), stderr);
  return status.ok() ? 0 : 1;
}
