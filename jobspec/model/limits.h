// The limits on one job's spec and steps. docs/limits.md explains them to users.
#pragma once

#include <cstddef>
#include <cstdint>

namespace muster::jobspec {

inline constexpr uint32_t kMaxRoles = 32;
inline constexpr uint32_t kMaxReducers = 256;
inline constexpr uint32_t kMaxReplicas = 4096;
inline constexpr uint32_t kMaxProcsPerReplica = 256;
inline constexpr uint32_t kMaxProcesses = 16384;
inline constexpr uint32_t kMaxCpus = 65536;
inline constexpr uint32_t kMaxGpus = 1024;
inline constexpr uint64_t kMaxMemoryMib = uint64_t{1} << 30;
inline constexpr uint32_t kMaxRestarts = 1000;
inline constexpr uint32_t kMaxSpares = 64;
inline constexpr int32_t kMaxPriority = 1'000'000;
inline constexpr uint32_t kMaxGraceSeconds = 24 * 3600;
inline constexpr uint32_t kMaxTimeLimitSeconds = 3650 * 24 * 3600;
inline constexpr size_t kMaxLabels = 64;
inline constexpr size_t kMaxMounts = 64;
inline constexpr size_t kMaxScratchPatterns = 64;
// Entries in a role's `late_env`.
inline constexpr int kMaxLateVariables = 64;
inline constexpr size_t kMaxPortsPerRole = 16;
// The steps of one attempt: how many may exist at once, and how many in all.
inline constexpr int kMaxLiveSteps = 1000;
inline constexpr uint32_t kMaxSteps = 100'000;
inline constexpr size_t kMaxSecretsPerRole = 64;
inline constexpr size_t kMaxConstraintBytes = 512;
inline constexpr size_t kMaxNameBytes = 128;
inline constexpr size_t kMaxIdentifierBytes = 63;
inline constexpr size_t kMaxPathBytes = 2048;
// The longest argument or environment variable that Linux passes to a program.
inline constexpr size_t kMaxArgumentBytes = (size_t{128} << 10) - 1;
inline constexpr size_t kMaxSpecBytes = size_t{256} << 10;
inline constexpr size_t kMaxScriptBytes = size_t{1} << 20;
inline constexpr size_t kMaxEnvironmentBytes = size_t{1} << 20;

}  // namespace muster::jobspec
