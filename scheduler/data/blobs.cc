#include "scheduler/data/blobs.h"

#include "common/logging/logging.h"

namespace muster::scheduler {

Blobs::Blobs(net::Executor& loop, Engine& engine, const Config& config)
    : loop_(loop),
      engine_(engine),
      interval_(config.retention.interval),
      timer_(loop),
      store_({config.BlobsDir(), config.blob_quota_mib << 20, config.disk_reserve_mib << 20,
              [&engine](const std::string& owner) { return engine.store().Trees(owner); },
              [&loop] { return loop.Now(); }}) {
  if (const Status listed = store_.NoteAllOwners(); !listed.ok()) log::Warn("{}", listed.error().Line());
  engine.Observe([this](const Committed&, const core::Effects& effects) {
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
    Run(
        [this](blobs::BlobStore& store) {
          listings_ = {};
          return store.Collect();
        },
        [this](const Status& collected) {
          if (!collected.ok()) log::Warn("{}", collected.error().Line());
          CollectLater();
        });
  });
}

void Blobs::Release(const std::string& owner, const std::vector<std::string>& trees) {
  if (trees.empty()) return;
  engine_.AfterCommit([this, owner, trees] {
    worker_.Post([this, owner, trees] {
      for (const std::string& tree : trees) store_.Release(owner, tree);
    });
  });
}

void Blobs::Hold(const std::string& owner, const std::vector<std::string>& trees,
                 std::function<void(const Status&)> done) {
  if (trees.empty()) return done({});
  const auto hold = [owner, trees](blobs::BlobStore& store) -> Status {
    for (size_t held = 0; held < trees.size(); ++held) {
      Status status = store.Hold(owner, trees[held]);
      if (status.ok()) continue;
      while (held > 0) store.Release(owner, trees[--held]);
      return status;
    }
    return {};
  };
  Run(hold, std::move(done));
}

void Blobs::WithTrees(const std::string& owner, const std::vector<std::string>& trees,
                      std::function<void(const Status&)> use) {
  Hold(owner, trees, [this, owner, trees, use = std::move(use)](const Status& held) {
    use(held);
    if (held.ok()) Release(owner, trees);
  });
}

}  // namespace muster::scheduler
