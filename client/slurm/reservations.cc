#include "client/slurm/reservations.h"

#include <map>

#include "client/requests/jobs.h"
#include "jobspec/model/hostlist.h"

namespace muster::slurm {

Result<std::vector<pb::ReservationView>> ListReservations(client::Client& client) {
  MUSTER_ASSIGN(const auto listing,
                client.Call<pb::ListReservationsResponse>("ListReservations", pb::ListReservationsRequest()));
  MUSTER_ASSIGN(const pb::ListNodesResponse nodes, client::ListAllNodes(client));
  std::map<std::string, std::string> hosts;
  for (const pb::Node& node : nodes.nodes()) hosts[node.name()] = node.host();
  std::vector<pb::ReservationView> views(listing.reservations().begin(), listing.reservations().end());
  for (pb::ReservationView& view : views) {
    for (std::string& name : *view.mutable_nodes()) name = hosts.try_emplace(name, name).first->second;
  }
  return views;
}

std::string ReservedHosts(const pb::ReservationView& view) {
  return CompressHostList(std::vector(view.nodes().begin(), view.nodes().end()));
}

std::string ReservationState(const pb::ReservationView& view) {
  return view.state() == "active" ? "ACTIVE" : "INACTIVE";
}

std::vector<std::string> ReservationFlags(const pb::ReservationView& view) {
  constexpr uint32_t kDay = 86400;
  std::vector<std::string> flags;
  if (view.maintenance()) flags.emplace_back("MAINT");
  if (view.repeat_s() == kDay) flags.emplace_back("DAILY");
  if (view.repeat_s() == 7 * kDay) flags.emplace_back("WEEKLY");
  return flags;
}

}  // namespace muster::slurm
