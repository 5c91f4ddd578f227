#include "nodeagent/peers/blob_fetcher.h"

#include <sys/eventfd.h>

#include <deque>
#include <future>

#include "common/base/parallel.h"
#include "common/base/text.h"
#include "common/logging/logging.h"
#include "common/net/event_loop.h"
#include "filetree/stores/bucket.h"
#include "filetree/trees/tree.h"

namespace muster::agent {
namespace {

using namespace std::chrono_literals;

// Several for each node of a group, so that one late piece leaves no link idle.
constexpr size_t kPiecesAtOnce = 64;

// Decides when a peer lags, from the rate at which pieces have come so far. Their own times would not do, as
// they differ in size, and share one link.
class PeerPace {
 public:
  void Add(uint64_t bytes) {
    bytes_ += bytes;
    took_ = net::MonotonicNow() - start_;
  }

  // For a piece that may have to wait behind `pieces` others.
  [[nodiscard]] Millis Patience(size_t pieces) const {
    return bytes_ == 0
               ? 30s
               : std::clamp<Millis>(Millis(took_.count() * 3 * pieces * trees::kBlobBytes / bytes_), 3s, 60s);
  }

 private:
  Millis start_ = net::MonotonicNow();
  Millis took_{};
  uint64_t bytes_ = 0;
};

}  // namespace

struct BlobFetcher::Task {
  Piece piece;
  std::promise<Result<Frames>> promise = {};
  std::future<Result<Frames>> frames = promise.get_future();
  // Makes it give up on the peer that it has `asked`.
  Fd interrupt = Fd(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  std::atomic<const pb::BlobPeer*> asked = nullptr;
  std::atomic<Millis> asked_at = 0ms;
  // What has come from a peer, until PeerPace has heard of it.
  std::atomic<uint64_t> bytes = 0;
};

Result<BlobFetcher::Frames> BlobFetcher::Claims::With(const Piece& piece,
                                                      const std::function<Result<Frames>()>& fetch) {
  std::unique_lock lock(mutex_);
  released_.wait(lock, [&] {
    return std::ranges::none_of(piece.names, [&](const std::string& name) { return names_.contains(name); });
  });
  names_.insert(piece.names.begin(), piece.names.end());
  lock.unlock();
  auto frames = fetch();
  lock.lock();
  for (const std::string& name : piece.names) names_.erase(name);
  released_.notify_all();
  return frames;
}

Result<BlobFetcher::Frames> BlobFetcher::Turns::With(const Pass& pass, uint32_t slot,
                                                     const std::function<Result<Frames>()>& fetch) {
  constexpr int kRequestsOfGroup = 8;
  const int at_once = std::max(1, kRequestsOfGroup / pass.grant.group_size());
  const std::string origin =
      pass.grant.owner() + " " + (pass.grant.holders().empty() ? "" : pass.grant.holders(0).node());
  std::unique_lock lock(mutex_);
  Line& line = lines_[origin];
  const auto own = line.waiting.insert(slot);
  changed_.wait(lock, [&] { return line.running < at_once && own == line.waiting.begin(); });
  line.waiting.erase(own);
  ++line.running;
  changed_.notify_all();
  lock.unlock();
  auto frames = fetch();
  lock.lock();
  if (--line.running == 0 && line.waiting.empty()) lines_.erase(origin);
  changed_.notify_all();
  return frames;
}

void BlobFetcher::FetchEarly(const std::shared_ptr<const Pass>& pass, pb::PeerRequest request) {
  const auto count = [this, pass, pieces = static_cast<size_t>(request.names_size())](bool begins) {
    std::unique_lock lock(early_mutex_);
    size_t& under_way = early_pieces_[pass->grant.owner()];
    if (begins) early_ended_.wait(lock, [&] { return under_way < kPiecesAtOnce; });
    under_way = begins ? under_way + pieces : under_way - pieces;
    early_ended_.notify_all();
  };
  request.set_is_wanted_again(true);
  count(true);
  const auto work = [this, pass, request = std::move(request), count] {
    (void)Fetch(pass, request, [](const Piece&, const Frames&) { return Status(); });
    count(false);
  };
  if (!RunDetached(work)) count(false);
}

Status BlobFetcher::Fetch(const std::shared_ptr<const Pass>& pass, const pb::PeerRequest& request,
                          const Deliver& deliver) {
  if (request.slots_size() != request.names_size()) return Invalid("each name needs a slot");
  const auto pieces = std::make_shared<std::vector<Piece>>();
  for (int at = 0; at < request.names_size(); ++at) {
    if (at == 0 || request.slots(at) != request.slots(at - 1)) pieces->push_back({request.slots(at), {}});
    pieces->back().names.push_back(request.names(at));
  }
  if (pass->grant.group_size() > 1)
    (void)RunDetached(std::bind_front(&BlobFetcher::FetchAhead, this, pass, std::weak_ptr(pieces)));
  std::deque<std::shared_ptr<Task>> tasks;
  PeerPace pace;
  for (size_t next = 0; next < pieces->size() || !tasks.empty(); tasks.pop_front()) {
    while (next < pieces->size() && tasks.size() < kPiecesAtOnce) {
      const auto task = tasks.emplace_back(std::make_shared<Task>());
      task->piece = pieces->at(next++);
      const auto work = [this, pass, task, stores = request.is_wanted_again()] {
        const auto fetch = [&] {
          return Complete(*pass, task->piece, Reading::kChecked, stores,
                          [&](const Piece& rest) { return FromGroup(*pass, rest, *task); });
        };
        task->promise.set_value(from_group_.With(task->piece, fetch));
      };
      if (!RunDetached(work)) work();
    }
    Task& first = *tasks.front();
    const Millis first_since = net::MonotonicNow();
    for (bool is_ready = false; !is_ready;) {
      is_ready = first.frames.wait_for(100ms) == std::future_status::ready;
      // The peer sends it to all of the group, and this node's link has the other pieces that are under way.
      size_t ahead = pass->grant.group_size();
      for (const auto& task : tasks) {
        ahead += task->asked == nullptr ? 0 : 1;
        if (const uint64_t bytes = task->bytes.exchange(0); bytes > 0) pace.Add(bytes);
      }
      const Millis waited = net::MonotonicNow() - std::max(first_since, first.asked_at.load());
      if (const pb::BlobPeer* peer = first.asked;
          peer != nullptr && (waited > pace.Patience(ahead) || links_.IsShunned(*peer)))
        eventfd_write(first.interrupt.get(), 1);
    }
    MUSTER_ASSIGN(Frames frames, first.frames.get());
    MUSTER_TRY(deliver(first.piece, std::move(frames)));
  }
  return {};
}

// Otherwise the origin would idle whenever the group is busy with the pieces that it has.
void BlobFetcher::FetchAhead(const std::shared_ptr<const Pass>& pass,
                             const std::weak_ptr<std::vector<Piece>>& wanted) {
  const auto& group = pass->grant.group();
  for (size_t at = 0;; ++at) {
    const auto pieces = wanted.lock();
    if (pieces == nullptr || at == pieces->size()) return;
    const Piece& piece = pieces->at(at);
    if (links_.IsSelf(group[static_cast<int>(piece.slot % group.size())]) &&
        !ForGroup(*pass, piece, Reading::kUnchecked).ok())
      return;
  }
}

Result<BlobFetcher::Frames> BlobFetcher::Complete(const Pass& pass, const Piece& piece, Reading reading,
                                                  bool stores,
                                                  const std::function<Result<Frames>(const Piece&)>& fetch) {
  // What the pieces of an honest request add up to, with room to spare.
  constexpr size_t kLargestPiece = 3 * trees::kBlobBytes;
  const std::string& owner = pass.grant.owner();
  Frames frames;
  Piece rest{piece.slot, {}};
  size_t bytes = 0;
  for (const std::string& name : piece.names) {
    auto frame = reading == Reading::kChecked ? held_.ReadChecked(owner, name) : held_.Read(owner, name);
    if (!frame.ok() || frame->empty()) rest.names.push_back(name);
    bytes += frames.emplace_back(frame.ok() ? std::move(*frame) : "").size();
    if (bytes > kLargestPiece) return Invalid("a slot has too many blobs");
  }
  if (rest.names.empty()) return frames;
  MUSTER_ASSIGN(Frames fetched, fetch(rest));
  for (size_t at = 0, taken = 0; at < frames.size(); ++at) {
    if (!frames[at].empty()) continue;
    frames[at] = std::move(fetched[taken++]);
    if (stores) (void)held_.Store(owner, piece.names[at], frames[at], false);
  }
  return frames;
}

Result<BlobFetcher::Frames> BlobFetcher::FromGroup(const Pass& pass, const Piece& piece, Task& task) {
  constexpr size_t kMostTries = 3;
  const auto& group = pass.grant.group();
  for (size_t step = 0, tries = 0; tries < kMostTries; ++step) {
    const pb::BlobPeer& peer = group[static_cast<int>((piece.slot + step) % group.size())];
    if (links_.IsSelf(peer)) break;
    if (links_.IsShunned(peer)) continue;
    ++tries;
    task.asked_at = net::MonotonicNow();
    task.asked = &peer;
    auto frames = FromPeer(pass, piece, peer, true, task.interrupt.get());
    task.asked = nullptr;
    eventfd_t interrupts = 0;
    eventfd_read(task.interrupt.get(), &interrupts);
    if (!frames.ok()) continue;
    for (const std::string& frame : *frames) task.bytes += frame.size();
    return frames;
  }
  return ForGroup(pass, piece, Reading::kChecked);
}

Result<BlobFetcher::Frames> BlobFetcher::FetchForPeer(const Pass& pass, const Piece& piece) {
  return ForGroup(pass, piece, Reading::kUnchecked);
}

Result<BlobFetcher::Frames> BlobFetcher::ForGroup(const Pass& pass, const Piece& piece, Reading reading) {
  const auto& seeds = pass.grant.seeds();
  const auto fetch = [&](const Piece& rest) -> Result<Frames> {
    if (!seeds.empty() && std::ranges::none_of(seeds, std::bind_front(&PeerLinks::IsSelf, &links_))) {
      const pb::BlobPeer& seed = seeds[static_cast<int>(rest.slot % seeds.size())];
      if (auto frames = links_.IsShunned(seed) ? Error{} : FromPeer(pass, rest, seed, true); frames.ok())
        return frames;
    }
    return at_origin_.With(pass, rest.slot, [&] {
      return pass.grant.holders().empty() ? FromStore(pass, rest)
                                          : FromHolders(pass, rest, pass.grant.holders());
    });
  };
  return for_group_.With(piece,
                         [&] { return Complete(pass, piece, reading, pass.grant.group_size() > 1, fetch); });
}

Result<BlobFetcher::Frames> BlobFetcher::FromHolders(
    const Pass& pass, const Piece& piece, const google::protobuf::RepeatedPtrField<pb::BlobPeer>& holders) {
  // A node's own slots are all equal modulo the size of its group.
  const size_t first = piece.slot + piece.slot / pass.grant.group_size() * (1 - pass.grant.group_size() % 2);
  Result<Frames> frames = Error{ErrorCode::kUnavailable, "no node that has the blobs can be reached"};
  for (int step = 0; step < holders.size() && !frames.ok(); ++step) {
    const pb::BlobPeer& holder = holders[static_cast<int>((first + step) % holders.size())];
    // With holders in the ticket, there is no other way to the blobs.
    const bool is_last_hope = !pass.grant.holders().empty() && step + 1 == holders.size();
    if (!links_.IsSelf(holder) && (is_last_hope || !links_.IsShunned(holder)))
      frames = FromPeer(pass, piece, holder, false);
  }
  return frames;
}

Result<BlobFetcher::Frames> BlobFetcher::FromStore(const Pass& pass, const Piece& piece) {
  pb::LocateBlobsRequest request;
  *request.mutable_ticket() = pass.ticket;
  Frames frames;
  while (frames.size() < piece.names.size()) {
    const Piece rest{piece.slot, {piece.names.begin() + std::ssize(frames), piece.names.end()}};
    request.mutable_names()->Assign(rest.names.begin(), rest.names.end());
    MUSTER_ASSIGN(auto response, links_.CallScheduler<pb::LocateBlobsResponse>("LocateBlobs", request));
    if (response.locations().empty() || response.locations_size() > request.names_size())
      return Invalid("the scheduler's answer is malformed");
    const Status followed = FollowLocations(pass, rest, response, frames);
    if (!followed.ok() && request.wants_frames()) return followed.error();
    if (!followed.ok()) request.set_wants_frames(true);
  }
  return frames;
}

Status BlobFetcher::FollowLocations(const Pass& pass, const Piece& piece, pb::LocateBlobsResponse& response,
                                    Frames& frames) {
  constexpr size_t kDownloadsAtOnce = 4;
  auto& locations = *response.mutable_locations();
  // By their holders, the indices of the blobs that nodes have.
  std::map<std::string, std::vector<int>> on_nodes;
  std::vector<int> in_bucket;
  for (int at = 0; at < locations.size(); ++at) {
    std::string holders;
    for (const pb::BlobPeer& holder : locations[at].holders()) holders += holder.node() + " ";
    if (!holders.empty()) on_nodes[holders].push_back(at);
    if (!locations[at].url().empty()) in_bucket.push_back(at);
    if (holders.empty() && locations[at].url().empty())
      MUSTER_TRY(trees::Decompress(locations[at].frame(), piece.names[at]));
  }
  for (const auto& [holders, indices] : on_nodes) {
    Piece part{piece.slot, {}};
    for (const int at : indices) part.names.push_back(piece.names[at]);
    MUSTER_ASSIGN(Frames fetched, FromHolders(pass, part, locations[indices[0]].holders()));
    for (size_t at = 0; at < indices.size(); ++at) locations[indices[at]].set_frame(std::move(fetched[at]));
  }
  MUSTER_TRY(ParallelFor(in_bucket.size(), kDownloadsAtOnce, [&](size_t index) -> Status {
    pb::LocateBlobsResponse::Location& location = locations[in_bucket[index]];
    if (net::MonotonicNow() < no_bucket_until_.load())
      return Error{ErrorCode::kUnavailable, "the bucket cannot be reached"};
    auto frame = stores::CallBucket({.url = location.url()});
    if (!frame.ok() && !IsMissing(frame)) no_bucket_until_ = net::MonotonicNow() + 5min;
    MUSTER_ASSIGN(*location.mutable_frame(), std::move(frame));
    MUSTER_TRY(trees::Decompress(location.frame(), piece.names[in_bucket[index]]));
    return {};
  }));
  for (auto& location : locations) frames.push_back(std::move(*location.mutable_frame()));
  return {};
}

Result<BlobFetcher::Frames> BlobFetcher::FromPeer(const Pass& pass, const Piece& piece,
                                                  const pb::BlobPeer& peer, bool reads_through,
                                                  int interrupt_fd) {
  pb::PeerRequest request;
  request.mutable_names()->Assign(piece.names.begin(), piece.names.end());
  request.add_slots(piece.slot);
  request.set_reads_through(reads_through);
  auto reply = links_.Ask(peer, pass.ticket, request,
                          net::Patience::For(reads_through ? 2min : Millis(20s), interrupt_fd));
  if (reply.ok() && !reply->error().empty())
    return Error{ErrorCode::kFailed, Printable(reply->error())}.At(peer.node());
  Frames frames;
  for (size_t at = 0; reply.ok() && at < piece.names.size(); ++at) {
    if (std::cmp_less(at, reply->frames_size()))
      frames.push_back(std::move(*reply->mutable_frames(static_cast<int>(at))));
    if (frames.size() == at || !trees::Decompress(frames.back(), piece.names[at]).ok())
      reply = Error{ErrorCode::kFailed, "it sent a damaged blob"};
  }
  if (reply.ok()) return frames;
  if (!links_.IsShunned(peer))
    log::Info("blobs come by another way than from {}: {}", peer.node(),
              reply.error().code == ErrorCode::kInterrupted ? "it is slow" : reply.error().message);
  links_.Shun(peer);
  return reply.error().At(peer.node());
}

}  // namespace muster::agent
