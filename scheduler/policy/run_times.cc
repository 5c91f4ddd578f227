#include "scheduler/policy/run_times.h"

#include <algorithm>
#include <cmath>

#include "common/base/format.h"
#include "jobspec/model/gpus.h"

namespace muster::policy {
namespace {

// The weight of the newest run in the average.
constexpr double kNewestWeight = 0.3;
// Shorter runs are not told apart, so that jobs of a few seconds keep the order of their submission.
constexpr Millis kShortestGuess = std::chrono::minutes(1);

}  // namespace

RunTimes::Keys RunTimes::KeysOf(const std::string& user, const pb::JobSpec& spec) {
  std::string text = Format("{} {}", user, spec.time_limit_s());
  for (const pb::RoleSpec& role : spec.roles())
    text += Format(" {}x{}", role.replicas(), jobspec::Milligpus(role));
  const Key kind = std::hash<std::string>()(text);
  text += '\n';
  std::ranges::copy_if(spec.name(), std::back_inserter(text), [](char c) { return c < '0' || c > '9'; });
  return {kind, std::hash<std::string>()(text)};
}

void RunTimes::Learn(const Keys& keys, Millis run_time) {
  const double log_ms = std::log(static_cast<double>(std::max(run_time, kShortestGuess).count()));
  ++runs_;
  for (const Key key : {keys.named_kind, keys.kind}) {
    Kind& kind = by_key_.try_emplace(key, Kind{log_ms}).first->second;
    kind = {kind.log_ms + kNewestWeight * (log_ms - kind.log_ms), runs_};
  }
  // Each run has two kinds, so this leaves at most half.
  if (by_key_.size() > kMaxKinds)
    std::erase_if(by_key_, [&](const auto& entry) { return runs_ - entry.second.last_run >= kMaxKinds / 4; });
}

Millis RunTimes::Expect(const Keys& keys, Millis limit) const {
  auto found = by_key_.find(keys.named_kind);
  if (found == by_key_.end()) found = by_key_.find(keys.kind);
  if (found == by_key_.end()) return limit;
  return std::min(Millis(std::llround(std::exp(found->second.log_ms))), limit);
}

}  // namespace muster::policy
