// Expands and compresses Slurm's host lists, such as "gpu[01-03,07],cpu1".
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/result.h"

namespace muster {

inline constexpr size_t kMaxHosts = 8192;

// The names in the order written, without repeats. An empty list is an error.
Result<std::vector<std::string>> ExpandHostList(std::string_view list);

// Like ExpandHostList, but keeps repeats and accepts an empty list.
Result<std::vector<std::string>> ExpandHostListAsIs(std::string_view list);
// The inverse of expanding; keeps the order. IP addresses are never put in brackets, since few programs could
// read that.
std::string CompressHostList(std::span<const std::string> names);

}  // namespace muster
