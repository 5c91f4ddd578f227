// Lists reservations, and formats their fields as Slurm's commands show them.
#pragma once

#include "apiclient/client.h"
#include "proto/upkeep_api.pb.h"

namespace muster::slurm {

// Their `nodes` have the names of Slurm's host lists.
Result<std::vector<pb::ReservationView>> ListReservations(client::Client& client);
// As a compressed list.
std::string ReservedHosts(const pb::ReservationView& view);
// "ACTIVE" or "INACTIVE".
std::string ReservationState(const pb::ReservationView& view);
// Some of "MAINT", "DAILY" and "WEEKLY".
std::vector<std::string> ReservationFlags(const pb::ReservationView& view);

}  // namespace muster::slurm
