#include "nodeagent/gpus/xids.h"

#include <algorithm>
#include <array>

#include "common/base/format.h"

namespace muster::agent {
namespace {

constexpr const char* kMemoryError = "an uncorrectable memory error";
constexpr uint32_t kDoubleBitXid = 48;
constexpr uint32_t kContainedXid = 94;

// Those for which NVIDIA's catalogue always asks for a reset, a reboot or a look at the hardware. 144 to 150
// are left out, as most of their subcodes are harmless and NVML gives no subcode. So is 109, which a program
// can cause, and would then take out one GPU after another.
const char* FatalXid(uint32_t xid) {
  if (xid == kDoubleBitXid || xid == 95 || xid == 140) return kMemoryError;
  if (xid == 64) return "it could not remap a bad row of memory";
  if (xid == 79) return "it has fallen off the bus";
  if (xid == 74) return "an NVLink error";
  constexpr std::array<uint32_t, 13> kNeedReset = {46,  62,  110, 119, 120, 136, 143,
                                                   151, 155, 156, 158, 167, 169};
  return std::ranges::count(kNeedReset, xid) != 0 ? "it needs a reset" : nullptr;
}

}  // namespace

EventEffect EffectOf(const pb::GpuEvent& event, const pb::HostGpu& gpu, const GpuSettings& settings) {
  using Kind = EventEffect::Kind;
  if (event.kind() == pb::GpuEvent::UNAVAILABLE) return {Kind::kFault, "the driver has made it unavailable"};
  // A MIG card goes on for its other tenants. If it cannot, the driver also sends Xid 95.
  if (event.kind() == pb::GpuEvent::MEMORY_ERROR)
    return gpu.has_part() ? EventEffect() : EventEffect{Kind::kFault, kMemoryError};
  const uint32_t xid = event.xid();
  if (event.kind() != pb::GpuEvent::XID || settings.ignored_xids.contains(xid)) return {};
  const auto effect = [&](Kind kind, const char* what) {
    return EventEffect{kind, Format("{} (Xid {})", what, xid)};
  };
  const char* fatal = FatalXid(xid);
  if (settings.fatal_xids.contains(xid))
    return effect(Kind::kFault, fatal != nullptr ? fatal : "an error of the driver");
  if (xid == kContainedXid || (xid == kDoubleBitXid && gpu.has_part())) {
    const bool is_hit = !gpu.has_part() || std::ranges::count(event.uuids(), gpu.about().uuid()) != 0;
    return is_hit ? effect(Kind::kInterruption, kMemoryError) : EventEffect();
  }
  return fatal != nullptr ? effect(Kind::kFault, fatal) : EventEffect();
}

}  // namespace muster::agent
