#include "scheduler/api/file_api.h"

#include <ranges>

#include "filetree/saves/job_state.h"
#include "jobspec/model/limits.h"
#include "scheduler/data/chains.h"
#include "scheduler/views/file_views.h"

namespace muster::scheduler {

using blobs::BlobStore;

Status OfferTree(const FileCall& call, const pb::OfferTreeRequest& request,
                 const Reply<pb::OfferTreeResponse>& reply) {
  call.services.blobs.Run(
      [owner = call.caller.user, request](BlobStore& store) -> Result<pb::OfferTreeResponse> {
        if (!request.withdraw()) return store.Offer(owner, request.tree());
        store.Withdraw(owner, request.tree());
        return pb::OfferTreeResponse();
      },
      reply);
  return {};
}

Status PutBlobs(const FileCall& call, const pb::PutBlobsRequest& request,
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

Status GetBlobs(const FileCall& call, const pb::GetBlobsRequest& request,
                const Reply<pb::GetBlobsResponse>& reply) {
  MUSTER_ASSIGN(const pb::JobRecord job, FindOwnJob(call, request.job()));
  std::vector<std::string> names(request.names().begin(), request.names().end());
  call.services.blobs.Run(
      [owner = job.user(), names = std::move(names)](BlobStore& store) { return store.Get(owner, names); },
      reply);
  return {};
}

Status ReadKeptFile(const FileCall& call, const pb::ReadKeptFileRequest& request,
                    const Reply<pb::ReadKeptFileResponse>& reply) {
  MUSTER_ASSIGN(const pb::JobRecord job, FindOwnJob(call, request.job()));
  MUSTER_TRY(trees::CheckPath(request.kept().path()));
  if (request.kept().replica().size() > jobspec::kMaxNameBytes) return Invalid("that is not a replica");
  return call.services.unsent_files.Read(job.user(), request, call.caller.job != 0, reply);
}

Status ListFiles(const FileCall& call, const pb::ListFilesRequest& request,
                 const Reply<pb::ListFilesResponse>& reply) {
  constexpr int kPageEntries = 20'000;
  constexpr size_t kPageBytes = size_t{16} << 20;
  static constexpr int kMostNamed = 1000;
  MUSTER_ASSIGN(const pb::JobRecord job, FindOwnJob(call, request.job()));
  MUSTER_ASSIGN(blobs::ListingSource source, SourceOf(job, request));
  const auto page = [offset = request.offset()](
                        const BlobStore&,
                        const Result<const blobs::Listing*>& found) -> Result<pb::ListFilesResponse> {
    MUSTER_ASSIGN(const blobs::Listing* listing, found);
    pb::ListFilesResponse response;
    response.set_version(listing->version);
    size_t bytes = 0;
    for (const auto& [path, entry] :
         listing->entries | std::views::drop(std::min(offset, listing->entries.size()))) {
      response.set_more(response.entries_size() == kPageEntries || bytes > kPageBytes);
      if (response.more()) break;
      bytes += (*response.add_entries() = entry).ByteSizeLong();
    }
    for (const std::string& path : listing->unfinished | std::views::take(kMostNamed))
      response.add_unfinished(path);
    return response;
  };
  call.services.blobs.RunOnListing(std::move(source), page, reply);
  return {};
}

Status GetStartingFiles(const FileCall& call, const pb::GetStartingFilesRequest& request,
                        const Reply<pb::StartingFiles>& reply) {
  const Engine& engine = call.services.engine;
  const auto answer = [&engine, caller = call.caller, reply](const Status& taken) {
    const pb::JobRecord* job = FindAttempt(engine, caller.job, caller.attempt_uid);
    if (!taken.ok() || job == nullptr) return reply(taken.ok() ? NotNewestAttempt() : taken.error());
    pb::StartingFiles starting;
    *starting.mutable_files() = saves::StateOf(*job).saved().files();
    starting.set_resume_dir(job->resume_dir());
    *starting.mutable_notes() = job->files().notes();
    reply(std::move(starting));
  };
  if (request.only_saved()) {
    answer({});
    return {};
  }
  const auto take = [&store = engine.store()](blobs::TreeCache& trees, const pb::JobRecord& job,
                                              core::FilesMerged& merged) {
    return TakeAncestorsFiles(store, trees, job, merged);
  };
  call.services.merger.Add(call.caller.job, call.caller.attempt_uid, take, answer);
  return {};
}

Status JoinRound(const FileCall& call, const pb::JoinRoundRequest& request,
                 const Reply<pb::RoundStatus>& reply) {
  return call.services.rounds.Join(call.caller, request, reply);
}

Status SaveFiles(const FileCall& call, const pb::SaveFilesRequest& request,
                 const Reply<pb::RoundStatus>& reply) {
  return call.services.rounds.Save(call.caller, request, reply);
}

Status PublishFiles(const FileCall& call, const pb::PublishFilesRequest& request,
                    const Reply<pb::PublishFilesResponse>& reply) {
  pb::SaveFilesRequest save;
  save.set_position(request.position());
  save.set_kind(pb::SaveFilesRequest::NOW);
  save.set_is_whole(true);
  saves::SetTree(*save.mutable_changes(), request.checkpoint() ? pb::Area::CHECKPOINT : pb::Area::OUTPUT,
                 request.changes());
  return call.services.rounds.Save(call.caller, save, [reply](const Result<pb::RoundStatus>& saved) {
    saved.ok() ? reply(pb::PublishFilesResponse()) : reply(saved.error());
  });
}

}  // namespace muster::scheduler
