// The methods with which nodes and their stagers move blobs between each other.
#pragma once

#include "scheduler/api/call.h"
#include "scheduler/peers/copies.h"
#include "scheduler/peers/shared_builds.h"

namespace muster::scheduler {

struct PeerServices {
  Engine& engine;
  Blobs& blobs;
  BlobNodes& nodes;
  Copies& copies;
  Prefetcher& prefetcher;
  SharedBuilds& builds;
};
using PeerCall = Call<PeerServices>;

Method<PeerServices, pb::GetTicketRequest, pb::Ticket> GetTicket;
Method<PeerServices, pb::KeepCopiesRequest, pb::KeepCopiesResponse> KeepCopies;
Method<PeerServices, pb::ShareBuildRequest, pb::SharedBuild> ShareBuild;
Method<PeerServices, pb::LocateBlobsRequest, pb::LocateBlobsResponse> LocateBlobs;
Method<PeerServices, pb::DrainBlobsRequest, pb::DrainBlobsResponse> DrainBlobs;

}  // namespace muster::scheduler
