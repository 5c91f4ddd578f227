// Reads NVIDIA's GPUs, and waits for their errors.

#include <algorithm>
#include <thread>

#include "common/base/format.h"
#include "common/base/text.h"
#include "nodeagent/gpus/accelerator.h"
#include "nodeagent/gpus/arithmetic_meter.h"
#include "nodeagent/gpus/nvidia_listing.h"
#include "nodeagent/gpus/nvml_library.h"

namespace muster::agent {
namespace {

using nvml::kSuccess;

// The gravest reason comes first. A busy GPU is often at its power limit.
const char* ThrottledBy(nvml::Wide reasons) {
  if ((reasons & (nvml::kSoftwareThermal | nvml::kHardwareThermal)) != 0) return "heat";
  if ((reasons & (nvml::kPowerBrake | nvml::kHardwareSlowdown)) != 0) return "its power supply";
  return (reasons & nvml::kPowerCap) != 0 ? "its power limit" : "";
}

class Nvidia final : public Accelerator {
 public:
  pb::GpuListing List() override { return ListNvidiaGpus(); }

  Result<std::vector<std::string>> Open(std::span<const pb::HostGpu> gpus) override {
    MUSTER_ASSIGN(api_, nvml::Load());
    library_file_ = nvml::InstalledFile(api_);
    std::vector<std::string> notices;
    const nvml::Code has_set = api_.EventSetCreate(&events_);
    if (has_set != kSuccess) events_ = nullptr;
    for (const pb::HostGpu& gpu : gpus) {
      const bool is_new_card = opened_.empty() || opened_.back().gpu.card() != gpu.card();
      Opened& opened = opened_.emplace_back(Opened{gpu});
      opened.failure = api_.DeviceGetHandleByPciBusId_v2(gpu.card().c_str(), &opened.card);
      opened.handle = opened.card;
      if (opened.failure == kSuccess && gpu.has_part()) {
        if (api_.DeviceGetMigDeviceHandleByIndex(opened.card, gpu.part(), &opened.handle) != kSuccess)
          return Error{ErrorCode::kFailed, "its MIG devices have changed"};
        api_.DeviceGetGpuInstanceId(opened.handle, &opened.instance);
      }
      if (opened.failure != kSuccess || !is_new_card) continue;
      if (const nvml::Code code = has_set == kSuccess ? Register(opened.card) : has_set;
          code != kSuccess && code != nvml::kNotSupported)
        notices.push_back(Format("the driver does not report the errors of the card at {} as they happen: {}",
                                 gpu.card(), nvml::ErrorText(api_, code)));
    }
    silences_.resize(opened_.size());
    meters_.resize(opened_.size());
    return notices;
  }

  Result<std::vector<pb::GpuSample>> Read() override {
    if (nvml::InstalledFile(api_) != library_file_)
      return Error{ErrorCode::kFailed, "the driver has been replaced"};
    std::vector<pb::GpuSample> samples(opened_.size());
    for (size_t at = 0; at < opened_.size(); ++at) {
      const nvml::Code code =
          opened_[at].failure != kSuccess ? opened_[at].failure : Measure(opened_[at], samples[at]);
      silences_[at] = code == kSuccess ? 0 : silences_[at] + 1;
      if (code == kSuccess) {
        CheckHealth(opened_[at], samples[at]);
        MeasureArithmetic(at, *samples[at].mutable_reading());
      } else if (code == nvml::kGpuIsLost || code == nvml::kResetRequired) {
        samples[at].set_defect(code == nvml::kGpuIsLost ? "it has fallen off the bus" : "it needs a reset");
      } else if (opened_[at].handle != opened_[at].card && code != kUnknownError) {
        return Error{ErrorCode::kFailed, "its MIG devices have changed"};
      } else {
        const std::string silence = "it does not answer: " + nvml::ErrorText(api_, code);
        silences_[at] < kMostSilences ? samples[at].set_unready(silence) : samples[at].set_defect(silence);
      }
    }
    return samples;
  }

  [[nodiscard]] bool has_events() const override { return events_ != nullptr; }

