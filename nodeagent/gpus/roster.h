// Keeps the list of the host's GPUs up to date. Use it on the event loop's thread.
#pragma once

#include "nodeagent/gpus/helper.h"
#include "nodeagent/gpus/settings.h"

namespace muster::agent {

// `fresh`, with the GPUs of `earlier` whose cards it lacks. These are marked as missing, and keep their
// places, so that no GPU's index changes because another has gone.
pb::GpuListing KeepMissingGpus(const pb::GpuListing& earlier, pb::GpuListing fresh);

class GpuRoster {
 public:
  // The last listing is kept in `file`, so that a card that goes while the agent is down is missed too.
  // `on_listing` is called after each listing, also one that has failed or changed nothing. It returns
  // whether something is amiss, so that the GPUs should be listed again in a while.
  GpuRoster(net::EventLoop& loop, const GpuSettings& settings, std::string file,
            std::function<bool()> on_listing)
      : loop_(loop),
        settings_(settings),
        file_(std::move(file)),
        on_listing_(std::move(on_listing)),
        retry_(loop) {}

  // Lists the GPUs now or, if a listing is under way, after that. It opens every card for a moment.
  void List();
  [[nodiscard]] const pb::GpuListing& listing() const { return listing_; }

 private:
  void OnAnswer(const Result<pb::HelperReply>& reply);

  net::EventLoop& loop_;
  const GpuSettings& settings_;
  std::string file_;
  std::function<bool()> on_listing_;
  net::Timer retry_;
  std::optional<GpuHelper> helper_;
  bool lists_again_ = false;
  pb::GpuListing listing_;
};

}  // namespace muster::agent
