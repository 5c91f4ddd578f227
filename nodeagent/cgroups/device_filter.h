// Version 2 has no file for devices: a BPF program decides on each open.
#pragma once

#include <vector>

#include "common/os/files.h"

namespace muster::cgroups {

// /dev/nvidiaN is the character device of this major number and the minor number N.
inline constexpr int kNvidiaMajor = 195;

// A program that allows all but these GPUs.
Result<Fd> LoadDeviceFilter(const std::vector<uint32_t>& denied_gpus);
// It stays for as long as the cgroup does.
Status AttachDeviceFilter(const Fd& filter, const std::string& cgroup_dir);

}  // namespace muster::cgroups
