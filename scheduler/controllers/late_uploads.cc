#include "scheduler/controllers/late_uploads.h"

#include "common/logging/logging.h"
#include "filetree/saves/areas.h"
#include "filetree/saves/job_state.h"
#include "scheduler/blobs/save_builder.h"

namespace muster::scheduler {

LateUploads::LateUploads(net::Executor& loop, Engine& engine, Blobs& blobs, UnsentFiles& unsent,
                         const Config& config)
    : engine_(engine), blobs_(blobs), unsent_(unsent), interval_(config.retention.interval), timer_(loop) {
  LookLater();
}

void LateUploads::LookLater() {
  timer_.Start(interval_, [this] {
    std::ranges::copy(unsent_.Jobs(), std::back_inserter(jobs_));
    BeginNext();
  });
}

// Fails with kTooLarge if there is no room, or no file that the store could take.
Status LateUploads::Prepare(blobs::BlobStore& store, Upload& upload) {
  pb::FileSet& files = *upload.files.mutable_saved()->mutable_files();
  saves::PerArea<trees::Entries> areas;
  uint64_t bytes = 0;
  for (const saves::Area area : saves::kAreas) {
    MUSTER_ASSIGN(areas[area], store.Read(upload.owner, saves::TreeOf(files, area)));
    for (auto& [path, entry] : areas[area]) {
      if (!entry.has_kept() || entry.blobs().empty()) continue;
      for (int index = 0; index < entry.blobs_size(); ++index) {
        if (store.Has(upload.owner, entry.blobs(index))) continue;
        pb::ReadKeptFileRequest& piece = upload.pieces[entry.blobs(index)];
        *piece.mutable_kept() = entry.kept();
        piece.set_offset(static_cast<uint64_t>(index) * trees::kBlobBytes);
      }
      bytes += entry.size();
      entry.clear_kept();
    }
  }
  if (bytes == 0 || !store.HasRoom(upload.owner, bytes)) return Error{ErrorCode::kTooLarge};
  for (const saves::Area area : saves::kAreas) {
    if (areas[area].empty()) continue;
    MUSTER_ASSIGN(const trees::Encoded encoded, trees::Encode(areas[area]));
    MUSTER_ASSIGN(const std::string tree, store.Write(upload.owner, encoded));
    upload.trees.push_back(tree);
    saves::SetTree(files, area, tree);
  }
  blobs::PartCache parts;
  return blobs::TreeCache(store, parts, upload.owner).Describe(files);
}

void LateUploads::BeginNext() {
  while (!jobs_.empty()) {
    const auto job = engine_.store().Job(jobs_.front());
    jobs_.pop_front();
    if (!job.ok() || !job->has_ended_at() || job->files().saved().files().nodes().empty()) continue;
    const auto upload = std::make_shared<Upload>(Upload{job->id(), job->user(), saves::StateOf(*job)});
    return blobs_.Run(
        Blobs::Lane::kContent, {job->user(), job->id()},
        [upload](blobs::BlobStore& store) { return Prepare(store, *upload); },
        [this, upload](const Status& prepared) {
          prepared.ok() ? FetchNext(upload) : End(*upload, prepared);
        });
  }
  LookLater();
}

void LateUploads::FetchNext(const std::shared_ptr<Upload>& upload) {
  if (upload->pieces.empty()) return Record(upload);
  const auto piece = upload->pieces.extract(upload->pieces.begin());
  const auto store = [this, upload, name = piece.key()](Result<pb::ReadKeptFileResponse> read) {
    if (!read.ok()) return End(*upload, read.error());
    blobs_.Run(
        Blobs::Lane::kContent, {upload->owner, upload->job},
        [owner = upload->owner, name, data = std::move(*read->mutable_data())](blobs::BlobStore& blobs) {
          return trees::NameOf(data) == name ? blobs.Put(owner, {trees::Compress(data)})
                                             : Error{ErrorCode::kFailed, "one has been changed on its node"};
        },
        [this, upload](const Status& stored) { stored.ok() ? FetchNext(upload) : End(*upload, stored); });
  };
  if (const Status asked = unsent_.Read(upload->owner, piece.mapped(), false, store); !asked.ok())
    End(*upload, asked);
}

void LateUploads::Record(const std::shared_ptr<Upload>& upload) {
  blobs_.WithTrees({upload->owner, upload->job}, Blobs::TreesOf(upload->owner, upload->trees),
                   [this, upload](const Status& held) {
                     const auto job = held.ok() ? engine_.store().Job(upload->job) : held.error();
                     End(*upload,
                         job.ok() ? engine_.Apply(core::UploadedLate{*job, upload->files}) : job.error());
                   });
}

void LateUploads::End(const Upload& upload, const Status& outcome) {
  if (!outcome.ok() && outcome.error().code != ErrorCode::kTooLarge && warned_.insert(upload.job).second)
    log::Warn("files of job {} stay on its nodes: {}", upload.job, outcome.error().Line());
  blobs_.Release(Blobs::TreesOf(upload.owner, upload.trees));
  BeginNext();
}

}  // namespace muster::scheduler
