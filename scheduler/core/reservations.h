// Making and removing reservations, and clearing their nodes in time. scheduler/policy/calendar.h keeps new
// jobs out of their way.
#pragma once

#include <vector>

#include "common/base/result.h"
#include "scheduler/core/state.h"

namespace muster::core {

Status Handle(State& state, Reserve input);
Status Handle(State& state, const Unreserve& input);

// Checks that the reservation which the job names exists, is open to `user`, and is large enough.
Status CheckReservation(const State& state, const std::string& user, const pb::JobSpec& spec);
// When the running job's time limit is over, with `spec` in place of its own. On the wall clock.
Millis EndOf(const State& state, const pb::JobRecord& job, const pb::JobSpec& spec);
// The running jobs that will be stopped for `window`, unless they end sooner than they might.
std::vector<const pb::JobRecord*> JobsInTheWay(const State& state, const policy::Window& window);

// Called when State::reservation_check is due. Stops the jobs that are about to run into a reservation, and
// removes the reservations that are over.
void CheckReservations(State& state);

}  // namespace muster::core
