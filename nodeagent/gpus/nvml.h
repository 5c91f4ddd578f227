// The part of the NVIDIA Management Library's binary interface that the agent uses. It is declared here so
// that building needs nothing of NVIDIA's; a test compares it with their header.
#pragma once

#include <array>

namespace muster::nvml {

using Code = int;
inline constexpr Code kSuccess = 0;
inline constexpr Code kNotSupported = 3;
inline constexpr Code kNoPermission = 4;
inline constexpr Code kInsufficientSize = 7;
inline constexpr Code kTimeout = 10;
inline constexpr Code kGpuIsLost = 15;
inline constexpr Code kResetRequired = 16;

using Wide = unsigned long long;
inline constexpr Wide kDoubleBitEvent = 0x2;
inline constexpr Wide kXidEvent = 0x8;
inline constexpr Wide kUnavailableEvent = 0x4000;
inline constexpr Wide kRecoveryActionEvent = 0x8000;
inline constexpr Wide kPowerCap = 0x4;
inline constexpr Wide kHardwareSlowdown = 0x8;
inline constexpr Wide kSoftwareThermal = 0x20;
inline constexpr Wide kHardwareThermal = 0x40;
inline constexpr Wide kPowerBrake = 0x80;
inline constexpr unsigned kTextBytes = 96;
// The most that any driver has; an older one refuses the higher numbers.
inline constexpr unsigned kMaxLinks = 36;
inline constexpr int kCorrectedErrors = 0;
inline constexpr int kUncorrectedErrors = 1;
inline constexpr int kSinceDriverLoad = 0;
inline constexpr int kDieSensor = 0;
inline constexpr int kSwitchAtFarEnd = 2;
inline constexpr int kAcrossSockets = 50;
inline constexpr unsigned kMigEnabled = 1;
inline constexpr int kCoreClock = 1;
inline constexpr int kAnyNumberOfProcesses = 0;
inline constexpr unsigned char kFabricNotSupported = 0;
inline constexpr unsigned char kFabricCompleted = 3;
inline constexpr unsigned kRecoveryActionField = 230;
inline constexpr unsigned kActionNone = 0;
inline constexpr unsigned kActionReset = 1;
inline constexpr unsigned kActionReboot = 2;
inline constexpr unsigned kActionDrainPeers = 3;
inline constexpr unsigned kActionDrainAndReset = 4;
inline constexpr unsigned kTensorMetric = 5;
inline constexpr unsigned kFp64Metric = 11;
inline constexpr unsigned kFp32Metric = 12;
inline constexpr unsigned kFp16Metric = 13;

using Device = struct OpaqueDevice*;
using EventSet = struct OpaqueEventSet*;
using Counters = struct OpaqueCounters*;

struct Memory {
  Wide total, free, used;
};

// Unlike in the first version, `used` leaves out what the driver keeps for itself.
struct Memory2 {
  unsigned version = sizeof(Memory2) | 2U << 24;
  Wide total = 0, reserved = 0, free = 0, used = 0;
};

struct Utilization {
  unsigned gpu, memory;
};

struct Pci {
  std::array<char, 16> legacy_bus_id;
  unsigned domain, bus, device, device_id, subsystem_id;
  std::array<char, 32> bus_id;
};

struct Process {
  unsigned pid;
  Wide used_memory;
  unsigned gpu_instance, compute_instance;
};

struct Event {
  Device device;
  Wide type, data;
  unsigned gpu_instance, compute_instance;
};

struct Fabric {
  unsigned version = sizeof(Fabric) | 2U << 24;
  std::array<unsigned char, 16> cluster{};
  Code status = kSuccess;
  unsigned clique = 0;
  unsigned char state = kFabricNotSupported;
  unsigned health = 0;
};

struct Field {
  unsigned id, scope;
  long long time, latency;
  int type;
  Code code;
  // A union, of which only this member is read.
  alignas(8) unsigned value;
};

struct Metric {
  unsigned id;
  Code code;
  double value;
  std::array<char*, 3> names;
};

// Asks what a card has done between two copies of its counters.
struct Metrics {
  unsigned version = 1;
  unsigned count = 0;
  Counters before = nullptr, after = nullptr;
  std::array<Metric, 210> metrics{};
};

// The library exports each function under its name with the prefix "nvml". Each takes these parameters, and
// returns a Code.
#define MUSTER_NVML_FUNCTIONS(X)                                                 \
  X(Init_v2, ())                                                                 \
  X(SystemGetDriverVersion, (char*, unsigned))                                   \
  X(DeviceGetCount_v2, (unsigned*))                                              \
  X(DeviceGetHandleByIndex_v2, (unsigned, Device*))                              \
  X(DeviceGetUUID, (Device, char*, unsigned))                                    \
  X(DeviceGetName, (Device, char*, unsigned))                                    \
  X(DeviceGetMinorNumber, (Device, unsigned*))                                   \
  X(DeviceGetPciInfo_v3, (Device, Pci*))                                         \
  X(DeviceGetMemoryInfo, (Device, Memory*))                                      \
  X(DeviceGetMemoryInfo_v2, (Device, Memory2*))                                  \
  X(DeviceGetMigMode, (Device, unsigned*, unsigned*))                            \
  X(DeviceGetMaxMigDeviceCount, (Device, unsigned*))                             \
  X(DeviceGetMigDeviceHandleByIndex, (Device, unsigned, Device*))                \
  X(DeviceGetCpuAffinity, (Device, unsigned, unsigned long*))                    \
  X(DeviceGetTopologyCommonAncestor, (Device, Device, int*))                     \
  X(DeviceGetNvLinkState, (Device, unsigned, int*))                              \
  X(DeviceGetNvLinkRemotePciInfo_v2, (Device, unsigned, Pci*))                   \
  X(DeviceGetNvLinkRemoteDeviceType, (Device, unsigned, int*))                   \
  X(DeviceGetUtilizationRates, (Device, Utilization*))                           \
  X(DeviceGetTemperature, (Device, int, unsigned*))                              \
  X(DeviceGetPowerUsage, (Device, unsigned*))                                    \
  X(DeviceGetTotalEccErrors, (Device, int, int, Wide*))                          \
  X(DeviceGetRemappedRows, (Device, unsigned*, unsigned*, unsigned*, unsigned*)) \
  X(DeviceGetComputeRunningProcesses_v2, (Device, unsigned*, Process*))          \
  X(DeviceGetGraphicsRunningProcesses_v2, (Device, unsigned*, Process*))         \
  X(DeviceGetHandleByPciBusId_v2, (const char*, Device*))                        \
  X(DeviceGetGpuInstanceId, (Device, unsigned*))                                 \
  X(DeviceGetNumaNodeId, (Device, unsigned*))                                    \
  X(DeviceGetComputeMode, (Device, int*))                                        \
  X(DeviceGetClockInfo, (Device, int, unsigned*))                                \
  X(DeviceGetCurrentClocksThrottleReasons, (Device, Wide*))                      \
  X(DeviceGetGpuFabricInfoV, (Device, Fabric*))                                  \
  X(DeviceGetFieldValues, (Device, int, Field*))                                 \
  X(DeviceGetEnforcedPowerLimit, (Device, unsigned*))                            \
  X(GpmSampleAlloc, (Counters*))                                                 \
  X(GpmSampleFree, (Counters))                                                   \
  X(GpmSampleGet, (Device, Counters))                                            \
  X(GpmMetricsGet, (Metrics*))                                                   \
  X(EventSetCreate, (EventSet*))                                                 \
  X(DeviceGetSupportedEventTypes, (Device, Wide*))                               \
  X(DeviceRegisterEvents, (Device, Wide, EventSet))                              \
  X(EventSetWait_v2, (EventSet, Event*, unsigned))

// Pointers to the library's functions. A function that an older driver lacks returns kNotSupported.
struct Api {
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define MUSTER_NVML_MEMBER(name, parameters) Code(*name) parameters = [] parameters { return kNotSupported; };
  MUSTER_NVML_FUNCTIONS(MUSTER_NVML_MEMBER)
#undef MUSTER_NVML_MEMBER
  const char* (*ErrorString)(Code) = [](Code) { return "an error"; };
};

}  // namespace muster::nvml
