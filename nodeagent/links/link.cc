#include "nodeagent/links/link.h"

#include "common/os/process.h"

namespace muster::agent {
namespace {

constexpr Millis kDialTimeout = std::chrono::seconds(5);
// When thousands dial at once, to give up one's place in the scheduler's line would only lengthen it.
constexpr Millis kTurnTimeout = std::chrono::seconds(25);
constexpr Millis kLongestBackOff = std::chrono::seconds(1);

Error NoAnswerFor(Millis time) { return {ErrorCode::kUnavailable, "no answer for " + FormatDuration(time)}; }

}  // namespace

void Link::Dial() {
  if (channel_) channel_->Close();
  open_ = false;
  held_ = false;
  delayed_ = false;
  channel_ = net::Dial(loop_, *route_.tls, *route_.scheduler, target_);
  timer_.Start(kDialTimeout, [this] {
    if (channel_->is_connected()) return ResetWatchdog(kTurnTimeout);
    Break(NoAnswerFor(kDialTimeout));
  });
  owner_ = std::make_shared<Link*>(this);
  channel_->Open(
      {.on_open = [this] { OnOpen(); },
       .on_message = [owner = owner_](std::string_view bytes) { (*owner)->listener_.on_message(bytes); },
       .on_close = [owner = owner_](const Error& why) { (*owner)->Break(why); }});
}

void Link::OnOpen() {
  open_ = true;
  timer_.Cancel();
  listener_.on_open();
}

void Link::TakeConnectionOf(Link& other) {
  if (channel_) channel_->Close();
  held_ = false;
  delayed_ = false;
  channel_ = std::move(other.channel_);
  owner_ = std::move(other.owner_);
  *owner_ = this;
  other.open_ = false;
  other.timer_.Cancel();
  OnOpen();
}

void Link::DialAfter(Millis delay) {
  if (delay == Millis(0)) return Dial();
  Hold();
  held_ = false;
  delayed_ = true;
  timer_.Start(delay, [this] { Dial(); });
}

void Link::Hurry() {
  if (delayed_) Dial();
}

void Link::Hold() {
  held_ = true;
  delayed_ = false;
  timer_.Cancel();
  if (channel_ && !open_) channel_->Close();
}

void Link::Break(const Error& why) {
  channel_->Close();
  open_ = false;
  // Jitter keeps a whole cluster from dialling at the same moment.
  const Millis delay = back_off_ / 2 + Millis(RandomSeed() % static_cast<uint64_t>(back_off_.count() / 2));
  back_off_ = std::min(2 * back_off_, kLongestBackOff);
  timer_.Start(delay, [this] {
    if (!held_) Dial();
  });
  listener_.on_close(why);
}

void Link::ResetWatchdog(Millis timeout) {
  timer_.Start(timeout, [this, timeout] { Break(NoAnswerFor(timeout)); });
}

void Link::Send(std::string message) {
  if (open_) channel_->Send(std::move(message));
}

}  // namespace muster::agent
