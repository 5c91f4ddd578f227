// Copies a log, or a part of it, between the state directory and a backup.
#pragma once

#include <string>

#include "common/base/result.h"

namespace muster::scheduler {

// Writes the intact frames of `from` that begin between the two offsets to the same places in `to`. Returns
// where the last of them ends, or `begin` if there is none. Syncs nothing.
Result<uint64_t> CopyFrames(const std::string& from, const std::string& to, uint64_t begin, uint64_t end);

// Fills what is missing or damaged in the first `size` bytes of the log `to` from the log `from`. Returns
// whether `to` is whole then. Syncs nothing.
Result<bool> MendLog(const std::string& from, const std::string& to, uint64_t size);

}  // namespace muster::scheduler
