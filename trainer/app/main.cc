#include <malloc.h>

#include <cstdio>

#include "app/train.h"

int main(int argc, char** argv) {
  const trainer::Options options = trainer::ReadOptions(argc, argv);
  // Else each step maps and unmaps its tensors, and pays for every page again.
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 1 << 30);
  try {
    parallel::Group group{std::chrono::seconds(options.timeout_s)};
    return options.bench ? trainer::Bench(options, group) : trainer::Train(options, group);
  } catch (const c10::Error& error) {
    std::fprintf(stderr, "muster-trainer: %s\n", error.what_without_backtrace());
  } catch (const std::exception& error) {
    std::fprintf(stderr, "muster-trainer: %s\n", error.what());
  }
  return 1;
}
