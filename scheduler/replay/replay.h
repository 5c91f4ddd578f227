// Plays a trace against the real core and policy, with nodes that start and stop a job in no time.
#pragma once

#include <functional>

#include "proto/cli.pb.h"
#include "scheduler/policy/rules.h"
#include "scheduler/replay/trace.h"

namespace muster::replay {

// The time limit for a job that has none in the trace: its run time, three times its run time, 1.5 times its
// run time rounded up to a usual limit, or no limit.
enum class Limits { kExact, kTriple, kRounded, kNone };

struct Setup {
  int64_t nodes = 0;
  int64_t gpus_per_node = 0;
  Limits limits = Limits::kRounded;
  policy::Rules rules = {};
  // Whether to fill in Replay.expected_starts, which is slow.
  bool checks_forecasts = false;
  // If set, this gets the reason for each refused job, and the job is left out. Otherwise a refusal is an
  // error.
  std::function<void(const std::string&)> on_refusal = {};
};

Result<pb::Replay> Replay(const Trace& trace, const Setup& setup);

}  // namespace muster::replay
