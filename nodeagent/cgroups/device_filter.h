// Denies a cgroup access to GPUs under cgroups version 2, which has no control file for devices: a BPF
// program decides on each open.
#pragma once

#include <vector>

#include "common/os/files.h"

namespace muster::cgroups {

// /dev/nvidiaN is the character device of this major number and the minor number N.
inline constexpr int kNvidiaMajor = 195;

// Loads a BPF program that allows every device except the GPUs with these minor numbers.
Result<Fd> LoadDeviceFilter(const std::vector<uint32_t>& denied_gpus);
// The filter stays attached for as long as the cgroup exists, even after `filter` is closed.
Status AttachDeviceFilter(const Fd& filter, const std::string& cgroup_dir);

}  // namespace muster::cgroups
