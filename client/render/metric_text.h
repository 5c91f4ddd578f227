// Formats a job's metrics for display.
#pragma once

#include <string>

#include "proto/metrics.pb.h"

namespace muster::cli {

// Rounds to six significant digits, but shows a whole number below 1e15 in full.
std::string ShortNumber(double number);
// A table with a row for each metric. A metric that has points also gets a sparkline.
std::string MetricsText(const google::protobuf::RepeatedPtrField<pb::Metric>& metrics);
// A table with a row for each point of each metric.
std::string PointsText(const pb::MetricList& list);
std::string PointsCsv(const pb::MetricList& list);

}  // namespace muster::cli
