// Parses Kubernetes resource quantities, such as 500m, 1.5Gi and 1e3.
#pragma once

#include <cstdint>
#include <string_view>

#include "common/base/result.h"

namespace muster::jobspec {

// Returns the quantity divided by `unit`, rounded up.
Result<uint64_t> ParseQuantity(std::string_view text, uint64_t unit);

}  // namespace muster::jobspec
