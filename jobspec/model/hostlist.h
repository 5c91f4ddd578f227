#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/result.h"

namespace muster {

inline constexpr size_t kMaxHosts = 8192;

// Slurm's form: "gpu[01-03,07],cpu1". The names are in order, and each comes once.
Result<std::vector<std::string>> ExpandHostList(std::string_view list);

// The same with any repeats. It may be empty.
Result<std::vector<std::string>> ExpandHostListAsIs(std::string_view list);
// The inverse. Addresses stay whole, as few programs could read them otherwise.
std::string CompressHostList(std::span<const std::string> names);

}  // namespace muster
