#include "scheduler/api/output_api.h"

#include "common/base/text.h"
#include "filetree/saves/job_dirs.h"
#include "filetree/trees/destination.h"
#include "filetree/trees/source.h"
#include "scheduler/views/file_views.h"

namespace muster::scheduler {
namespace {

constexpr int kMaxListedOutputs = 1000;

bool IsServable(const pb::FileEntry& entry) {
  return entry.kind() == pb::FileEntry::FILE && !entry.has_kept() && IsUtf8(entry.path());
}

// Only with the user's own rights may it open what a job has written.
bool IsOutOfReach(const OutputCall& call, const pb::JobRecord& job) {
  return !job.files_dir().empty() && job.user() != call.services.access.owner().name;
}

Result<std::string> ReadStored(const blobs::BlobStore& store, const std::string& owner,
                               const std::string& blob) {
  MUSTER_ASSIGN(const pb::GetBlobsResponse found, store.Get(owner, {blob}));
  return trees::Decompress(found.blobs(0), blob);
}

// Calls `then` with the outputs on a shared path. They come before a stored file of the same name.
void WithSharedOutputs(const OutputCall& call, const pb::JobRecord& job,
                       const std::function<void(const Result<trees::Entries>&)>& then) {
  if (job.files_dir().empty() || IsOutOfReach(call, job)) return then(trees::Entries());
  const auto list = [dir = OutputDir(job.files_dir())] {
    return IsDirectory(dir) ? trees::Source(dir).List() : trees::Entries();
  };
  net::RunOn(call.services.files.shared_path_worker(), call.services.loop, list, then);
}

pb::ListOutputsResponse ToList(const trees::Entries& shared, const trees::Entries& stored, bool unreachable) {
  pb::ListOutputsResponse response;
  response.set_unreachable(unreachable);
  for (const trees::Entries* entries : {&shared, &stored}) {
    for (const auto& [path, entry] : *entries) {
      const bool is_hidden = entries != &shared && shared.contains(path);
      if (IsServable(entry) && !is_hidden && response.files_size() < kMaxListedOutputs) {
        pb::ListOutputsResponse::File& file = *response.add_files();
        file.set_path(path);
        file.set_size(entry.size());
      } else if (entry.kind() != pb::FileEntry::DIRECTORY) {
        response.set_more(response.more() + 1);
      }
    }
  }
  return response;
}

Result<pb::ReadOutputResponse> ReadPart(const trees::Entries& entries, const pb::ReadOutputRequest& request,
                                        const trees::Fetch& fetch) {
  const auto file = entries.find(request.path());
  if (file == entries.end() || !IsServable(file->second)) {
    return Error{ErrorCode::kNotFound, "the job has no output " + Quoted(request.path()),
                 "ListOutputs has those that can be read"};
  }
  const uint64_t offset = request.part() * trees::kBlobBytes;
  pb::ReadOutputResponse response;
  response.set_last(offset + trees::kBlobBytes >= file->second.size());
  if (offset >= file->second.size()) return response;
  MUSTER_ASSIGN(*response.mutable_data(), fetch(file->second, static_cast<int>(request.part())));
  return response;
}

}  // namespace

Status ListOutputs(const OutputCall& call, const pb::ListOutputsRequest& request,
                   const Reply<pb::ListOutputsResponse>& reply) {
  MUSTER_ASSIGN(const pb::JobRecord job, FindOwnJob(call, request.job()));
  MUSTER_ASSIGN(const blobs::ListingSource source, SourceOf(job, {}));
  WithSharedOutputs(call, job, [call, job, source, reply](const Result<trees::Entries>& shared) {
    const auto list = [shared, unreachable = IsOutOfReach(call, job)](
                          const blobs::BlobStore&,
                          const Result<const blobs::Listing*>& found) -> Result<pb::ListOutputsResponse> {
      MUSTER_TRY(shared);
      MUSTER_ASSIGN(const blobs::Listing* stored, found);
      return ToList(*shared, stored->entries, unreachable);
    };
    call.services.blobs.RunOnListing(source, list, reply);
  });
  return {};
}

Status ReadOutput(const OutputCall& call, const pb::ReadOutputRequest& request,
                  const Reply<pb::ReadOutputResponse>& reply) {
  MUSTER_ASSIGN(const pb::JobRecord job, FindOwnJob(call, request.job()));
  MUSTER_ASSIGN(const blobs::ListingSource source, SourceOf(job, {}));
  const auto read = [job, request, unreachable = IsOutOfReach(call, job)](
                        const blobs::BlobStore& store,
                        const Result<const blobs::Listing*>& found) -> Result<pb::ReadOutputResponse> {
    MUSTER_ASSIGN(const blobs::Listing* stored, found);
    if (unreachable && !stored->entries.contains(request.path())) {
      return Error{ErrorCode::kDenied, "its outputs are in " + OutputDir(job.files_dir()),
                   "`muster pull` fetches them"};
    }
    return ReadPart(stored->entries, request, [&](const pb::FileEntry& file, int part) {
      return ReadStored(store, job.user(), file.blobs(part));
    });
  };
  WithSharedOutputs(call, job, [=](const Result<trees::Entries>& shared) {
    if (!shared.ok()) return reply(shared.error());
    if (!shared->contains(request.path())) return call.services.blobs.RunOnListing(source, read, reply);
    const auto read_shared = [entries = *shared, request, dir = OutputDir(job.files_dir())] {
      return ReadPart(entries, request, [&](const pb::FileEntry& file, int part) {
        return trees::Source(dir).Read(file, part);
      });
    };
    net::RunOn(call.services.files.shared_path_worker(), call.services.loop, read_shared, reply);
  });
  return {};
}

}  // namespace muster::scheduler
