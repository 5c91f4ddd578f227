// The places at which a client may find the cluster's leader, and the one that it uses now. A place is the
// path of a socket, or HOST:PORT. Not thread-safe.
#pragma once

#include "apiclient/endpoint.h"
#include "apiclient/leader_search.h"

namespace muster::client {

class SchedulerPlaces {
 public:
  explicit SchedulerPlaces(Endpoint endpoint) : endpoint_(std::move(endpoint)) {}

  Result<net::HttpClient> Connect(const net::Patience& patience);
  // Call it before each call. The result, unless it is empty, is for Patience::is_still_wanted: it turns
  // false once the leader is known to be elsewhere.
  std::function<bool()> Watch();
  // `schedulers` is the answer's kSchedulersHeader.
  void OnAnswer(const std::string& schedulers);
  // For a call that found its scheduler unavailable. Looks for another for a moment, and returns whether any
  // is there.
  bool OnOutage();

  [[nodiscard]] const Endpoint& endpoint() const { return endpoint_; }
  // Empty before the first call.
  [[nodiscard]] const std::string& current() const { return current_; }

 private:
  [[nodiscard]] std::string ToldAddress() const;
  void SetPlaces(std::vector<std::string> places);
  LeaderSearch& Search();

  Endpoint endpoint_;
  std::vector<std::string> places_;
  std::string current_;
  // The schedulers as they were last learned, and what the file of learned ones has.
  std::string learned_;
  std::string remembered_;
  std::unique_ptr<LeaderSearch> search_;
};

}  // namespace muster::client
