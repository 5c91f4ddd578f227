// Runs the blob store's work on other threads, and its upkeep by a timer. Calls and their callbacks are on
// the event loop's thread.
#pragma once

#include "scheduler/auth/access.h"
#include "scheduler/blobs/listing.h"
#include "scheduler/blobs/tree_cache.h"
#include "scheduler/data/fair_workers.h"

namespace muster::scheduler {

class Blobs {
 public:
  // Each has threads of its own, so that neither bulk nor a store that hangs delays a launch.
  enum class Lane { kLists, kContent, kElsewhere };
  // Owners, each with one of its trees.
  using Trees = std::vector<std::pair<std::string, std::string>>;
  using Done = std::function<void(const Status&)>;
  using Recall = std::function<void(uint64_t set, const std::vector<std::string>& names, Done)>;

  Blobs(net::Executor& loop, Engine& engine, const Config& config, Mirror& mirror);

  // Calls `work` with the blob store on another thread, and then `done` with the result.
  template <typename Work, typename Then>
  void Run(Lane lane, const Asker& asker, Work work, Then done) {
    lanes_.at(static_cast<size_t>(lane))
        .Run(asker, [this, work = std::move(work)]() mutable { return work(store_); }, std::move(done));
  }
  // Like Run, but `work` also gets the listing of `source`, or the error from making it.
  template <typename Work, typename Then>
  void RunOnListing(blobs::ListingSource source, Work work, Then done) {
    net::RunOn(
        listing_worker_, loop_,
        [this, source = std::move(source), work = std::move(work)] {
          return work(store_, listings_.Get(store_, source));
        },
        std::move(done));
  }
  // BlobStore::Get, in the lane that suits the blobs.
  void Get(const Asker& asker, const std::string& owner, const std::vector<std::string>& names,
           const std::function<void(Result<pb::GetBlobsResponse>)>& done);

  static Trees TreesOf(const std::string& owner, const auto& names) {
    Trees trees;
    for (const std::string& name : names) trees.emplace_back(owner, name);
    return trees;
  }
  // Pins all of `trees` until Release. If any tree is incomplete, `done` gets an error and none is pinned.
  void Hold(const Asker& asker, const Trees& trees, Done done);
  // Unpins `trees` once the engine's open batch is on disk.
  void Release(const Trees& trees);
  // Calls `use` with the result of Hold. The trees stay pinned until whatever `use` applies to the engine is
  // on disk.
  void WithTrees(const Asker& asker, const Trees& trees, Done use);

  // Sets who has nodes send a blob that somebody reads before the file store has it.
  void OnRecall(Recall recall) { recall_ = std::move(recall); }
  // Takes up a `file_store` that has changed.
  void OnConfigChanged();
  // Why blobs do not reach the file store. Empty if they do.
  [[nodiscard]] const std::string& trouble() const { return trouble_; }
  void SetTrouble(const Status& status);
  // On this thread, only for the calls that neither read nor write.
  blobs::BlobStore& store() { return store_; }
  blobs::PartCache& parts() { return parts_; }

 private:
  void NoteRecord(const pb::Record& record);
  void KeepStoredSets(const pb::JobRecord& job, bool is_needed);
  void CollectLater();
  void MoveAfter(Millis delay);

  net::Executor& loop_;
  Engine& engine_;
  const Config& config_;
  net::Timer collection_;
  net::Timer move_;
  bool is_moving_ = false;
  std::string trouble_;
  Recall recall_;
  // By unfinished job: the owners of the stored data sets that it uses.
  std::map<uint64_t, std::set<std::string>> set_owners_;
  blobs::BlobStore store_;
  blobs::PartCache parts_;
  blobs::ListingCache listings_;
  std::array<FairWorkers, 3> lanes_ = {{{loop_, 4}, {loop_, 8}, {loop_, 16}}};
  net::Worker listing_worker_{loop_};
  net::Worker collector_{loop_};
  net::Worker mover_{loop_};
};

}  // namespace muster::scheduler
