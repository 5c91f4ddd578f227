// A libnvidia-ml.so.1 for tests.
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

#include "nodeagent/gpus/nvml.h"
#include "tests/nvml/cards.h"

namespace {

using namespace muster::nvml;
using namespace stand_in;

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

template <typename T, typename Value>
Code Give(Device device, T* out, Value value) {
  if (Number(CardOf(device), "lost") != 0) return kGpuIsLost;
  if (unlink(PathOf(CardOf(device), "crash").c_str()) == 0) raise(SIGKILL);
  if (const Wide code = Number(CardOf(device), "code")) return static_cast<Code>(code);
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

std::vector<Process> ProcessesOn(unsigned card, const std::string& key) {
  std::vector<Process> processes;
  std::istringstream words(Text(PathOf(card, key)));
  for (std::string word; words >> word;) {
    const size_t colon = word.find(':');
    processes.push_back(
        {.pid = static_cast<unsigned>(std::stoul(word)),
         .used_memory = colon == std::string::npos ? 0 : std::stoull(word.substr(colon + 1)) << 20});
  }
  std::error_code none;
  for (const auto& entry :
       std::filesystem::directory_iterator(PathOf(card, key == "pids" ? "contexts" : "none"), none)) {
    const std::string pid = entry.path().filename();
    if (!Text("/proc/" + pid + "/cmdline").empty())
      processes.push_back(
          {.pid = static_cast<unsigned>(std::stoul(pid)), .used_memory = Number(entry.path()) << 20});
  }
  return processes;
}

Wide UsedBytes(unsigned card) {
  Wide bytes = Number(card, "used") << 20;
  for (const char* key : {"pids", "graphics"}) {
    for (const Process& process : ProcessesOn(card, key)) bytes += process.used_memory;
  }
  return bytes;
}

Code GiveProcesses(const std::vector<Process>& processes, unsigned* count, Process* out) {
  if (std::exchange(*count, processes.size()) < processes.size()) return kInsufficientSize;
  std::ranges::copy(processes, out);
  return kSuccess;
}

// Leaves the caller's process id in the card's folder, so that a test can tell who has the card open.
Code OpenCard(unsigned card, Device* out) {
  if (card >= CountCards()) return kNotFound;
  std::ofstream(PathOf(card, "opened_by"), std::ios::app) << getpid() << '\n';
  return Give(HandleOf(card, 0), out, HandleOf(card, 0));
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

Code nvmlDeviceGetHandleByIndex_v2(unsigned card, Device* out) { return OpenCard(card, out); }
Code nvmlDeviceGetHandleByPciBusId_v2(const char* address, Device* out) {
  return OpenCard(CardAt(address), out);
}

Code nvmlDeviceGetUUID(Device device, char* out, unsigned size) {
  return GiveText(out, size, UuidOf(CardOf(device), SlotOf(device)));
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
                     .used = UsedBytes(CardOf(device)) + (600 << 20)});
}

Code nvmlDeviceGetMemoryInfo_v2(Device device, Memory2* out) {
  return Give(device, &out->used, UsedBytes(CardOf(device)));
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
  return Give(device, active,
              IsLinked(CardOf(device), link) || link < Number(CardOf(device), "switch_links"));
}
Code nvmlDeviceGetNvLinkRemoteDeviceType(Device device, unsigned /*link*/, int* type) {
  return Give(device, type, Has(CardOf(device), "switch_links") ? kSwitchAtFarEnd : 0);
}
Code nvmlDeviceGetNvLinkRemotePciInfo_v2(Device device, unsigned link, Pci* out) {
  return Give(device, out, Pci{.bus = link});
}

Code nvmlDeviceGetUtilizationRates(Device device, Utilization* out) {
  const bool is_set = Has(CardOf(device), "busy");
  const auto percent = static_cast<unsigned>(is_set ? Number(CardOf(device), "busy") : 87);
  const unsigned memory = Number(CardOf(device), "spins") != 0 ? 0 : percent / 2;
  return SlotOf(device) == 0 ? Give(device, out, Utilization{.gpu = percent, .memory = memory})
                             : kNotSupported;
}

Code nvmlDeviceGetTemperature(Device device, int /*sensor*/, unsigned* out) { return Give(device, out, 61); }
Code nvmlDeviceGetPowerUsage(Device device, unsigned* out) {
  return Give(device, out, Number(CardOf(device), "spins") != 0 ? 90'000 : 312'000);
}
Code nvmlDeviceGetEnforcedPowerLimit(Device device, unsigned* out) { return Give(device, out, 400'000); }

// A copy of a card's counters is only the card's number.
Code nvmlGpmSampleAlloc(Counters* out) {
  *out = reinterpret_cast<Counters>(new unsigned);
  return kSuccess;
}
Code nvmlGpmSampleFree(Counters counters) {
  delete reinterpret_cast<unsigned*>(counters);
  return kSuccess;
}
Code nvmlGpmSampleGet(Device device, Counters counters) {
  return Give(device, reinterpret_cast<unsigned*>(counters), CardOf(device));
}
Code nvmlGpmMetricsGet(Metrics* query) {
  const unsigned card = *reinterpret_cast<unsigned*>(query->after);
  for (Metric& metric : query->metrics)
    metric.value = metric.id == kFp32Metric ? static_cast<double>(Number(card, "arithmetic")) : 0;
  return kSuccess;
}

Code nvmlDeviceGetTotalEccErrors(Device device, int kind, int /*counter*/, Wide* out) {
  return Give(device, out, kind == kUncorrectedErrors ? Number(CardOf(device), "ecc") : 0);
}

Code nvmlDeviceGetComputeRunningProcesses_v2(Device device, unsigned* count, Process* out) {
  return GiveProcesses(ProcessesOn(CardOf(device), "pids"), count, out);
}
Code nvmlDeviceGetGraphicsRunningProcesses_v2(Device device, unsigned* count, Process* out) {
  return GiveProcesses(ProcessesOn(CardOf(device), "graphics"), count, out);
}
// As in early 535 drivers, its records are too large.
Code nvmlDeviceGetComputeRunningProcesses_v3(Device /*device*/, unsigned* /*count*/, Process* /*out*/) {
  abort();
}

Code nvmlDeviceGetGpuInstanceId(Device device, unsigned* out) {
  return Give(device, out, SlotOf(device) - 1);
}
Code nvmlDeviceGetNumaNodeId(Device device, unsigned* out) {
  return Has(CardOf(device), "coherent") ? Give(device, out, 2) : kNotSupported;
}
Code nvmlDeviceGetComputeMode(Device device, int* out) {
  return Give(device, out, Has(CardOf(device), "exclusive") ? 3 : 0);
}
Code nvmlDeviceGetClockInfo(Device device, int /*clock*/, unsigned* out) {
  return Give(device, out, Has(CardOf(device), "clock") ? Number(CardOf(device), "clock") : 1980);
}
Code nvmlDeviceGetCurrentClocksThrottleReasons(Device device, Wide* out) {
  return Give(device, out, Number(CardOf(device), "throttle"));
}

Code nvmlDeviceGetRemappedRows(Device device, unsigned* /*corrected*/, unsigned* /*uncorrected*/,
                               unsigned* pending, unsigned* /*failed*/) {
  return Give(device, pending, Number(CardOf(device), "remap_pending"));
}

Code nvmlDeviceGetGpuFabricInfoV(Device device, Fabric* out) {
  const unsigned card = CardOf(device);
  return Give(device, out,
              Fabric{.cluster = {static_cast<unsigned char>(Has(card, "clique"))},
                     .status = static_cast<Code>(Number(card, "fabric_error")),
                     .clique = static_cast<unsigned>(Number(card, "clique")),
                     .state = static_cast<unsigned char>(Number(card, "fabric"))});
}

// Without the file `action`, the driver is too old to give advice.
Code nvmlDeviceGetFieldValues(Device device, int /*count*/, Field* field) {
  field->code = field->id == kRecoveryActionField && Has(CardOf(device), "action") ? kSuccess : kNotSupported;
  return Give(device, &field->value, Number(CardOf(device), "action"));
}

Code nvmlDeviceRegisterEvents(Device device, Wide /*types*/, EventSet /*set*/) {
  return static_cast<Code>(Number(CardOf(device), "register_error"));
}

Code nvmlEventSetCreate(EventSet* out) {
  *out = reinterpret_cast<EventSet>(handles.data());
  return kSuccess;
}

Code nvmlEventSetWait_v2(EventSet /*set*/, Event* out, unsigned timeout_ms) {
  for (unsigned waited = 0; waited < timeout_ms; waited += 20, usleep(20'000)) {
    for (unsigned card = 0; card < CountCards(); ++card) {
      *out = {.device = HandleOf(card, 0),
              .type = kXidEvent,
              .data = Number(card, "xid"),
              .gpu_instance = static_cast<unsigned>(Number(card, "xid_instance"))};
      if (out->data != 0 && unlink(PathOf(card, "xid").c_str()) == 0) return kSuccess;
    }
  }
  return kTimeout;
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming,readability-non-const-parameter)
