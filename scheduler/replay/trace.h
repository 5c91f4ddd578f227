// A record of the jobs that a cluster once had. docs/sharing.md has the format.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "common/base/result.h"

namespace muster::replay {

inline constexpr size_t kMaxTraceBytes = size_t{128} << 20;

struct TraceJob {
  size_t line = 0;
  int64_t submit_s = 0;
  int64_t duration_s = 0;
  int64_t gpus = 0;
  std::string user = "user";
  // Empty or 0 if the trace does not say.
  std::string project = {};
  std::string queue = {};
  int64_t time_limit_s = 0;
};

struct Trace {
  std::string name;
  // Sorted by submit time, which starts at 0. There is at least one job.
  std::vector<TraceJob> jobs;
};

Result<Trace> ReadTrace(std::string_view bytes, const std::string& name);

}  // namespace muster::replay
