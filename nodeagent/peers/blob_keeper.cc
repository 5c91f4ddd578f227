#include "nodeagent/peers/blob_keeper.h"

#include "common/base/parallel.h"
#include "common/base/text.h"
#include "common/logging/logging.h"
#include "common/os/process.h"
#include "filetree/stores/bucket.h"
#include "nodeagent/contract/cache_entry.h"

namespace muster::agent {

BlobKeeper::BlobKeeper(net::EventLoop& loop, const Config& config, std::function<void(pb::BlobReport)> send)
    : loop_(loop),
      config_(config),
      send_(std::move(send)),
      held_(config),
      server_(loop, config, held_, links_, fetcher_),
      timer_(loop) {}

void BlobKeeper::OnWelcome(const std::string& address, Millis uptime) {
  links_.SetUptime(uptime);
  if (const Status listens = server_.Listen(address); !listens.ok())
    log::Warn("this node's files all go through the file store: {}", listens.error().Line());
  worker_.Post([this] {
    data_sets_ = supervisor::CachedDataSets(config_.cache_dir);
    Report(0, {});
  });
  LookLater();
}

void BlobKeeper::LookLater() {
  timer_.Start(std::chrono::seconds(10), [this] {
    links_.CloseIdle();
    if (loop_.Now() >= next_trim_) {
      next_trim_ = loop_.Now() + std::chrono::minutes(10);
      (void)RunDetached([this] { held_.Trim(); });
    }
    Look();
    LookLater();
  });
}

void BlobKeeper::Look() {
  worker_.Post([this] {
    const std::set<std::string> before =
        std::exchange(data_sets_, supervisor::CachedDataSets(config_.cache_dir));
    const auto [less, more] = std::minmax({held_.Room(), reported_room_bytes_});
    if (less < more - more / 8 || data_sets_ != before) Report(0, {});
  });
}

void BlobKeeper::Report(uint64_t serial, const Status& outcome, const std::vector<uint32_t>& sizes) {
  pb::BlobReport report;
  report.set_port(server_.port());
  report.set_room_bytes(reported_room_bytes_ = held_.Room());
  for (const uint64_t set : held_.Sets()) report.add_sets(set);
  report.mutable_data_sets()->Assign(data_sets_.begin(), data_sets_.end());
  report.set_serial(serial);
  if (!outcome.ok()) report.set_error(Printable(outcome.error().message));
  report.set_lacks(IsMissing(outcome));
  report.mutable_sizes()->Assign(sizes.begin(), sizes.end());
  loop_.Post([this, report] { send_(report); });
}

void BlobKeeper::Obey(const pb::BlobOrder& order) {
  if (order.has_release()) {
    return worker_.Post([this, set = order.release()] {
      if (const Status released = held_.Release(set); !released.ok())
        log::Warn("{}", released.error().Line());
      Report(0, {});
    });
  }
  const auto finish = [this, order](const Status& moved) {
    worker_.Post([this, order, moved] {
      moved.ok() && order.has_keep() ? Keep(order) : Report(order.serial(), moved);
    });
  };
  if (!order.has_send() && !order.keep().has_fetch()) return finish({});
  if (!RunDetached([this, order, finish] {
        loop_.Post([finish, moved = order.has_send() ? Send(order.send()) : FetchToKeep(order.keep())] {
          finish(moved);
        });
      }))
    finish(Error{ErrorCode::kFailed, "it cannot start a thread"});
}

void BlobKeeper::Keep(const pb::BlobOrder& order) {
  const auto sizes = held_.Keep(order.keep());
  sizes.ok() ? Report(order.serial(), {}, *sizes) : Report(order.serial(), sizes.error());
}

Status BlobKeeper::FetchToKeep(const pb::BlobOrder::Keep& order) {
  MUSTER_ASSIGN(Pass pass, links_.Check(order.fetch().ticket(), links_.trust()->key_sha256));
  return fetcher_.Fetch(std::make_shared<Pass>(std::move(pass)), order.fetch(),
                        [&](const BlobFetcher::Piece& piece, const BlobFetcher::Frames& frames) -> Status {
                          for (size_t at = 0; at < frames.size(); ++at)
                            MUSTER_TRY(held_.Store(order.owner(), piece.names[at], frames[at], true));
                          return {};
                        });
}

Status BlobKeeper::Send(const pb::BlobOrder::Send& order) {
  constexpr size_t kUploadsAtOnce = 2;
  constexpr size_t kBytesPerRequest = size_t{3} << 20;
  const ReusedBuffers buffers;
  // Only this node's own lack of a blob is kNotFound.
  const auto as_sent = [](const auto& answer) {
    return answer.ok() ? Status() : Error{ErrorCode::kFailed, answer.error().message};
  };
  if (order.urls_size() == order.names_size()) {
    return ParallelFor(order.names_size(), kUploadsAtOnce, [&](size_t at) -> Status {
      MUSTER_ASSIGN(const std::string frame,
                    held_.ReadChecked(order.owner(), order.names(static_cast<int>(at))));
      return as_sent(
          stores::CallBucket({.method = "PUT", .url = order.urls(static_cast<int>(at)), .body = frame}));
    });
  }
  pb::DrainBlobsRequest request;
  request.set_owner(order.owner());
  const auto flush = [&] {
    Status sent = as_sent(links_.CallScheduler<pb::DrainBlobsResponse>("DrainBlobs", request));
    request.clear_frames();
    return sent;
  };
  for (const std::string& name : order.names()) {
    MUSTER_ASSIGN(std::string frame, held_.ReadChecked(order.owner(), name));
    if (request.ByteSizeLong() + frame.size() > kBytesPerRequest) MUSTER_TRY(flush());
    request.add_frames(std::move(frame));
  }
  return flush();
}

}  // namespace muster::agent
