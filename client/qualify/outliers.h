// Finds the GPUs and links that have failed in `muster node test`, or are slower than their likes.
#pragma once

#include <map>
#include <string>

#include "proto/admin_output.pb.h"
#include "proto/api.pb.h"

namespace muster::qualify {

using NodesByName = std::map<std::string, pb::Node>;

// Sets each measurement's `usual_speed` and `ok`, and adds findings for those that are not. `nodes` must have
// every node that a measurement names.
void FindOutliers(const NodesByName& nodes, pb::NodeTest& test);

// "1.23 TFLOPS" or "45.6 GB/s".
std::string SpeedText(const pb::NodeTest::Measurement& measurement, double speed);

}  // namespace muster::qualify
