// A job's outputs one by one, for clients that cannot read trees.
#include "common/job_dirs.h"
#include "common/text.h"
#include "common/trees/source.h"
#include "scheduler/server/api.h"

namespace muster::server {
namespace {

constexpr int kMaxListedOutputs = 1000;

bool IsServable(const pb::FileEntry& entry) {
  return entry.kind() == pb::FileEntry::FILE && !entry.has_kept() && IsUtf8(entry.path());
}

// Only with the user's own rights may it open what a job has written.
bool IsOutOfReach(const Call& call, const pb::JobRecord& job) {
  return !job.files_dir().empty() && job.user() != call.services.access.owner().name;
}

Result<trees::Entries> OutputsOf(const blobs::BlobStore& store, const pb::JobRecord& job) {
  if (job.files_dir().empty()) return store.Read(job.user(), job.output_tree());
  const std::string dir = OutputDir(job.files_dir());
  return IsDirectory(dir) ? trees::Source(dir).List(trees::Source::Filter::kAll) : trees::Entries();
}

Result<std::string> ReadPart(const blobs::BlobStore& store, const pb::JobRecord& job,
                             const pb::FileEntry& file, int part) {
  if (!job.files_dir().empty()) return trees::Source(OutputDir(job.files_dir())).Read(file, part);
  MUSTER_ASSIGN(const pb::GetBlobsResponse found, store.Get(job.user(), {file.blobs(part)}));
  return trees::Decompress(found.blobs(0), file.blobs(part));
}

}  // namespace

Status ListOutputs(const Call& call, const pb::ListOutputsRequest& request,
                   const Reply<pb::ListOutputsResponse>& reply) {
  MUSTER_ASSIGN(const pb::JobRecord job, EnterJob(call, request.job()));
  call.services.blobs.Run(
      [job, unreachable =
                IsOutOfReach(call, job)](const blobs::BlobStore& store) -> Result<pb::ListOutputsResponse> {
        pb::ListOutputsResponse response;
        response.set_unreachable(unreachable);
        MUSTER_ASSIGN(const trees::Entries entries, unreachable ? trees::Entries() : OutputsOf(store, job));
        for (const auto& [path, entry] : entries) {
          if (IsServable(entry) && response.files_size() < kMaxListedOutputs) {
            pb::ListOutputsResponse::File& file = *response.add_files();
            file.set_path(path);
            file.set_size(entry.size());
          } else if (entry.kind() != pb::FileEntry::DIRECTORY) {
            response.set_more(response.more() + 1);
          }
        }
        return response;
      },
      reply);
  return {};
}

Status ReadOutput(const Call& call, const pb::ReadOutputRequest& request,
                  const Reply<pb::ReadOutputResponse>& reply) {
  MUSTER_ASSIGN(const pb::JobRecord job, EnterJob(call, request.job()));
  if (IsOutOfReach(call, job))
    return Error{ErrorCode::kDenied, "its outputs are in " + OutputDir(job.files_dir()),
                 "`muster pull` fetches them"};
  call.services.blobs.Run(
      [job, request](const blobs::BlobStore& store) -> Result<pb::ReadOutputResponse> {
        MUSTER_ASSIGN(const trees::Entries entries, OutputsOf(store, job));
        const auto file = entries.find(request.path());
        if (file == entries.end() || !IsServable(file->second)) {
          return Error{ErrorCode::kNotFound, "the job has no output " + Quoted(request.path()),
                       "ListOutputs has those that can be read"};
        }
        const uint64_t offset = request.part() * trees::kBlobBytes;
        pb::ReadOutputResponse response;
        response.set_last(offset + trees::kBlobBytes >= file->second.size());
        if (offset >= file->second.size()) return response;
        MUSTER_ASSIGN(*response.mutable_data(),
                      ReadPart(store, job, file->second, static_cast<int>(request.part())));
        return response;
      },
      reply);
  return {};
}

}  // namespace muster::server
