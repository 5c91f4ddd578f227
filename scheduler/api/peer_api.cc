#include "scheduler/api/peer_api.h"

#include "filetree/saves/tickets.h"
#include "scheduler/data/data_sources.h"
#include "scheduler/data/save_merger.h"

namespace muster::scheduler {
namespace {

using Location = pb::LocateBlobsResponse::Location;

// A bucket's address for the blob, or the id of the set that has it; neither if the scheduler is to send it.
struct Whereabouts {
  std::string url;
  std::optional<uint64_t> set;
};

std::vector<Whereabouts> FindWhereabouts(const blobs::BlobStore& store, const std::string& owner,
                                         const std::vector<std::string>& names) {
  std::vector<Whereabouts> all;
  for (const std::string& name : names) {
    const std::optional<blobs::Stub> stub =
        store.AreHere(owner, {name}) ? std::nullopt : store.files().Find(owner, name).stub;
    if (!stub) break;
    const auto url =
        stub->is_on_nodes() ? std::string() : store.stores().SignedUrl("GET", owner, name, *stub);
    if (!stub->is_on_nodes() && (!url.ok() || url->empty())) break;
    all.push_back({*url, stub->is_on_nodes() ? std::optional(stub->tag) : std::nullopt});
  }
  return all;
}

Result<pb::Ticket> MakeTicket(const PeerCall& call, const pb::GetTicketRequest& request) {
  const BlobNodes& nodes = call.services.nodes;
  const pb::JobRecord* job = call.services.prefetcher.GangOf(call.caller.job, call.caller.attempt_uid);
  const auto is_replica = [&](uint32_t position) {
    return std::cmp_less(position, job->attempt().replicas_size());
  };
  if (job == nullptr || !is_replica(request.position()) || !is_replica(request.origin()) ||
      !std::ranges::all_of(request.readers(), is_replica))
    return NotNewestAttempt();
  if (request.names_size() > trees::kMaxBatchBlobs ||
      !std::ranges::all_of(request.names(), trees::IsBlobName))
    return Invalid("name at most 1,000 blobs, each by its SHA-256");
  const auto node_of = [&](uint32_t position) {
    return job->attempt().replicas(static_cast<int>(position)).node();
  };
  const std::string node = node_of(request.position());
  if (!nodes.IsConnected(node) || (request.has_origin() && !nodes.Serves(node_of(request.origin()))))
    return Error{ErrorCode::kNotFound, "a node's agent is not connected"};
  if (request.purpose() == pb::GetTicketRequest::SAVE)
    return call.services.copies.BeginUpload(*job, node, request);
  pb::Grant grant;
  *grant.mutable_names() = request.names();
  grant.set_writes(request.purpose() == pb::GetTicketRequest::OFFER);
  MUSTER_ASSIGN(*grant.mutable_owner(),
                OwnerFor(call.services.engine, call.caller, grant.writes() ? "" : request.project()));
  if (grant.writes()) return nodes.TicketToRead(std::move(grant), node, {});
  if (request.has_origin()) *grant.add_holders() = nodes.PeerOf(node_of(request.origin()));
  std::vector<std::string> readers;
  for (const uint32_t position : request.readers()) readers.push_back(node_of(position));
  for (int position = 0; request.readers().empty() && position < job->attempt().replicas_size(); ++position)
    readers.push_back(node_of(position));
  return nodes.TicketToRead(std::move(grant), node, readers);
}

}  // namespace

Status GetTicket(const PeerCall& call, const pb::GetTicketRequest& request, const Reply<pb::Ticket>& reply) {
  reply(MakeTicket(call, request));
  return {};
}

Status KeepCopies(const PeerCall& call, const pb::KeepCopiesRequest& request,
                  const Reply<pb::KeepCopiesResponse>& reply) {
  return call.services.copies.Keep(call.caller, request, [reply](const Status& kept) {
    kept.ok() ? reply(pb::KeepCopiesResponse()) : reply(kept.error());
  });
}

Status ShareBuild(const PeerCall& call, const pb::ShareBuildRequest& request,
                  const Reply<pb::SharedBuild>& reply) {
  return call.services.builds.Share(call.caller, request, reply);
}

Status LocateBlobs(const PeerCall& call, const pb::LocateBlobsRequest& request,
                   const Reply<pb::LocateBlobsResponse>& reply) {
  PeerServices& services = call.services;
  MUSTER_ASSIGN(const pb::Grant grant, services.nodes.Verify(request.ticket()));
  MUSTER_TRY(saves::CheckNames(grant, request.names()));
  const auto member = services.engine.store().Member(call.caller.user);
  if (!member.ok() || !saves::IsBearer(grant, member->key_sha256()) || grant.writes())
    return Error{ErrorCode::kDenied, "the ticket is not for this node"};
  const std::vector<std::string> names(request.names().begin(), request.names().end());
  // All that a user's nodes ask for takes turns with that user's other work.
  const Asker asker{grant.owner(), UINT64_MAX};
  const auto find = [owner = grant.owner(), names,
                     wants_frames = request.wants_frames()](const blobs::BlobStore& store) {
    return wants_frames ? std::vector<Whereabouts>() : FindWhereabouts(store, owner, names);
  };
  services.blobs.Run(
      Blobs::Lane::kContent, asker, find,
      [&services, asker, names, reply](const std::vector<Whereabouts>& found) {
        pb::LocateBlobsResponse response;
        for (const Whereabouts& each : found) {
          const std::vector<std::string> holders = services.copies.ConnectedHolders(each.set.value_or(0));
          if (each.set && holders.empty()) break;
          Location& location = *response.add_locations();
          location.set_url(each.url);
          for (const std::string& holder : holders) *location.add_holders() = services.nodes.PeerOf(holder);
        }
        if (!response.locations().empty()) return reply(std::move(response));
        services.blobs.Get(asker, asker.user, names, [reply](Result<pb::GetBlobsResponse> got) {
          if (!got.ok()) return reply(got.error());
          pb::LocateBlobsResponse with_frames;
          for (std::string& frame : *got->mutable_blobs())
            with_frames.add_locations()->set_frame(std::move(frame));
          reply(std::move(with_frames));
        });
      });
  return {};
}

Status DrainBlobs(const PeerCall& call, const pb::DrainBlobsRequest& request,
                  const Reply<pb::DrainBlobsResponse>& reply) {
  const auto is_kept_there = [&](const auto& each) {
    return each.second.record.owner() == request.owner() &&
           std::ranges::count(each.second.record.nodes(), call.caller.user) != 0;
  };
  if (std::ranges::none_of(call.services.copies.sets(), is_kept_there))
    return Error{ErrorCode::kDenied, "this node keeps no blobs of that user"};
  std::vector<std::string> frames(request.frames().begin(), request.frames().end());
  const auto take = [owner = request.owner(),
                     frames = std::move(frames)](blobs::BlobStore& store) -> Result<pb::DrainBlobsResponse> {
    MUSTER_TRY(store.TakeDrained(owner, frames));
    return pb::DrainBlobsResponse();
  };
  call.services.blobs.Run(Blobs::Lane::kContent, {request.owner(), UINT64_MAX}, take, reply);
  return {};
}

}  // namespace muster::scheduler
