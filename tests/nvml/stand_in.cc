// A libnvidia-ml.so.1 for tests. STAND_IN_GPUS names a directory with one folder for each card, "0", "1" and
// so on, whose files a test writes while the agent runs:
//   name, busy (percent), used (MiB), pids, ecc, lost, mig (how many devices), cpus (a mask), island (its
//   NVLink group), xid (an event; it is deleted when it is delivered)
// A file `error` beside them has the code that nvmlInit returns.
#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <sstream>
#include <string>

#include "nodeagent/inventory/nvml.h"

namespace {

using namespace muster::nvml;

constexpr unsigned kMaxCards = 64;
constexpr unsigned kMaxSlices = 7;
constexpr Code kNotFound = 6;
constexpr Wide kCardBytes = Wide{80} << 30;

// A handle points at one of these: a card's own comes first, and then those of its MIG devices.
std::array<char, size_t{kMaxCards} * (kMaxSlices + 1)> handles;

Device HandleOf(unsigned card, unsigned slot) {
  return reinterpret_cast<Device>(&handles.at(card * (kMaxSlices + 1) + slot));
}
unsigned CardOf(Device device) {
  return (reinterpret_cast<char*>(device) - handles.data()) / (kMaxSlices + 1);
}
unsigned SlotOf(Device device) {
  return (reinterpret_cast<char*>(device) - handles.data()) % (kMaxSlices + 1);
}

std::string Dir() {
  const char* dir = getenv("STAND_IN_GPUS");
  return dir != nullptr ? dir : "/nonexistent";
}

std::string PathOf(unsigned card, const std::string& key) {
  return Dir() + "/" + std::to_string(card) + "/" + key;
}

std::string Text(const std::string& path) {
  std::string line;
  std::getline(std::ifstream(path), line);
  return line;
}

Wide Number(unsigned card, const std::string& key) {
  return std::strtoull(Text(PathOf(card, key)).c_str(), nullptr, 0);
}

unsigned CountCards() {
  unsigned count = 0;
  while (count < kMaxCards && access(PathOf(count, "name").c_str(), F_OK) == 0) ++count;
  return count;
}

template <typename T, typename Value>
Code Give(Device device, T* out, Value value) {
  if (Number(CardOf(device), "lost") != 0) return kGpuIsLost;
  *out = static_cast<T>(value);
  return kSuccess;
}

Code GiveText(char* out, unsigned size, const std::string& text) {
  std::snprintf(out, size, "%s", text.c_str());
  return kSuccess;
}

// Link N leads to card N, if that is on the same island.
bool IsLinked(unsigned card, unsigned link) {
  return link != card && link < CountCards() && Number(card, "island") != 0 &&
         Number(card, "island") == Number(link, "island");
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming,readability-non-const-parameter)
extern "C" {

Code nvmlInit_v2() { return static_cast<Code>(std::strtol(Text(Dir() + "/error").c_str(), nullptr, 10)); }
const char* nvmlErrorString(Code code) { return code == 9 ? "Driver Not Loaded" : "Unknown Error"; }
Code nvmlSystemGetDriverVersion(char* out, unsigned size) { return GiveText(out, size, "999.1"); }

Code nvmlDeviceGetCount_v2(unsigned* count) {
  *count = CountCards();
  return kSuccess;
}

Code nvmlDeviceGetHandleByIndex_v2(unsigned card, Device* out) {
  return Give(HandleOf(card, 0), out, HandleOf(card, 0));
}

Code nvmlDeviceGetUUID(Device device, char* out, unsigned size) {
  const std::string card = Dir().substr(Dir().rfind('/') + 1) + "-" + std::to_string(CardOf(device));
  return GiveText(
      out, size,
      SlotOf(device) == 0 ? "GPU-" + card : "MIG-" + card + "-" + std::to_string(SlotOf(device) - 1));
}

Code nvmlDeviceGetName(Device device, char* out, unsigned size) {
  return GiveText(out, size,
                  Text(PathOf(CardOf(device), "name")) + (SlotOf(device) == 0 ? "" : " MIG 1g.10gb"));
}

// As on many real hosts, it is not the index.
Code nvmlDeviceGetMinorNumber(Device device, unsigned* out) {
  return Give(device, out, 100 + CardOf(device));
}
Code nvmlDeviceGetPciInfo_v3(Device device, Pci* out) {
  return Give(device, out, Pci{.bus = CardOf(device)});
}

Code nvmlDeviceGetMemoryInfo(Device device, Memory* out) {
  return Give(device, out,
              Memory{.total = kCardBytes / (SlotOf(device) == 0 ? 1 : 8),
                     .used = (Number(CardOf(device), "used") + 600) << 20});
}

Code nvmlDeviceGetMemoryInfo_v2(Device device, Memory2* out) {
  return Give(device, &out->used, Number(CardOf(device), "used") << 20);
}
Code nvmlDeviceGetMigMode(Device device, unsigned* mode, unsigned* /*pending*/) {
  return Give(device, mode, Number(CardOf(device), "mig") != 0);
}
Code nvmlDeviceGetMaxMigDeviceCount(Device device, unsigned* out) { return Give(device, out, kMaxSlices); }

Code nvmlDeviceGetMigDeviceHandleByIndex(Device device, unsigned index, Device* out) {
  return index < Number(CardOf(device), "mig") ? Give(device, out, HandleOf(CardOf(device), index + 1))
                                               : kNotFound;
}

Code nvmlDeviceGetCpuAffinity(Device device, unsigned /*size*/, unsigned long* mask) {
  return Give(device, mask, Number(CardOf(device), "cpus"));
}
Code nvmlDeviceGetTopologyCommonAncestor(Device device, Device /*other*/, int* level) {
  return Give(device, level, 30);
}
Code nvmlDeviceGetNvLinkState(Device device, unsigned link, int* active) {
  return Give(device, active, IsLinked(CardOf(device), link));
}
Code nvmlDeviceGetNvLinkRemotePciInfo_v2(Device device, unsigned link, Pci* out) {
  return Give(device, out, Pci{.bus = link});
}

Code nvmlDeviceGetUtilizationRates(Device device, Utilization* out) {
  const bool is_set = access(PathOf(CardOf(device), "busy").c_str(), F_OK) == 0;
  const auto percent = static_cast<unsigned>(is_set ? Number(CardOf(device), "busy") : 87);
  const unsigned memory = Number(CardOf(device), "spins") != 0 ? 0 : percent / 2;
  return SlotOf(device) == 0 ? Give(device, out, Utilization{.gpu = percent, .memory = memory})
                             : kNotSupported;
}

Code nvmlDeviceGetTemperature(Device device, int /*sensor*/, unsigned* out) { return Give(device, out, 61); }
Code nvmlDeviceGetPowerUsage(Device device, unsigned* out) { return Give(device, out, 312'000); }

Code nvmlDeviceGetTotalEccErrors(Device device, int kind, int /*counter*/, Wide* out) {
  return Give(device, out, kind == kUncorrectedErrors ? Number(CardOf(device), "ecc") : 0);
}

Code nvmlDeviceGetComputeRunningProcesses_v3(Device device, unsigned* count, Process* out) {
  std::istringstream pids(Text(PathOf(CardOf(device), "pids")));
  const unsigned room = *count;
  *count = 0;
  for (unsigned pid = 0; pids >> pid; ++*count) {
    if (*count < room) out[*count] = {.pid = pid};
  }
  return *count > room ? kInsufficientSize : kSuccess;
}

Code nvmlEventSetCreate(EventSet* out) {
  *out = reinterpret_cast<EventSet>(handles.data());
  return kSuccess;
}

Code nvmlEventSetWait_v2(EventSet /*set*/, Event* out, unsigned timeout_ms) {
  for (unsigned waited = 0; waited < timeout_ms; waited += 20, usleep(20'000)) {
    for (unsigned card = 0; card < CountCards(); ++card) {
      *out = {.device = HandleOf(card, 0), .type = kXidEvent, .data = Number(card, "xid")};
      if (out->data != 0 && unlink(PathOf(card, "xid").c_str()) == 0) return kSuccess;
    }
  }
  return kTimeout;
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming,readability-non-const-parameter)
