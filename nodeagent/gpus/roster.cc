#include "nodeagent/gpus/roster.h"

#include <algorithm>
#include <set>

#include "common/logging/logging.h"
#include "common/os/files.h"

namespace muster::agent {
namespace {

// Between a GPU of `own` and one that may be of the other listing.
uint32_t DistanceIn(const pb::GpuListing& own, const pb::HostGpu& from, const pb::HostGpu& to) {
  constexpr uint32_t kUnknown = 1000;
  const auto found = std::ranges::find(own.gpus(), to.about().uuid(),
                                       [](const pb::HostGpu& gpu) { return gpu.about().uuid(); });
  const int at = static_cast<int>(found - own.gpus().begin());
  return at < from.about().distances_size() ? from.about().distances(at) : kUnknown;
}

size_t CountCards(const pb::GpuListing& listing) {
  std::set<std::pair<std::string, bool>> cards;
  for (const pb::HostGpu& gpu : listing.gpus()) cards.emplace(gpu.card(), gpu.is_missing());
  return cards.size();
}

bool HasUuid(const pb::GpuListing& listing, const std::string& uuid) {
  return std::ranges::any_of(listing.gpus(),
                             [&](const pb::HostGpu& gpu) { return gpu.about().uuid() == uuid; });
}

}  // namespace

pb::GpuListing KeepMissingGpus(const pb::GpuListing& earlier, pb::GpuListing fresh) {
  if (!fresh.gpus().empty() && fresh.vendor() != earlier.vendor()) return fresh;
  // Cards get other addresses when a virtual machine moves.
  if (CountCards(fresh) >= CountCards(earlier)) return fresh;
  std::vector<pb::HostGpu> all(fresh.gpus().begin(), fresh.gpus().end());
  auto place = all.begin();
  for (const pb::HostGpu& gpu : earlier.gpus()) {
    const auto is_same_card = [&](const pb::HostGpu& other) {
      const bool is_replacement = other.card() == gpu.card() && !HasUuid(earlier, other.about().uuid());
      return other.about().uuid() == gpu.about().uuid() || is_replacement;
    };
    if (const auto last = std::find_if(all.rbegin(), all.rend(), is_same_card); last != all.rend()) {
      place = last.base();
    } else {
      place = all.insert(place, gpu);
      place++->set_is_missing(true);
    }
  }
  if (std::cmp_equal(all.size(), fresh.gpus_size())) return fresh;
  pb::GpuListing whole = fresh;
  whole.set_vendor(earlier.vendor());
  whole.clear_gpus();
  for (const pb::HostGpu& gpu : all) {
    pb::Gpu& about = *(*whole.add_gpus() = gpu).mutable_about();
    about.set_index(whole.gpus_size() - 1);
    about.clear_distances();
    for (const pb::HostGpu& other : all)
      about.add_distances(DistanceIn(gpu.is_missing() ? earlier : fresh, gpu, other));
  }
  return whole;
}

void GpuRoster::List() {
  lists_again_ = helper_.has_value();
  if (lists_again_) return;
  retry_.Cancel();
  pb::HelperRequest request;
  request.set_list(settings_.vendor);
  helper_.emplace(loop_).Ask(request, std::chrono::minutes(2), std::bind_front(&GpuRoster::OnAnswer, this));
}

void GpuRoster::OnAnswer(const Result<pb::HelperReply>& reply) {
  helper_.reset();
  if (lists_again_) return List();
  pb::GpuListing fresh = reply.ok() ? reply->listing() : pb::GpuListing();
  if (!reply.ok()) fresh.add_warnings("no GPUs, as " + reply.error().message);
  const Result<std::string> stored = ReadFile(file_, kMaxHelperPacketBytes);
  if (listing_.gpus().empty() && stored.ok() && !listing_.ParseFromString(*stored)) listing_.Clear();
  listing_ = KeepMissingGpus(listing_, std::move(fresh));
  if (const std::string bytes = listing_.SerializeAsString();
      !listing_.gpus().empty() && !(stored.ok() && *stored == bytes)) {
    if (const Status saved = ReplaceFile(file_, bytes); !saved.ok()) log::Warn("{}", saved.error().message);
  }
  if (on_listing_()) retry_.Start(settings_.RetryAfter(), [this] { List(); });
}

}  // namespace muster::agent
