#include "apiclient/scheduler_places.h"

#include <algorithm>

#include "apiclient/contexts.h"
#include "common/base/format.h"
#include "common/base/text.h"
#include "common/net/event_loop.h"

namespace muster::client {
namespace {

using namespace std::chrono_literals;

// Most answers come sooner, and cost no search.
constexpr Millis kSearchAfter = 200ms;

// Its first line has the schedulers that the cluster of this token was last known to have, and its second the
// place that last answered. The SDK shares it.
std::string LearnedFile(const Endpoint& endpoint) {
  const auto authority = net::AuthorityOfToken(endpoint.token);
  if (!endpoint.is_outside || !endpoint.address_file.empty() || !authority.ok()) return "";
  return XdgDir("XDG_CACHE_HOME", ".cache") + "/muster/schedulers/" + *authority;
}

std::vector<std::string> PlacesOf(const Endpoint& endpoint, const std::string& learned) {
  if (!endpoint.local_dir.empty()) return LocalSockets(endpoint.local_dir);
  if (!endpoint.socket.empty()) return {endpoint.socket};
  std::vector<net::HostPort> addresses = endpoint.addresses;
  if (const auto more = net::ParseAddresses(learned); more.ok())
    addresses.insert(addresses.end(), more->begin(), more->end());
  std::vector<std::string> places;
  for (const net::HostPort& address : addresses) {
    if (std::ranges::count(places, address.Text()) == 0) places.push_back(address.Text());
  }
  return places;
}

Result<net::HttpClient> ConnectTo(const Endpoint& endpoint, const std::string& place,
                                  const net::Patience& patience) {
  if (!endpoint.socket.empty()) return net::HttpClient::ConnectUnix(place);
  MUSTER_ASSIGN(const net::HostPort address, net::ParseHostPort(place));
  if (endpoint.node_tls) {
    auto connection = net::HttpClient::ConnectTls(address, *endpoint.node_tls, patience);
    if (connection.ok()) net::YieldToOtherTraffic(connection->fd());
    return connection;
  }
  MUSTER_ASSIGN(const std::string authority, net::AuthorityOfToken(endpoint.token));
  MUSTER_ASSIGN(const net::TlsContext tls,
                net::TlsContext::ForUser(authority, endpoint.is_outside ? address.host : ""));
  return net::HttpClient::ConnectTls(address, tls, patience);
}

}  // namespace

std::string SchedulerPlaces::ToldAddress() const {
  const auto told = endpoint_.address_file.empty() ? Error{} : ReadFile(endpoint_.address_file, 4096);
  const auto address = told.ok() ? net::ParseHostPort(Split(*told, '\n').front()) : told.error();
  return address.ok() ? address->Text() : "";
}

void SchedulerPlaces::SetPlaces(std::vector<std::string> places) {
  if (std::ranges::is_permutation(places, places_)) return;
  places_ = std::move(places);
  search_.reset();
}

LeaderSearch& SchedulerPlaces::Search() {
  if (!search_) search_ = std::make_unique<LeaderSearch>(places_, std::bind_front(ConnectTo, endpoint_));
  return *search_;
}

Result<net::HttpClient> SchedulerPlaces::Connect(const net::Patience& patience) {
  if (std::string told = ToldAddress(); !told.empty()) current_ = std::move(told);
  return ConnectTo(endpoint_, current_, patience);
}

std::function<bool()> SchedulerPlaces::Watch() {
  if (current_.empty()) {
    if (const auto text = ReadFile(LearnedFile(endpoint_), 4096); text.ok()) remembered_ = *text;
    std::vector<std::string_view> lines = Split(remembered_, '\n');
    lines.resize(2);
    SetPlaces(PlacesOf(endpoint_, learned_ = lines[0]));
    current_ = std::ranges::count(places_, lines[1]) != 0 ? std::string(lines[1]) : places_.at(0);
  }
  if (endpoint_.address_file.empty() && places_.size() < 2) return {};
  return [this, look_at = net::MonotonicNow() + kSearchAfter,
          is_searching = std::make_shared<bool>()]() mutable {
    if (net::MonotonicNow() < look_at) return true;
    if (!endpoint_.address_file.empty()) {
      look_at = net::MonotonicNow() + kSearchAfter;
      const std::string told = ToldAddress();
      return told.empty() || told == current_;
    }
    if (!std::exchange(*is_searching, true)) Search().Begin(current_);
    return Search().Await(0ms).leader.empty();
  };
}

void SchedulerPlaces::OnAnswer(const std::string& schedulers) {
  if (search_) search_->End();
  const std::string file = LearnedFile(endpoint_);
  if (file.empty()) return;
  // The cluster may have gone on with one scheduler, at an address that was only learned.
  const bool is_given = std::ranges::count(endpoint_.addresses, current_, &net::HostPort::Text) != 0;
  learned_ = schedulers.empty() && !is_given ? current_ : schedulers;
  SetPlaces(PlacesOf(endpoint_, learned_));
  const std::string text = learned_.empty() ? "" : Format("{}\n{}\n", learned_, current_);
  if (std::exchange(remembered_, text) == text) return;
  // Without the file, the next command has only the addresses that it is given.
  if (MakeDirs(DirName(file)).ok()) (void)ReplaceFile(file, text);
}

bool SchedulerPlaces::OnOutage() {
  if (!endpoint_.local_dir.empty()) SetPlaces(LocalSockets(endpoint_.local_dir));
  if (!endpoint_.address_file.empty() || places_.size() < 2) {
    if (endpoint_.address_file.empty()) current_ = places_.at(0);
    return false;
  }
  Search().Begin("");
  const LeaderSearch::Found found = Search().Await(1500ms);
  Search().End();
  // A standby passes requests on, to a leader that this host may not reach.
  const std::string& next = found.leader.empty() ? found.standby : found.leader;
  if (!next.empty()) current_ = next;
  return !next.empty();
}

}  // namespace muster::client
