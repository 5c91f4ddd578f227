// The agent's keys about GPUs.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "common/base/units.h"

namespace muster::agent {

struct GpuSettings {
  // The make to offer. Empty: whichever the host has.
  std::string vendor = {};
  // The pause between readings of the GPUs.
  Millis interval = std::chrono::seconds(3);
  // A GPU that has no job but more memory in use than this counts as busy.
  uint64_t idle_memory_mib = 1024;
  // Programs and users whose processes do not make a GPU busy, beside the built-in programs.
  std::vector<std::string> ignored = {};
  // A GPU is offered only once CUDA has started on it.
  bool checks_cuda = true;
  // Xids that take a GPU out of service beside the built-in ones, and Xids that never do.
  std::set<uint32_t> fatal_xids = {};
  std::set<uint32_t> ignored_xids = {};

  // How long to wait before a listing or a start of CUDA that has failed is tried again.
  [[nodiscard]] Millis RetryAfter() const { return std::min<Millis>(5 * interval, std::chrono::seconds(30)); }
};

}  // namespace muster::agent
