// Evaluates Slurm's --constraint against a node's labels: "a100|h100", "(rack=1|rack=2)&ib&!old". A comma
// means &. A bare word matches a label's key or its value. Case is ignored.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "common/base/result.h"

namespace muster::jobspec {

using Labels = std::map<std::string, std::string>;

// Whether `labels` satisfy `constraint`. An empty constraint is always met. An error means that the
// constraint is malformed, whatever the labels.
Result<bool> Meets(const Labels& labels, std::string_view constraint);

}  // namespace muster::jobspec
