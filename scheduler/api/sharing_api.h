// The methods for queues, shares, reservations and the configuration.
#pragma once

#include "proto/sharing_api.pb.h"
#include "proto/upkeep_api.pb.h"
#include "scheduler/agents/agents.h"
#include "scheduler/api/call.h"
#include "scheduler/config/config.h"
#include "scheduler/data/blobs.h"

namespace muster::scheduler {

struct SharingServices {
  net::Executor& loop;
  Config& config;
  Engine& engine;
  Access& access;
  Agents& agents;
  Blobs& blobs;
  bool has_standbys;
};
using SharingCall = Call<SharingServices>;

Method<SharingServices, pb::ListQueuesRequest, pb::ListQueuesResponse> ListQueues;
Method<SharingServices, pb::ListSharesRequest, pb::ListSharesResponse> ListShares;
Method<SharingServices, pb::CreateReservationRequest, pb::ReservationView> CreateReservation;
Method<SharingServices, pb::ListReservationsRequest, pb::ListReservationsResponse> ListReservations;
Method<SharingServices, pb::RemoveReservationRequest, pb::ReservationView> RemoveReservation;
Method<SharingServices, pb::ReloadConfigRequest, pb::ReloadConfigResponse> ReloadConfig;

}  // namespace muster::scheduler
