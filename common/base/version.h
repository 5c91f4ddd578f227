// The version of this build, and the order of versions.
#pragma once

#include <compare>
#include <string_view>

namespace muster {

extern const std::string_view kVersion;

// Compares the dot-separated parts as numbers: 0.10.0 is after 0.9.1.
std::strong_ordering CompareVersions(std::string_view a, std::string_view b);

}  // namespace muster
