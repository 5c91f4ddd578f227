// What the scheduler, the nodes and the command all know about the sources of a job's data.
#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>

namespace muster::saves {

// The length of DataSource.id.
inline constexpr size_t kDataIdDigits = 16;
// The message of a job that could not get its data has one of these.
inline constexpr const char* kFetchingData = "fetching its data";
inline constexpr std::string_view kBucketOutOfReach = "the bucket is out of reach";

struct JobSource {
  std::string job;
  // Empty, or with a slash at its start.
  std::string path;
};

// Splits job:JOB[/PATH]. Any other source gives nothing.
inline std::optional<JobSource> SplitJobSource(std::string_view source) {
  constexpr std::string_view kPrefix = "job:";
  if (!source.starts_with(kPrefix)) return std::nullopt;
  source.remove_prefix(kPrefix.size());
  const size_t slash = std::min(source.find('/'), source.size());
  return JobSource{std::string(source.substr(0, slash)), std::string(source.substr(slash))};
}

}  // namespace muster::saves
