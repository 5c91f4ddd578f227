// Reservations as the API shows them.
#pragma once

#include <vector>

#include "proto/upkeep_api.pb.h"
#include "scheduler/core/state.h"

namespace muster::scheduler {

// Those that have not ended, by the start of their next window.
std::vector<pb::ReservationView> ReservationViews(const core::State& state);

}  // namespace muster::scheduler
