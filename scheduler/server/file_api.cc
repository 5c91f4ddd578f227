#include "jobspec/model/limits.h"
#include "scheduler/server/api.h"

namespace muster::server {

using blobs::BlobStore;

Status OfferTree(const Call& call, const pb::OfferTreeRequest& request,
                 const Reply<pb::OfferTreeResponse>& reply) {
  call.services.blobs.Run([owner = call.caller.user,
                           tree = request.tree()](BlobStore& store) { return store.Offer(owner, tree); },
                          reply);
  return {};
}

Status PutBlobs(const Call& call, const pb::PutBlobsRequest& request,
                const Reply<pb::PutBlobsResponse>& reply) {
  std::vector<std::string> frames(request.blobs().begin(), request.blobs().end());
  call.services.blobs.Run(
      [owner = call.caller.user,
       frames = std::move(frames)](BlobStore& store) -> Result<pb::PutBlobsResponse> {
        MUSTER_TRY(store.Put(owner, frames));
        return pb::PutBlobsResponse();
      },
      reply);
  return {};
}

Status GetBlobs(const Call& call, const pb::GetBlobsRequest& request,
                const Reply<pb::GetBlobsResponse>& reply) {
  MUSTER_ASSIGN(const pb::JobRecord job, EnterJob(call, request.job()));
  std::vector<std::string> names(request.names().begin(), request.names().end());
  call.services.blobs.Run(
      [owner = job.user(), names = std::move(names)](BlobStore& store) { return store.Get(owner, names); },
      reply);
  return {};
}

Status ReadKeptFile(const Call& call, const pb::ReadKeptFileRequest& request,
                    const Reply<pb::ReadKeptFileResponse>& reply) {
  MUSTER_ASSIGN(const pb::JobRecord job, EnterJob(call, request.job()));
  MUSTER_TRY(trees::CheckPath(request.kept().path()));
  if (request.kept().replica().size() > jobspec::kMaxNameBytes) return Invalid("that is not a replica");
  return call.services.kept.Read(job.user(), request, call.caller.job != 0, reply);
}

Status PublishFiles(const Call& call, const pb::PublishFilesRequest& request,
                    const Reply<pb::PublishFilesResponse>& reply) {
  call.services.blobs.Publish(call.caller, request, [reply](const Status& status) {
    status.ok() ? reply(pb::PublishFilesResponse()) : reply(status.error());
  });
  return {};
}

}  // namespace muster::server
