#include "nodeagent/inventory/gpu_monitor.h"

#include <algorithm>

#include "common/base/text.h"
#include "common/base/timestamps.h"
#include "common/logging/logging.h"
#include "common/os/process.h"
#include "nodeagent/contract/descendants.h"

namespace muster::agent {
namespace {

constexpr Millis kLongestPoll = std::chrono::seconds(30);
constexpr int kMaxForeignProcesses = 16;

// Empty if this host shows no such process.
std::string OwnerOf(uint32_t pid) {
  const auto status = ReadFile(Format("/proc/{}/status", pid), 65536);
  const size_t line = status.ok() ? status->find("\nUid:\t") : std::string::npos;
  if (line == std::string::npos) return "";
  const auto uid = ParseDigits(Split(std::string_view(*status).substr(line), '\t').at(1));
  return uid ? Printable(LookUpAccount(static_cast<uid_t>(*uid)).name) : "";
}

}  // namespace

// Those for which NVIDIA's catalogue asks for a reset, a reboot or a look at the hardware. 109 is left out,
// as in their device plugin: a program can cause it, and would then take out one GPU after another.
std::optional<std::string> FatalXid(uint32_t xid) {
  if (xid == 48 || xid == 95 || xid == 140) return "an uncorrectable memory error";
  if (xid == 64) return "it could not remap a bad row of memory";
  if (xid == 79) return "it has fallen off the bus";
  if (xid == 74 || (xid >= 144 && xid <= 150)) return "an NVLink error";
  constexpr std::array<uint32_t, 10> kNeedReset = {46, 62, 110, 119, 120, 136, 143, 155, 156, 158};
  return std::ranges::count(kNeedReset, xid) != 0 ? std::optional("it needs a reset") : std::nullopt;
}

GpuMonitor::GpuMonitor(net::EventLoop& loop, Setup setup, std::function<Holders()> holders, net::Task on_news)
    : loop_(loop),
      setup_(std::move(setup)),
      holders_(std::move(holders)),
      on_news_(std::move(on_news)),
      timer_(loop) {
  if (setup_.gpus.empty()) return;
  worker_.emplace(loop_);
  if (!setup_.driver->has_events()) return;
  std::thread([this] {
    while (true) {
      if (const auto event = setup_.driver->AwaitEvent()) {
        loop_.Post([this, happened = *event] { OnEvent(happened); });
      }
    }
  }).detach();
}

void GpuMonitor::Refresh(net::Task done) {
  if (!worker_) return done();
  waiting_.push_back(std::move(done));
  if (!polling_since_) Poll();
}

std::string GpuMonitor::Trouble() const {
  return polling_since_ && net::MonotonicNow() - *polling_since_ > kLongestPoll
             ? "its GPU driver does not answer"
             : "";
}

void GpuMonitor::Poll() {
  if (!worker_) return;
  timer_.Cancel();
  polling_since_ = net::MonotonicNow();
  worker_->Post([this, holders = holders_(), served = waiting_.size()] {
    std::vector<Driver::Sample> samples;
    samples.reserve(setup_.gpus.size());
    for (const HostGpu& gpu : setup_.gpus) samples.push_back(Examine(gpu, holders));
    loop_.Post([this, served, samples = std::move(samples)] {
      OnSamples(samples);
      for (size_t i = 0; i < served; ++i) std::exchange(waiting_[i], {})();
      waiting_.erase(waiting_.begin(), waiting_.begin() + static_cast<ptrdiff_t>(served));
      polling_since_.reset();
      waiting_.empty() ? timer_.Start(setup_.interval, [this] { Poll(); }) : Poll();
    });
  });
}

Driver::Sample GpuMonitor::Examine(const HostGpu& gpu, const Holders& holders) const {
  Driver::Sample sample = setup_.driver->Read(gpu);
  pb::GpuReading& reading = sample.reading;
  const auto holder = holders.find(gpu.about.uuid());
  for (const uint32_t pid : sample.pids) {
    if (holder != holders.end() && supervisor::DescendsFrom(static_cast<pid_t>(pid), holder->second)) {
      continue;
    }
    const std::string owner = OwnerOf(pid);
    // It has just ended, or the agent does not see the host's process ids.
    if ((owner.empty() && holder != holders.end()) || reading.strangers_size() == kMaxForeignProcesses)
      continue;
    pb::GpuReading::ForeignProcess& foreign_process = *reading.add_strangers();
    foreign_process.set_pid(pid);
    foreign_process.set_user(owner);
  }
  if (!reading.strangers().empty()) {
    const pb::GpuReading::ForeignProcess& first = reading.strangers(0);
    reading.set_busy(Format("in use by process {} of {}{}", first.pid(),
                            first.user().empty() ? "an unknown user" : first.user(),
                            reading.strangers_size() > 1 ? ", and others" : ""));
  } else if (holder == holders.end() && reading.memory_used_mib() > setup_.idle_memory_mib) {
    reading.set_busy(FormatMebibytes(reading.memory_used_mib()) +
                     " of its memory is in use, with no process to show for it");
  }
  return sample;
}

void GpuMonitor::OnSamples(const std::vector<Driver::Sample>& samples) {
  bool has_news = false;
  for (const Driver::Sample& sample : samples) {
    const pb::GpuReading before = std::exchange(readings_[sample.reading.uuid()], sample.reading);
    pb::GpuReading& reading = readings_[sample.reading.uuid()];
    if (before.has_last_xid()) reading.set_last_xid(before.last_xid());
    if (before.has_fault()) *reading.mutable_fault() = before.fault();
    has_news |= before.busy().empty() != reading.busy().empty();
    has_news |= before.defect().message() != sample.defect;
    if (sample.defect.empty()) continue;
    // The same after a restart of the agent, which must not undo an administrator's `node resume`.
    reading.mutable_defect()->set_id(setup_.boot_id + " " + sample.defect);
    reading.mutable_defect()->set_message(sample.defect);
  }
  if (has_news) on_news_();
}

void GpuMonitor::OnEvent(const Driver::Event& event) {
  std::optional<std::string> fault = event.xid ? FatalXid(*event.xid) : "an uncorrectable memory error";
  if (fault && event.xid) fault = Format("{} (Xid {})", *fault, *event.xid);
  for (const HostGpu& gpu : setup_.gpus) {
    if (gpu.card != event.card) continue;
    pb::GpuReading& reading = readings_[gpu.about.uuid()];
    reading.set_uuid(gpu.about.uuid());
    if (event.xid) reading.set_last_xid(*event.xid);
    if (!fault) continue;
    log::Warn("{}: {}", gpu.about.uuid(), *fault);
    reading.mutable_fault()->set_id(std::to_string(WallMicros()));
    reading.mutable_fault()->set_message(*fault);
  }
  if (fault) on_news_();
}

}  // namespace muster::agent
