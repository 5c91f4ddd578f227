// Metrics, for people.
#pragma once

#include <string>

#include "proto/metrics.pb.h"

namespace muster::cli {

// To six digits, unless it is a whole number.
std::string ShortNumber(double number);
// A row for each. Those with points get a sketch of their course.
std::string MetricsText(const google::protobuf::RepeatedPtrField<pb::Metric>& metrics);
// A row for each point.
std::string PointsText(const pb::MetricList& list);
std::string PointsCsv(const pb::MetricList& list);

}  // namespace muster::cli
