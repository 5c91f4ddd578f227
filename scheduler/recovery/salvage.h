// Saves results from a store that a restore replaces, as far as that store can still be read.
#pragma once

#include "scheduler/store/store.h"

namespace muster::scheduler {

// Copies the jobs that were submitted after the backup and have ended, and the newest saved files of the jobs
// that the backup has as unfinished. Returns how many ended jobs it has copied. Fails only if `restored`
// does.
Result<size_t> SalvageResults(const store::Store& replaced, store::Store& restored);

}  // namespace muster::scheduler
