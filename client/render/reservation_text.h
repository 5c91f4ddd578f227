// Reservations as text.
#pragma once

#include <string>

#include "proto/upkeep_api.pb.h"

namespace muster::cli {

// Says in one line what is reserved, for whom and when.
std::string ReservationSentence(const pb::ReservationView& reservation);
// The table of `muster reserve list`.
std::string ReservationsText(const pb::ListReservationsResponse& listing);

}  // namespace muster::cli
