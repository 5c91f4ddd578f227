#include "scheduler/api/output_api.h"

#include "common/base/text.h"
#include "filetree/saves/job_dirs.h"
#include "filetree/trees/source.h"
#include "scheduler/views/file_views.h"

namespace muster::server {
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

// Those on a shared path. They come before a stored file of the same name.
Result<trees::Entries> SharedOutputsOf(const pb::JobRecord& job, bool is_out_of_reach) {
  const std::string dir = OutputDir(job.files_dir());
  if (job.files_dir().empty() || is_out_of_reach || !IsDirectory(dir)) return trees::Entries();
  return trees::Source(dir).List();
}

}  // namespace

Status ListOutputs(const OutputCall& call, const pb::ListOutputsRequest& request,
                   const Reply<pb::ListOutputsResponse>& reply) {
  MUSTER_ASSIGN(const pb::JobRecord job, FindOwnJob(call, request.job()));
  MUSTER_ASSIGN(blobs::ListingSource source, SourceOf(job, {}));
  const auto list = [job, unreachable = IsOutOfReach(call, job)](
                        const blobs::BlobStore&,
                        const Result<const blobs::Listing*>& found) -> Result<pb::ListOutputsResponse> {
    MUSTER_ASSIGN(const blobs::Listing* stored, found);
    MUSTER_ASSIGN(const trees::Entries shared, SharedOutputsOf(job, unreachable));
    pb::ListOutputsResponse response;
    response.set_unreachable(unreachable);
    for (const trees::Entries* entries : {&shared, &stored->entries}) {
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
  };
  call.services.blobs.RunOnListing(std::move(source), list, reply);
  return {};
}

Status ReadOutput(const OutputCall& call, const pb::ReadOutputRequest& request,
                  const Reply<pb::ReadOutputResponse>& reply) {
  MUSTER_ASSIGN(const pb::JobRecord job, FindOwnJob(call, request.job()));
  MUSTER_ASSIGN(blobs::ListingSource source, SourceOf(job, {}));
  const auto read = [job, request, unreachable = IsOutOfReach(call, job)](
                        const blobs::BlobStore& store,
                        const Result<const blobs::Listing*>& found) -> Result<pb::ReadOutputResponse> {
    MUSTER_ASSIGN(const blobs::Listing* stored, found);
    MUSTER_ASSIGN(const trees::Entries shared, SharedOutputsOf(job, unreachable));
    const bool is_shared = shared.contains(request.path());
    const trees::Entries& entries = is_shared ? shared : stored->entries;
    const auto file = entries.find(request.path());
    if (file == entries.end() && unreachable)
      return Error{ErrorCode::kDenied, "its outputs are in " + OutputDir(job.files_dir()),
                   "`muster pull` fetches them"};
    if (file == entries.end() || !IsServable(file->second)) {
      return Error{ErrorCode::kNotFound, "the job has no output " + Quoted(request.path()),
                   "ListOutputs has those that can be read"};
    }
    const uint64_t offset = request.part() * trees::kBlobBytes;
    const auto part = static_cast<int>(request.part());
    pb::ReadOutputResponse response;
    response.set_last(offset + trees::kBlobBytes >= file->second.size());
    if (offset >= file->second.size()) return response;
    MUSTER_ASSIGN(*response.mutable_data(),
                  is_shared ? trees::Source(OutputDir(job.files_dir())).Read(file->second, part)
                            : ReadStored(store, job.user(), file->second.blobs(part)));
    return response;
  };
  call.services.blobs.RunOnListing(std::move(source), read, reply);
  return {};
}

}  // namespace muster::server
