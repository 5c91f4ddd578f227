#include "nodeagent/gpus/arithmetic_meter.h"

#include <algorithm>
#include <span>
#include <utility>

namespace muster::nvml {

std::optional<double> ArithmeticMeter::Read(const Api& api, Device card) {
  const std::shared_ptr<OpaqueCounters> before = std::exchange(last_, nullptr);
  Counters counters = nullptr;
  if (api.GpmSampleAlloc(&counters) != kSuccess) return std::nullopt;
  last_.reset(counters, api.GpmSampleFree);
  if (api.GpmSampleGet(card, counters) != kSuccess) Forget();
  if (!before || !last_) return std::nullopt;
  Metrics query{.before = before.get(), .after = counters};
  for (const unsigned unit : {kTensorMetric, kFp64Metric, kFp32Metric, kFp16Metric})
    query.metrics.at(query.count++).id = unit;
  if (api.GpmMetricsGet(&query) != kSuccess) return std::nullopt;
  double busiest = 0;
  for (const Metric& metric : std::span(query.metrics).first(query.count)) {
    if (metric.code != kSuccess) return std::nullopt;
    busiest = std::max(busiest, metric.value);
  }
  return busiest;
}

}  // namespace muster::nvml
