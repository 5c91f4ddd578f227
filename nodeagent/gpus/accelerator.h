// What the GPU helper needs of each make of GPU. Any call can block on a faulty GPU, so only the helper
// process makes them.
#pragma once

#include <memory>
#include <optional>
#include <span>

#include "common/base/result.h"
#include "proto/gpu_helper.pb.h"

namespace muster::agent {

inline constexpr const char* kNvidia = "nvidia";
inline constexpr const char* kAmd = "amd";

class Accelerator {
 public:
  virtual ~Accelerator() = default;

  // The listing has no vendor if the host has nothing of this make. It never fails: what is wrong is in the
  // listing's warnings.
  virtual pb::GpuListing List() = 0;
  // Opens these GPUs and no others. Returns lines for the node's events, about what cannot be watched.
  virtual Result<std::vector<std::string>> Open(std::span<const pb::HostGpu> gpus) = 0;
  // One sample for each GPU that was opened. Fails if the GPUs must be listed again.
  virtual Result<std::vector<pb::GpuSample>> Read() = 0;
  // Whether AwaitEvent may be called.
  [[nodiscard]] virtual bool has_events() const { return false; }
  // Blocks for a few seconds at most. It is the only call that another thread may make.
  virtual std::optional<pb::GpuEvent> AwaitEvent() { return std::nullopt; }
};

// Through NVML.
std::unique_ptr<Accelerator> MakeNvidia();
// Through the files of the amdgpu driver.
std::unique_ptr<Accelerator> MakeAmd();

}  // namespace muster::agent
