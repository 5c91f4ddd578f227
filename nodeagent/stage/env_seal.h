// Tells whether a job has changed a cached Python environment, as with `pip install`. The seal is a file in
// the cache entry, with a hash of the names, sizes and times of the environment's files.
#pragma once

#include <string>

#include "common/base/result.h"

namespace muster::stage {

enum class Seal { kIntact, kBroken, kAbsent };

// `dir` is the environment's directory.
Seal CheckSeal(const std::string& dir);
Status WriteSeal(const std::string& dir);
void RemoveSeal(const std::string& dir);

}  // namespace muster::stage
