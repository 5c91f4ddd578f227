// Kubernetes's numbers: 500m, 1.5Gi, 1e3.
#pragma once

#include <cstdint>
#include <string_view>

#include "common/base/result.h"

namespace muster::jobspec {

// In multiples of `unit`, rounded up.
Result<uint64_t> ParseQuantity(std::string_view text, uint64_t unit);

}  // namespace muster::jobspec