  std::optional<pb::GpuEvent> AwaitEvent() override {
    constexpr unsigned kWaitMillis = 5000;
    nvml::Event raw{};
    const nvml::Code code = api_.EventSetWait_v2(events_, &raw, kWaitMillis);
    if (code == nvml::kTimeout) return std::nullopt;
    pb::GpuEvent event;
    // With a GPU lost, the wait fails at once, again and again. A sample tells which GPU it is.
    if (code != kSuccess) {
      std::this_thread::sleep_for(std::chrono::seconds(1));
      return event;
    }
    if (raw.type == nvml::kXidEvent) {
      event.set_kind(pb::GpuEvent::XID);
      event.set_xid(static_cast<uint32_t>(raw.data));
    }
    if (raw.type == nvml::kDoubleBitEvent) event.set_kind(pb::GpuEvent::MEMORY_ERROR);
    if (raw.type == nvml::kUnavailableEvent) event.set_kind(pb::GpuEvent::UNAVAILABLE);
    for (const Opened& opened : opened_) {
      if (opened.card != raw.device) continue;
      event.set_card(opened.gpu.card());
      if (opened.gpu.has_part() && opened.instance == raw.gpu_instance)
        event.add_uuids(opened.gpu.about().uuid());
    }
    return event;
  }

 private:
  static constexpr nvml::Code kUnknownError = 999;
  // So many failed samples in a row are a defect.
  static constexpr int kMostSilences = 3;

  struct Opened {
    pb::HostGpu gpu;
    // Why the card could not be opened.
    nvml::Code failure = kSuccess;
    // `handle` and `card` differ only for a MIG device.
    nvml::Device card = nullptr;
    nvml::Device handle = nullptr;
    unsigned instance = 0;
  };

  nvml::Code Register(nvml::Device card) const {
    nvml::Wide supported = nvml::kXidEvent | nvml::kDoubleBitEvent;
    api_.DeviceGetSupportedEventTypes(card, &supported);
    constexpr nvml::Wide kWanted =
        nvml::kXidEvent | nvml::kDoubleBitEvent | nvml::kUnavailableEvent | nvml::kRecoveryActionEvent;
    return api_.DeviceRegisterEvents(card, supported & kWanted, events_);
  }

  // The third version of these calls is not used: early 535 drivers wrote larger records for it.
  void AddProcesses(nvml::Device device, bool graphics, pb::GpuSample& sample) const {
    const auto list =
        graphics ? api_.DeviceGetGraphicsRunningProcesses_v2 : api_.DeviceGetComputeRunningProcesses_v2;
    std::vector<nvml::Process> processes(64);
    unsigned count = processes.size();
    nvml::Code code = list(device, &count, processes.data());
    if (code == nvml::kInsufficientSize) {
      processes.resize(count *= 2);
      code = list(device, &count, processes.data());
    }
    for (size_t at = 0; code == kSuccess && at < std::min<size_t>(count, processes.size()); ++at) {
      if (graphics &&
          std::ranges::count(sample.processes(), processes[at].pid, &pb::GpuSample::Process::pid) != 0)
        continue;
      pb::GpuSample::Process& process = *sample.add_processes();
      process.set_pid(processes[at].pid);
      process.set_is_graphics(graphics);
      // All bits set means that the driver cannot tell.
      if (processes[at].used_memory != ~nvml::Wide{0})
        process.set_memory_mib(processes[at].used_memory >> 20);
    }
  }

  // Processes come before memory, so that one that ends in between does not look like memory without an
  // owner.
  nvml::Code Measure(const Opened& opened, pb::GpuSample& sample) const {
    for (const bool graphics : {false, true}) AddProcesses(opened.handle, graphics, sample);
    pb::GpuReading& reading = *sample.mutable_reading();
    nvml::Memory2 memory;
    nvml::Code code = api_.DeviceGetMemoryInfo_v2(opened.handle, &memory);
    if (nvml::Memory older{}; code != kSuccess) {
      code = api_.DeviceGetMemoryInfo(opened.handle, &older);
      memory.used = older.used;
    }
    if (code == kSuccess) reading.set_memory_used_mib(memory.used >> 20);
    if (code != kSuccess && code != nvml::kNotSupported && code != nvml::kNoPermission) return code;
    nvml::Utilization use{};
    code = api_.DeviceGetUtilizationRates(opened.handle, &use);
    if (code == nvml::kGpuIsLost || code == nvml::kResetRequired) return code;
    if (code == kSuccess) {
      reading.set_utilization_percent(use.gpu);
      reading.set_memory_busy_percent(use.memory);
    }
    unsigned value = 0;
    if (api_.DeviceGetTemperature(opened.card, nvml::kDieSensor, &value) == kSuccess)
      reading.set_temperature_c(value);
    if (api_.DeviceGetPowerUsage(opened.card, &value) == kSuccess) reading.set_power_w(value / 1000);
    if (api_.DeviceGetEnforcedPowerLimit(opened.card, &value) == kSuccess)
      reading.set_power_limit_w(value / 1000);
    if (api_.DeviceGetClockInfo(opened.card, nvml::kCoreClock, &value) == kSuccess)
      reading.set_clock_mhz(value);
    nvml::Wide wide = 0;
    if (api_.DeviceGetCurrentClocksThrottleReasons(opened.card, &wide) == kSuccess)
      reading.set_throttled_by(ThrottledBy(wide));
    if (api_.DeviceGetTotalEccErrors(opened.card, nvml::kCorrectedErrors, nvml::kSinceDriverLoad, &wide) ==
        kSuccess)
      reading.set_corrected_errors(wide);
    if (api_.DeviceGetTotalEccErrors(opened.card, nvml::kUncorrectedErrors, nvml::kSinceDriverLoad, &wide) ==
        kSuccess)
      reading.set_uncorrected_errors(wide);
    return kSuccess;
  }

