// Denies a cgroup access to GPUs under cgroups version 2, which has no control file for devices: a BPF
// program decides on each open.
#pragma once

#include <vector>

#include "common/os/files.h"

namespace muster::cgroups {

// The major numbers of the character devices /dev/nvidiaN and /dev/dri/renderDN. N is the minor number.
inline constexpr uint32_t kNvidiaMajor = 195;
inline constexpr uint32_t kRenderMajor = 226;

struct DeviceNumber {
  uint32_t major;
  uint32_t minor;
};

// Loads a BPF program that allows every device except these character devices.
Result<Fd> LoadDeviceFilter(const std::vector<DeviceNumber>& denied);
// The filter stays attached for as long as the cgroup exists, even after `filter` is closed.
Status AttachDeviceFilter(const Fd& filter, const std::string& cgroup_dir);

}  // namespace muster::cgroups
