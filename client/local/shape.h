// The size of a local cluster, which it remembers from one `muster up` to the next.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "common/base/result.h"

namespace muster::local {

inline constexpr uint32_t kMaxNodes = 256;

struct Shape {
  uint32_t nodes = 1;
  // Per node. Absent: the machine's CPUs and memory, and an equal part of its GPUs.
  std::optional<uint32_t> cpus;
  std::optional<uint64_t> memory_mib;
  std::optional<uint32_t> gpus;
  // A file of the user's for the scheduler.
  std::string config;
  uint16_t port = 0;
  bool unshared = false;
};

Result<Shape> LoadShape(const std::string& dir);
Status SaveShape(const std::string& dir, const Shape& shape);

std::string NodeName(uint32_t index);
std::string SchedulerConfig(const std::string& dir, const Shape& shape);
std::string AgentConfig(const std::string& dir, const Shape& shape, uint32_t index,
                        const std::string& scheduler);
// It may not move what `muster up` has to find.
Status CheckUserConfig(const std::string& path, const std::string& content);

}  // namespace muster::local