  // It tells a kernel that waits from work that fits in the cache. Other cards' counters are left alone.
  void MeasureArithmetic(size_t at, pb::GpuReading& reading) {
    constexpr uint32_t kLittlePercent = 10;
    if (reading.utilization_percent() <= kLittlePercent || reading.memory_busy_percent() > kLittlePercent)
      return meters_[at].Forget();
    if (const auto percent = meters_[at].Read(api_, opened_[at].card))
      reading.set_arithmetic_percent(*percent);
  }

  void CheckHealth(const Opened& opened, pb::GpuSample& sample) const {
    nvml::Field action{.id = nvml::kRecoveryActionField};
    const bool advises =
        api_.DeviceGetFieldValues(opened.card, 1, &action) == kSuccess && action.code == kSuccess;
    // A card in MIG mode takes no part in the fabric.
    if (!opened.gpu.has_part()) CheckFabric(opened, sample);
    CheckMemory(opened, advises, sample);
    if (!advises) return;
    if (action.value == nvml::kActionDrainAndReset) sample.set_wear("the driver asks for a reset");
    if (action.value == nvml::kActionReset) sample.set_defect("the driver asks for a reset");
    if (action.value == nvml::kActionReboot) {
      sample.set_defect("the driver asks for a reboot");
      sample.set_needs_reboot(true);
    }
    if (action.value == nvml::kActionDrainPeers) {
      sample.set_unready("the driver asks that all traffic between GPUs stop");
      sample.set_must_stop_jobs(true);
    }
  }

  void CheckFabric(const Opened& opened, pb::GpuSample& sample) const {
    nvml::Fabric fabric;
    if (api_.DeviceGetGpuFabricInfoV(opened.card, &fabric) == kSuccess &&
        fabric.state != nvml::kFabricNotSupported) {
      if (fabric.state != nvml::kFabricCompleted)
        return sample.set_unready("it waits for NVIDIA's Fabric Manager");
      if (fabric.status != kSuccess)
        return sample.set_unready("it could not join the NVLink fabric: " +
                                  nvml::ErrorText(api_, fabric.status));
    }
    if (opened.gpu.links() == 0) return;
    uint32_t up = 0;
    for (const auto& [far_end, count] : nvml::LinksOf(api_, opened.card)) up += count;
    if (up < opened.gpu.links())
      sample.set_wear(Format("only {} of its {} NVLinks are up", up, opened.gpu.links()));
  }

  // A card that can remap rows confines an uncorrectable error to the program that met it. Where the driver
  // gives advice, that advice decides.
  void CheckMemory(const Opened& opened, bool driver_advises, pb::GpuSample& sample) const {
    unsigned rows = 0;
    unsigned pending = 0;
    unsigned failed = 0;
    const bool remaps = api_.DeviceGetRemappedRows(opened.card, &rows, &rows, &pending, &failed) == kSuccess;
    if (const uint64_t errors = sample.reading().uncorrected_errors();
        errors > 0 && !(remaps && driver_advises)) {
      const std::string text = Count(errors, "uncorrectable memory error");
      opened.gpu.has_part() ? sample.set_wear(text) : sample.set_defect(text);
    }
    if (remaps && pending != 0) sample.set_wear("it needs a reset to remap a bad row of memory");
    if (remaps && failed != 0) sample.set_defect("it could not remap a bad row of memory");
  }

  nvml::Api api_;
  std::string library_file_;
  nvml::EventSet events_ = nullptr;
  // Not changed after Open, since AwaitEvent reads it.
  std::vector<Opened> opened_;
  // For each of `opened_`: how many samples in a row have failed.
  std::vector<int> silences_;
  std::vector<nvml::ArithmeticMeter> meters_;
};

}  // namespace

std::unique_ptr<Accelerator> MakeNvidia() { return std::make_unique<Nvidia>(); }

}  // namespace muster::agent
