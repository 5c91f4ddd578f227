#include "scheduler/data/blobs.h"

#include <future>
#include <ranges>

#include "common/logging/logging.h"
#include "scheduler/store/references.h"

namespace muster::scheduler {
namespace {

// Added to a job's id, it gives the referrer for the stored data sets that the job uses.
constexpr uint64_t kUseOfStoredSets = uint64_t{1} << 62;

}  // namespace

Blobs::Blobs(net::Executor& loop, Engine& engine, const Config& config, Mirror& mirror)
    : loop_(loop),
      engine_(engine),
      config_(config),
      collection_(loop),
      move_(loop),
      store_({config.BlobsDir(), config.blob_quota_mib << 20, config.disk_reserve_mib << 20,
              [&engine](const std::string& owner) { return engine.store().Trees(owner); },
              [&loop] { return loop.Now(); }, config.file_store,
              [this](uint64_t set, const std::vector<std::string>& names) {
                const auto outcome = std::make_shared<std::promise<Status>>();
                std::future<Status> awaited = outcome->get_future();
                loop_.Post([this, set, names, outcome] {
                  recall_(set, names, [outcome](const Status& sent) { outcome->set_value(sent); });
                });
                return awaited.get();
              },
              &mirror}) {
  for (const auto& [id, job] : engine.uncommitted().jobs) KeepStoredSets(job, true);
  engine.Observe([this](const Committed&, const core::Effects& effects) {
    for (const pb::Record& record : effects.records) NoteRecord(record);
  });
  collector_.Post([this] {
    for (const std::string& owner : store_.Owners()) (void)store_.CollectorOf(owner).Count();
  });
  CollectLater();
  OnConfigChanged();
}

void Blobs::NoteRecord(const pb::Record& record) {
  if (const auto reference = store::ReferenceOf(record))
    store_.CollectorOf(reference->owner)
        .Refer(reference->referrer, {reference->trees.begin(), reference->trees.end()}, true);
  if (record.has_job()) KeepStoredSets(record.job(), !record.job().has_ended_at());
  if (!record.has_removal()) return;
  pb::JobRecord removed;
  removed.set_id(record.removal().job());
  KeepStoredSets(removed, false);
}

void Blobs::KeepStoredSets(const pb::JobRecord& job, bool is_needed) {
  if (is_needed == set_owners_.contains(job.id())) return;
  std::map<std::string, std::vector<std::string>> by_owner;
  if (auto ended = set_owners_.extract(job.id())) {
    for (const std::string& owner : ended.mapped()) by_owner.try_emplace(owner);
  }
  for (const pb::DataSource& data : job.spec().data()) {
    if (!is_needed || !store::IsStoredSet(data)) continue;
    const std::string owner = data.project().empty() ? job.user() : store::OwnerForProject(data.project());
    std::ranges::copy(data.trees(), std::back_inserter(by_owner[owner]));
    set_owners_[job.id()].insert(owner);
  }
  for (auto& [owner, trees] : by_owner)
    store_.CollectorOf(owner).Refer(job.id() + kUseOfStoredSets, std::move(trees), false);
}

void Blobs::CollectLater() {
  collection_.Start(config_.retention.interval, [this] {
    listing_worker_.Post([this] { listings_ = {}; });
    const auto collect = [this] {
      parts_.Age();
      return store_.Collect();
    };
    net::RunOn(collector_, loop_, collect, [this](const Status& collected) {
      if (!collected.ok()) log::Warn("{}", collected.error().Line());
      CollectLater();
    });
  });
}

void Blobs::OnConfigChanged() {
  store_.stores().SetWanted(config_.file_store);
  trouble_.clear();
  if (!is_moving_ && (!config_.file_store.url().empty() || store_.stores().has_ever_been_used()))
    MoveAfter(Millis(0));
}

void Blobs::MoveAfter(Millis delay) {
  move_.Start(delay, [this] {
    is_moving_ = true;
    const auto move = [this, doubts = !trouble_.empty()]() -> Result<bool> {
      if (doubts) MUSTER_TRY(store_.stores().Activate());
      MUSTER_ASSIGN(const bool has_more, store_.MoveSome());
      // What is left of a store that is gone harms nobody.
      if (!has_more) (void)store_.mover().DeleteDoomed();
      return has_more;
    };
    net::RunOn(mover_, loop_, move, [this](const Result<bool>& has_more) {
      is_moving_ = false;
      SetTrouble(has_more.ok() ? Status() : has_more.error());
      MoveAfter(has_more.ok() && *has_more ? Millis(0) : std::chrono::seconds(1));
    });
  });
}

void Blobs::SetTrouble(const Status& status) {
  if (status.ok() && !trouble_.empty()) log::Info("the file store takes files again");
  if (!status.ok() && trouble_.empty()) log::Warn("{}", status.error().Line());
  trouble_ = status.ok() ? "" : status.error().Line();
}

void Blobs::Get(const Asker& asker, const std::string& owner, const std::vector<std::string>& names,
                const std::function<void(Result<pb::GetBlobsResponse>)>& done) {
  using Got = std::optional<Result<pb::GetBlobsResponse>>;
  const auto get = [owner, names](const blobs::BlobStore& store) { return store.Get(owner, names); };
  const auto get_if_here = [owner, names](const blobs::BlobStore& store) {
    return store.AreHere(owner, names) ? Got(store.Get(owner, names)) : std::nullopt;
  };
  Run(Lane::kContent, asker, get_if_here, [this, asker, get, done](Got got) {
    got ? done(std::move(*got)) : Run(Lane::kElsewhere, asker, get, done);
  });
}

void Blobs::Release(const Trees& trees) {
  if (trees.empty()) return;
  engine_.AfterCommit([this, trees] {
    for (const auto& [owner, tree] : trees) store_.CollectorOf(owner).Release(tree);
  });
}

void Blobs::Hold(const Asker& asker, const Trees& trees, Done done) {
  if (trees.empty()) return done({});
  const auto hold = [trees](blobs::BlobStore& store) -> Status {
    for (size_t held = 0; held < trees.size(); ++held) {
      Status status = store.Hold(trees[held].first, trees[held].second);
      if (status.ok()) continue;
      for (const auto& [owner, tree] : trees | std::views::take(held)) store.CollectorOf(owner).Release(tree);
      return status;
    }
    return {};
  };
  Run(Lane::kLists, asker, hold, std::move(done));
}

void Blobs::WithTrees(const Asker& asker, const Trees& trees, Done use) {
  Hold(asker, trees, [this, trees, use = std::move(use)](const Status& held) {
    use(held);
    if (held.ok()) Release(trees);
  });
}

}  // namespace muster::scheduler
