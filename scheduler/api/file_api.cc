#include "scheduler/api/file_api.h"

#include <ranges>

#include "filetree/saves/job_state.h"
#include "jobspec/model/limits.h"
#include "scheduler/data/chains.h"
#include "scheduler/data/data_sources.h"
#include "scheduler/views/file_views.h"

namespace muster::scheduler {

using blobs::BlobStore;

namespace {

// Decided once for each attempt, so that all its replicas start from the same files.
void FallBackIfLost(const BlobStore& store, const pb::JobRecord& job, const std::string& why,
                    pb::FileState& files) {
  if (!files.has_drained() ||
      std::exchange(*files.mutable_settled_attempt(), job.attempt().uid()) == job.attempt().uid() ||
      why.empty() || CanBeHad(store, job.user(), files.saved().files()))
    return;
  *files.mutable_aside() = files.saved().files();
  files.set_aside_attempt(job.attempt().number() - 1);
  files.mutable_saved()->Clear();
  *files.mutable_saved()->mutable_files() = files.drained();
  files.add_notes(
      "it gets the last save that reached the file store, since a part of its newest cannot be had: " + why);
}

}  // namespace

Status OfferTree(const FileCall& call, const pb::OfferTreeRequest& request,
                 const Reply<pb::OfferTreeResponse>& reply) {
  MUSTER_ASSIGN(const std::string owner, OwnerFor(call.services.engine, call.caller, request.project()));
  call.services.blobs.Run(
      Blobs::Lane::kLists, {call.caller.user, call.caller.job},
      [owner, request](BlobStore& store) -> Result<pb::OfferTreeResponse> {
        if (!request.withdraw()) return store.Offer(owner, request.tree());
        store.CollectorOf(owner).EndUpload(request.tree());
        return pb::OfferTreeResponse();
      },
      reply);
  return {};
}

Status PutBlobs(const FileCall& call, const pb::PutBlobsRequest& request,
                const Reply<pb::PutBlobsResponse>& reply) {
  std::vector<std::string> frames(request.blobs().begin(), request.blobs().end());
  MUSTER_ASSIGN(const std::string owner, OwnerFor(call.services.engine, call.caller, request.project()));
  call.services.blobs.Run(
      Blobs::Lane::kContent, {call.caller.user, call.caller.job},
      [owner, frames = std::move(frames)](BlobStore& store) -> Result<pb::PutBlobsResponse> {
        MUSTER_TRY(store.Put(owner, frames));
        return pb::PutBlobsResponse();
      },
      reply);
  return {};
}

Status GetBlobs(const FileCall& call, const pb::GetBlobsRequest& request,
                const Reply<pb::GetBlobsResponse>& reply) {
  MUSTER_ASSIGN(const pb::JobRecord job, FindOwnJob(call, request.job()));
  MUSTER_ASSIGN(const std::string owner,
                request.project().empty() ? job.user()
                                          : OwnerFor(call.services.engine, call.caller, request.project()));
  call.services.blobs.Get({call.caller.user, call.caller.job}, owner,
                          {request.names().begin(), request.names().end()}, reply);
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
  std::string why_lost;
  for (const auto& [id, set] : call.services.copies.sets()) {
    if (set.record.job() != call.caller.job || !call.services.copies.ConnectedHolders(id).empty()) continue;
    const Error error = call.services.copies.WhyOutOfReach(id);
    if (error.code == ErrorCode::kUnavailable) return error;
    call.services.blobs.store().SetCanBeHad(set.record, false);
    why_lost = error.message;
  }
  const auto take = [&store = engine.store(), why_lost](blobs::TreeCache& trees, const pb::JobRecord& job,
                                                        core::FilesMerged& merged) {
    const int notes = merged.files.notes_size();
    FallBackIfLost(trees.store(), job, why_lost, merged.files);
    if (merged.files.notes_size() > notes)
      merged.trouble =
          Format("attempt {} went back to an earlier save: a part of the newest could not be had, as {}",
                 job.attempt().number(), why_lost);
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
