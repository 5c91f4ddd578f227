// Saves jobs from a store that a restore replaces, as far as that store can still be read.
#pragma once

#include "scheduler/store/store.h"

namespace muster::scheduler {

// Copies the jobs that were submitted or requeued after the backup, and the newest saved files of the jobs
// that the backup has as unfinished. A copied job that has not ended has no running attempt, until its nodes
// tell of one. Returns how many jobs it has copied. Fails only if `restored` does.
Result<size_t> SalvageResults(const store::Store& replaced, store::Store& restored);

}  // namespace muster::scheduler
