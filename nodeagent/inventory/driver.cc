#include "nodeagent/inventory/driver.h"

#include <dlfcn.h>

#include <algorithm>
#include <map>
#include <thread>

#include "common/base/format.h"
#include "common/base/text.h"

namespace muster::agent {
namespace {

using nvml::kSuccess;

template <typename Function>
void Bind(void* library, const char* name, Function& function) {
  if (void* symbol = dlsym(library, name)) function = reinterpret_cast<Function>(symbol);
}

template <typename Get>
std::string TextFrom(Get get) {
  std::array<char, nvml::kTextBytes + 1> text{};
  return get(text.data(), nvml::kTextBytes) == kSuccess ? Printable(text.data()) : "";
}

std::string AddressOf(const nvml::Pci& pci) { return Format("{}:{}:{}", pci.domain, pci.bus, pci.device); }

// How many NVLinks lead from a card to each address, or to "switch".
std::map<std::string, uint32_t> LinksOf(const nvml::Api& api, nvml::Device card) {
  std::map<std::string, uint32_t> links;
  for (unsigned link = 0; link < nvml::kMaxLinks; ++link) {
    int active = 0;
    int far_end = 0;
    nvml::Pci pci{};
    if (api.DeviceGetNvLinkState(card, link, &active) != kSuccess || active == 0) continue;
    if (api.DeviceGetNvLinkRemoteDeviceType(card, link, &far_end) == kSuccess &&
        far_end == nvml::kSwitchAtFarEnd) {
      ++links["switch"];
    } else if (api.DeviceGetNvLinkRemotePciInfo_v2(card, link, &pci) == kSuccess) {
      ++links[AddressOf(pci)];
    }
  }
  return links;
}

std::vector<uint32_t> CpusNear(const nvml::Api& api, nvml::Device card) {
  constexpr uint32_t kBits = 8 * sizeof(unsigned long);
  std::array<unsigned long, 64> mask{};
  std::vector<uint32_t> cpus;
  if (api.DeviceGetCpuAffinity(card, mask.size(), mask.data()) != kSuccess) return cpus;
  for (uint32_t cpu = 0; cpu < mask.size() * kBits; ++cpu) {
    if ((mask[cpu / kBits] >> cpu % kBits & 1) != 0) cpus.push_back(cpu);
  }
  return cpus;
}

}  // namespace

std::shared_ptr<Driver> Driver::Load() {
  auto driver = std::make_shared<Driver>();
  void* library = dlopen("libnvidia-ml.so.1", RTLD_NOW);
  if (library == nullptr) return driver;
  nvml::Api& api = driver->api_;
#define MUSTER_NVML_BIND(name, parameters) Bind(library, "nvml" #name, api.name);
  MUSTER_NVML_FUNCTIONS(MUSTER_NVML_BIND)
#undef MUSTER_NVML_BIND
  Bind(library, "nvmlErrorString", api.ErrorString);
  driver->ListCards();
  driver->MeasureDistances();
  return driver;
}

void Driver::ListCards() {
  unsigned count = 0;
  nvml::Code code = api_.Init_v2();
  if (code == kSuccess) code = api_.DeviceGetCount_v2(&count);
  if (code != kSuccess) {
    warnings_.push_back(Format("no GPUs, as NVML says: {}; mend the driver and restart the agent",
                               Printable(api_.ErrorString(code))));
    return;
  }
  version_ = TextFrom(api_.SystemGetDriverVersion);
  if (count > 0 && api_.EventSetCreate(&events_) != kSuccess) events_ = nullptr;
  for (unsigned index = 0; index < count; ++index) {
    nvml::Device card = nullptr;
    code = api_.DeviceGetHandleByIndex_v2(index, &card);
    if (code == kSuccess) AddCard(index, card);
    if (code != kSuccess) {
      warnings_.push_back(
          Format("the driver's GPU {} is left out: {}", index, Printable(api_.ErrorString(code))));
    }
  }
}

void Driver::AddCard(unsigned index, nvml::Device card) {
  HostGpu gpu{
      .cdi_name = std::to_string(index), .near_cpus = CpusNear(api_, card), .handle = card, .card = card};
  if (unsigned minor = 0; api_.DeviceGetMinorNumber(card, &minor) == kSuccess) gpu.minor = minor;
  nvml::Wide supported = ~nvml::Wide{0};
  api_.DeviceGetSupportedEventTypes(card, &supported);
  if (has_events()) {
    api_.DeviceRegisterEvents(card, supported & (nvml::kXidEvent | nvml::kDoubleBitEvent), events_);
  }
  unsigned mode = 0;
  unsigned pending = 0;
  if (api_.DeviceGetMigMode(card, &mode, &pending) != kSuccess || mode != nvml::kMigEnabled) return Add(gpu);
  unsigned most = 0;
  api_.DeviceGetMaxMigDeviceCount(card, &most);
  gpu.about.set_slice(true);
  for (unsigned slice = 0; slice < most; ++slice) {
    gpu.cdi_name = Format("{}:{}", index, slice);
    if (api_.DeviceGetMigDeviceHandleByIndex(card, slice, &gpu.handle) == kSuccess) Add(gpu);
  }
  if (gpus_.empty() || gpus_.back().card != card) {
    warnings_.push_back(Format("the driver's GPU {} is in MIG mode, and has no MIG devices", index));
  }
}

void Driver::Add(HostGpu gpu) {
  gpu.about.set_index(gpus_.size());
  gpu.about.set_uuid(
      TextFrom([&](char* text, unsigned size) { return api_.DeviceGetUUID(gpu.handle, text, size); }));
  gpu.about.set_model(
      TextFrom([&](char* text, unsigned size) { return api_.DeviceGetName(gpu.handle, text, size); }));
  if (nvml::Memory memory{}; api_.DeviceGetMemoryInfo(gpu.handle, &memory) == kSuccess) {
    gpu.about.set_memory_mib(memory.total >> 20);
  }
  if (gpu.about.uuid().empty()) {
    return warnings_.push_back(Format("the driver's GPU {} is left out: it has no UUID", gpu.cdi_name));
  }
  gpus_.push_back(std::move(gpu));
}

void Driver::MeasureDistances() {
  std::map<nvml::Device, std::map<std::string, uint32_t>> links;
  std::map<nvml::Device, std::string> addresses;
  for (const HostGpu& gpu : gpus_) {
    if (links.contains(gpu.card)) continue;
    links[gpu.card] = LinksOf(api_, gpu.card);
    if (nvml::Pci pci{}; api_.DeviceGetPciInfo_v3(gpu.card, &pci) == kSuccess) {
      addresses[gpu.card] = AddressOf(pci);
    }
  }
  const auto distance = [&](nvml::Device from, nvml::Device to) -> uint32_t {
    if (from == to) return 0;
    const uint32_t lanes = links[from][addresses[to]] + std::min(links[from]["switch"], links[to]["switch"]);
    if (lanes > 0) return 1 + nvml::kMaxLinks - std::min(lanes, nvml::kMaxLinks);
    int level = nvml::kAcrossSockets;
    api_.DeviceGetTopologyCommonAncestor(from, to, &level);
    return 100 + level;
  };
  for (HostGpu& gpu : gpus_) {
    for (const HostGpu& other : gpus_) gpu.about.add_distances(distance(gpu.card, other.card));
  }
}

std::vector<uint32_t> Driver::ProcessesOn(nvml::Device device) const {
  std::vector<nvml::Process> processes(64);
  for (auto list : {api_.DeviceGetComputeRunningProcesses_v3, api_.DeviceGetComputeRunningProcesses_v2}) {
    unsigned count = processes.size();
    nvml::Code code = list(device, &count, processes.data());
    if (code == nvml::kInsufficientSize) {
      processes.resize(count *= 2);
      code = list(device, &count, processes.data());
    }
    if (code != kSuccess) continue;
    std::vector<uint32_t> pids(std::min<size_t>(count, processes.size()));
    for (size_t i = 0; i < pids.size(); ++i) pids[i] = processes[i].pid;
    return pids;
  }
  return {};
}

// Processes come before memory, so that one that ends in between does not look like memory without an owner.
Driver::Sample Driver::Read(const HostGpu& gpu) const {
  Sample sample{.pids = ProcessesOn(gpu.handle)};
  pb::GpuReading& reading = sample.reading;
  reading.set_uuid(gpu.about.uuid());
  const auto works = [&](nvml::Code code) {
    if (code == nvml::kGpuIsLost) sample.defect = "it has fallen off the bus";
    if (code == nvml::kResetRequired) sample.defect = "it needs a reset";
    return code == kSuccess;
  };
  if (nvml::Memory2 memory; works(api_.DeviceGetMemoryInfo_v2(gpu.handle, &memory))) {
    reading.set_memory_used_mib(memory.used >> 20);
  } else if (nvml::Memory older{}; works(api_.DeviceGetMemoryInfo(gpu.handle, &older))) {
    reading.set_memory_used_mib(older.used >> 20);
  }
  if (nvml::Utilization use{}; works(api_.DeviceGetUtilizationRates(gpu.handle, &use))) {
    reading.set_utilization_percent(use.gpu);
    reading.set_memory_busy_percent(use.memory);
  }
  if (unsigned degrees = 0; works(api_.DeviceGetTemperature(gpu.card, nvml::kDieSensor, &degrees))) {
    reading.set_temperature_c(degrees);
  }
  if (unsigned milliwatts = 0; works(api_.DeviceGetPowerUsage(gpu.card, &milliwatts))) {
    reading.set_power_w(milliwatts / 1000);
  }
  nvml::Wide errors = 0;
  if (works(
          api_.DeviceGetTotalEccErrors(gpu.card, nvml::kCorrectedErrors, nvml::kSinceDriverLoad, &errors))) {
    reading.set_corrected_errors(errors);
  }
  if (works(api_.DeviceGetTotalEccErrors(gpu.card, nvml::kUncorrectedErrors, nvml::kSinceDriverLoad,
                                         &errors))) {
    reading.set_uncorrected_errors(errors);
    if (errors > 0) sample.defect = Count(errors, "uncorrectable memory error");
  }
  unsigned rows = 0;
  unsigned pending = 0;
  unsigned failed = 0;
  if (works(api_.DeviceGetRemappedRows(gpu.card, &rows, &rows, &pending, &failed)) && failed != 0) {
    sample.defect = "it could not remap a bad row of memory";
  }
  return sample;
}

std::optional<Driver::Event> Driver::AwaitEvent() const {
  constexpr unsigned kWaitMillis = 5000;
  nvml::Event event{};
  const nvml::Code code = api_.EventSetWait_v2(events_, &event, kWaitMillis);
  // With a GPU lost, it fails at once, again and again.
  if (code != kSuccess) {
    std::this_thread::sleep_for(std::chrono::milliseconds(code == nvml::kTimeout ? 1 : 1000));
  }
  if (code != kSuccess) return std::nullopt;
  if (event.type == nvml::kXidEvent) return Event{event.device, static_cast<uint32_t>(event.data)};
  return event.type == nvml::kDoubleBitEvent ? std::optional(Event{event.device, std::nullopt})
                                             : std::nullopt;
}

}  // namespace muster::agent
