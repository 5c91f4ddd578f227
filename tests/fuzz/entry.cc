// libFuzzer's way in. MUSTER_FUZZ_TARGET names the target; without it, their names are printed.
#include <algorithm>
#include <cstdio>

#include "common/os/process.h"
#include "tests/fuzz/targets.h"

namespace {
const muster::fuzz::Target* chosen = nullptr;
}

extern "C" int LLVMFuzzerInitialize(const int* argc, char*** argv) {
  using muster::fuzz::Target;
  const std::span<const Target> targets = muster::fuzz::Targets();
  const auto found = std::ranges::find(targets, muster::GetEnv("MUSTER_FUZZ_TARGET"), &Target::name);
  if (found == targets.end()) {
    for (const Target& target : targets) std::puts(std::string(target.name).c_str());
    std::exit(0);
  }
  chosen = &*found;
  if (const std::string corpus = (*argv)[*argc - 1]; muster::IsDirectory(corpus)) {
    MUSTER_CHECK(muster::WriteFile(corpus + "/example", chosen->example).ok());
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  chosen->run({reinterpret_cast<const char*>(data), size});
  return 0;
}
