#include "nodeagent/links/leader_watch.h"

#include <algorithm>

#include "common/base/format.h"
#include "common/base/text.h"

namespace muster::agent {
namespace {

// A scheduler sends its news three times in this.
constexpr Millis kLongestSilence = std::chrono::seconds(12);

std::vector<net::HostPort> AddressesIn(std::string_view list) {
  auto addresses = net::ParseAddresses(list);
  return addresses.ok() ? std::move(*addresses) : std::vector<net::HostPort>();
}

}  // namespace

LeaderWatch::LeaderWatch(net::EventLoop& loop, Link::Route route, std::vector<net::HostPort> configured,
                         std::function<void(Link&)> on_new_leader)
    : loop_(loop),
      route_(std::move(route)),
      configured_(std::move(configured)),
      on_new_leader_(std::move(on_new_leader)) {}

void LeaderWatch::Restore(std::string_view text) {
  const std::vector<std::string_view> lines = Split(text, '\n');
  const std::vector<net::HostPort> leader = AddressesIn(lines[0]);
  if (lines.size() < 5 || leader.empty()) return;
  welcomed_in_ = {ParseDigits(lines[2]).value_or(0), ParseDigits(lines[3]).value_or(0)};
  last_leader_ = leader[0];
  // An address that the administrator has set since comes first.
  if (lines[4] == net::JoinAddresses(configured_)) *route_.scheduler = leader[0];
  Watch(AddressesIn(lines[1]));
}

std::string LeaderWatch::ToText() const {
  return Format("{}\n{}\n{}\n{}\n{}\n", route_.scheduler->Text(), net::JoinAddresses(addresses_),
                welcomed_in_.first, welcomed_in_.second, net::JoinAddresses(configured_));
}

void LeaderWatch::Watch(std::vector<net::HostPort> addresses) {
  if (std::ranges::is_permutation(addresses, addresses_)) return;
  addresses_ = std::move(addresses);
  links_.clear();
  for (const net::HostPort& address : addresses_) {
    const auto own = std::make_shared<Link*>();
    const auto expect_news = [own] { (*own)->ResetWatchdog(kLongestSilence); };
    *own = &links_.emplace_back(loop_, Link::Route{route_.tls, std::make_shared<net::HostPort>(address)},
                                "/agent/leader",
                                net::Channel::Listener{.on_open = expect_news,
                                                       .on_message =
                                                           [this, own, expect_news](std::string_view bytes) {
                                                             expect_news();
                                                             (*own)->ResetBackOff();
                                                             OnNews(**own, bytes);
                                                           },
                                                       .on_close = [](const Error&) {}});
    (*own)->Dial();
  }
}

void LeaderWatch::Rewatch() {
  for (Link& link : links_) {
    if (!link.has_dialled()) link.Dial();
  }
}

void LeaderWatch::OnNews(Link& from, std::string_view bytes) {
  pb::SchedulerMessage news;
  if (!news.ParseFromArray(bytes.data(), static_cast<int>(bytes.size())) || !news.schedulers().leads())
    return;
  const std::pair term(news.epoch(), news.schedulers().term());
  if (term <= std::max(welcomed_in_, announced_)) return;
  announced_ = term;
  hint_.reset();
  *route_.scheduler = from.scheduler();
  Rewatch();
  on_new_leader_(from);
}

Status LeaderWatch::OnMessage(const pb::SchedulerMessage& message) {
  const std::vector<net::HostPort> addresses = AddressesIn(Join(message.schedulers().addresses(), ","));
  if (message.has_refusal() && !addresses.empty()) {
    if (addresses_.empty()) Watch(addresses);
    if (addresses[0] != *route_.scheduler) hint_ = addresses[0];
  }
  if (!message.has_welcome()) return {};
  const std::pair term(message.epoch(), message.schedulers().term());
  if (term < welcomed_in_) return Invalid("another scheduler has taken over from it");
  welcomed_in_ = term;
  last_leader_ = *route_.scheduler;
  Watch(addresses);
  return {};
}

void LeaderWatch::OnBreak() {
  Rewatch();
  std::vector<net::HostPort> all = addresses_;
  std::vector<net::HostPort> others = configured_;
  if (last_leader_) others.push_back(*last_leader_);
  for (const net::HostPort& address : others) {
    if (std::ranges::count(all, address) == 0) all.push_back(address);
  }
  const auto at = std::ranges::find(all, *route_.scheduler);
  const net::HostPort& next = at == all.end() || at + 1 == all.end() ? all[0] : at[1];
  *route_.scheduler = std::exchange(hint_, std::nullopt).value_or(next);
}

}  // namespace muster::agent
