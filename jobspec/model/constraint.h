// Slurm's --constraint, over nodes' labels: "a100|h100", "(rack=1|rack=2)&ib&!old". A comma is an &.
// A bare word matches a label's key or its value.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "common/base/result.h"

namespace muster::jobspec {

using Labels = std::map<std::string, std::string>;

// An empty constraint is met by all. An error is in the constraint, whatever the labels.
Result<bool> Meets(const Labels& labels, std::string_view constraint);

}  // namespace muster::jobspec
