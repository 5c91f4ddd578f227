// The blob store on a thread of its own, and its place in jobs' records. Calls and their callbacks are on
// the event loop's thread.
#pragma once

#include <deque>

#include "scheduler/blobs/blob_store.h"
#include "scheduler/server/access.h"

namespace muster::server {

class Blobs {
 public:
  Blobs(net::EventLoop& loop, Engine& engine, const Config& config);

  // `work` gets the store, and `done` what that returns.
  template <typename Work, typename Done>
  void Run(Work work, Done done) {
    net::RunOn(
        worker_, loop_, [this, work = std::move(work)]() mutable { return work(store_); }, std::move(done));
  }

  // If the trees are whole, they stay so until what `use` applies to the engine is on disk.
  void WithTrees(const std::string& owner, const std::vector<std::string>& trees,
                 std::function<void(const Status&)> use);
  // For the job whose token `caller` has. `done` comes after the commit.
  void Publish(Caller caller, pb::PublishFilesRequest request, std::function<void(const Status&)> done);

 private:
  struct Publication {
    Caller caller;
    pb::PublishFilesRequest request;
    std::function<void(const Status&)> done;
  };

  void PublishNext();
  void FinishPublishing(const Status& status);
  void Release(const std::string& owner, const std::vector<std::string>& trees);
  void CollectLater();

  net::EventLoop& loop_;
  Engine& engine_;
  const Millis interval_;
  net::Timer timer_;
  // One at a time, so that each is laid over the result of the last.
  std::deque<Publication> publications_;
  blobs::BlobStore store_;
  net::Worker worker_;
};

}  // namespace muster::server
