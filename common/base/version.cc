#include "common/base/version.h"

#include "common/base/text.h"

namespace muster {

// Labelled, so that `strings` finds it in a program that will not run.
constexpr std::string_view kReleaseLabel = "muster release " MUSTER_VERSION;
constinit const std::string_view kVersion = kReleaseLabel.substr(kReleaseLabel.rfind(' ') + 1);

std::strong_ordering CompareVersions(std::string_view a, std::string_view b) {
  const auto numbers = [](std::string_view version) {
    std::vector<uint64_t> parts;
    for (const std::string_view part : Split(version, '.')) parts.push_back(ParseDigits(part).value_or(0));
    return parts;
  };
  return numbers(a) <=> numbers(b);
}

}  // namespace muster
