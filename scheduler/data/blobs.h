// Runs the blob store on a thread of its own. Calls and their callbacks are on the event loop's thread.
#pragma once

#include "scheduler/auth/access.h"
#include "scheduler/blobs/blob_store.h"
#include "scheduler/blobs/listing.h"

namespace muster::scheduler {

class Blobs {
 public:
  Blobs(net::Executor& loop, Engine& engine, const Config& config);

  // Calls `work` with the blob store on the store's thread, and then `done` with the result.
  template <typename Work, typename Done>
  void Run(Work work, Done done) {
    net::RunOn(
        worker_, loop_, [this, work = std::move(work)]() mutable { return work(store_); }, std::move(done));
  }
  // Like Run, but `work` also gets the listing of `source`, or the error from making it.
  template <typename Work, typename Done>
  void RunOnListing(blobs::ListingSource source, Work work, Done done) {
    Run([this, source = std::move(source), work = std::move(work)](
            const blobs::BlobStore& store) { return work(store, listings_.Get(store, source)); },
        std::move(done));
  }

  // Pins all of `trees` until Release. If any tree is incomplete, `done` gets an error and none is pinned.
  void Hold(const std::string& owner, const std::vector<std::string>& trees,
            std::function<void(const Status&)> done);
  // Unpins `trees` once the engine's open batch is on disk.
  void Release(const std::string& owner, const std::vector<std::string>& trees);
  // Calls `use` with the result of Hold. The trees stay pinned until whatever `use` applies to the engine is
  // on disk.
  void WithTrees(const std::string& owner, const std::vector<std::string>& trees,
                 std::function<void(const Status&)> use);

 private:
  void CollectLater();

  net::Executor& loop_;
  Engine& engine_;
  const Millis interval_;
  net::Timer timer_;
  blobs::BlobStore store_;
  blobs::ListingCache listings_;
  net::Worker worker_{loop_};
};

}  // namespace muster::scheduler
