// The size and settings of a local cluster, which are saved from one `muster up` to the next, and the
// daemons' configurations that follow from them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "common/net/address.h"

namespace muster::local {

inline constexpr uint32_t kMaxNodes = 256;
inline constexpr uint32_t kMaxSchedulers = 5;

struct Shape {
  uint32_t nodes = 1;
  uint32_t schedulers = 1;
  // Per node. Absent: the machine's CPUs and memory, and an equal part of its GPUs.
  std::optional<uint32_t> cpus;
  std::optional<uint64_t> memory_mib;
  std::optional<uint32_t> gpus;
  // The path of the user's own configuration file for the scheduler, or empty.
  std::string config;
  // The scheduler's TCP port. 0 until one has been chosen.
  uint16_t port = 0;
  // Several schedulers have addresses of their own, 127.X.Y.*, where X and Y are the bytes of this number.
  uint16_t subnet = 0;
  // Treat no path as shared between the nodes. Otherwise all paths are.
  bool unshared = false;
};

// Returns the defaults if `dir` has no saved shape.
Result<Shape> LoadShape(const std::string& dir);
Status SaveShape(const std::string& dir, const Shape& shape);

std::string NodeName(uint32_t index);
std::string SchedulerName(uint32_t index);
net::HostPort SchedulerAddress(const Shape& shape, uint32_t index);
// SchedulerConfig and AgentConfig return the text of a configuration file.
std::string SchedulerConfig(const std::string& dir, const Shape& shape, uint32_t index);
std::string AgentConfig(const std::string& dir, const Shape& shape, uint32_t index,
                        const std::string& scheduler);
// Refuses a file that sets state_dir or socket, because `muster up` must know where those are; and with
// several schedulers, one that sets `listen`.
Status CheckUserConfig(const Shape& shape, const std::string& content);

// Whether `muster up` wrote this configuration.
bool IsLocalConfig(std::string_view text);

}  // namespace muster::local
