#include "scheduler/server/blobs.h"

#include "common/log.h"
#include "scheduler/blobs/merge.h"

namespace muster::server {
namespace {

Result<std::string> Merge(blobs::BlobStore& store, const pb::JobRecord& job,
                          const pb::PublishFilesRequest& request) {
  auto base = store.Read(job.user(), request.checkpoint() ? job.checkpoint_tree() : job.output_tree());
  // A restored record may name a tree that has been collected since.
  MUSTER_ASSIGN(trees::Entries entries, IsMissing(base) ? trees::Entries() : std::move(base));
  MUSTER_ASSIGN(const trees::Entries changes, store.Read(job.user(), request.changes()));
  if (request.checkpoint()) {
    blobs::MergeCheckpoint(changes, entries);
  } else {
    blobs::MergeOutputs(changes, job.attempt(), request.position(), entries);
  }
  return store.Write(job.user(), entries);
}

}  // namespace

Blobs::Blobs(net::EventLoop& loop, Engine& engine, const Config& config)
    : loop_(loop),
      engine_(engine),
      interval_(config.retention.interval),
      timer_(loop),
      store_({config.BlobsDir(), config.blob_quota_mib << 20, config.disk_reserve_mib << 20,
              [&engine](const std::string& owner) { return engine.store().Trees(owner); }}) {
  if (const Status listed = store_.NoteAllOwners(); !listed.ok()) log::Warn("{}", listed.error().Line());
  engine.Observe([this](const core::Effects& effects) {
    for (const pb::Record& record : effects.records) {
      if (record.has_removal()) {
        worker_.Post([this, owner = record.removal().user()] { store_.NoteGarbage(owner); });
      }
    }
  });
  CollectLater();
}

void Blobs::CollectLater() {
  timer_.Start(interval_, [this] {
    Run([](blobs::BlobStore& store) { return store.Collect(); },
        [this](const Status& collected) {
          if (!collected.ok()) log::Warn("{}", collected.error().Line());
          CollectLater();
        });
  });
}

void Blobs::Release(const std::string& owner, const std::vector<std::string>& trees) {
  engine_.AfterCommit([this, owner, trees] {
    worker_.Post([this, owner, trees] {
      for (const std::string& tree : trees) store_.Release(owner, tree);
    });
  });
}

void Blobs::WithTrees(const std::string& owner, const std::vector<std::string>& trees,
                      std::function<void(const Status&)> use) {
  if (trees.empty()) return use({});
  const auto hold = [owner, trees](blobs::BlobStore& store) -> Status {
    for (size_t held = 0; held < trees.size(); ++held) {
      Status status = store.Hold(owner, trees[held]);
      if (status.ok()) continue;
      while (held > 0) store.Release(owner, trees[--held]);
      return status;
    }
    return {};
  };
  Run(hold, [this, owner, trees, use = std::move(use)](const Status& held) {
    use(held);
    if (held.ok()) Release(owner, trees);
  });
}

void Blobs::Publish(Caller caller, pb::PublishFilesRequest request, std::function<void(const Status&)> done) {
  publications_.push_back({std::move(caller), std::move(request), std::move(done)});
  if (publications_.size() == 1) PublishNext();
}

void Blobs::PublishNext() {
  const Publication& next = publications_.front();
  const auto job = engine_.state().jobs.find(next.caller.job);
  if (job == engine_.state().jobs.end() || job->second.attempt().uid() != next.caller.attempt_uid ||
      std::cmp_greater_equal(next.request.position(), job->second.attempt().replicas_size())) {
    return FinishPublishing(Error{ErrorCode::kDenied, "this is no replica of the job's newest attempt"});
  }
  const auto merge = [job = job->second,
                      request = next.request](blobs::BlobStore& store) -> Result<std::string> {
    MUSTER_TRY(store.Hold(job.user(), request.changes()));
    auto merged = Merge(store, job, request);
    store.Release(job.user(), request.changes());
    return merged;
  };
  Run(merge, [this, &next](const Result<std::string>& tree) {
    if (!tree.ok()) return FinishPublishing(tree.error());
    const Status applied = engine_.Apply(
        core::Publish{next.caller.job, next.caller.attempt_uid, next.request.checkpoint(), *tree});
    Release(next.caller.user, {*tree});
    FinishPublishing(applied);
  });
}

void Blobs::FinishPublishing(const Status& status) {
  engine_.AfterCommit([this, status] {
    publications_.front().done(status);
    publications_.pop_front();
    if (!publications_.empty()) PublishNext();
  });
}

}  // namespace muster::server
