// Asks several schedulers which of them leads, each on a thread of its own, since a host that has died keeps
// its callers waiting.
#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>

#include "common/net/http_client.h"

namespace muster::client {

// Use it from one thread.
class LeaderSearch {
 public:
  using Connect = std::function<Result<net::HttpClient>(const std::string& place, const net::Patience&)>;
  struct Found {
    // Each is empty until one has answered so since Begin.
    std::string leader;
    std::string standby;
  };

  LeaderSearch(const std::vector<std::string>& places, const Connect& connect);
  LeaderSearch(const LeaderSearch&) = delete;
  LeaderSearch& operator=(const LeaderSearch&) = delete;
  ~LeaderSearch();

  // Between these two it asks again and again, less often as time passes. It does not ask `skipped`.
  void Begin(std::string skipped);
  void End();
  // Returns early once it has found a leader.
  Found Await(Millis timeout);

 private:
  void Ask(const std::string& place, const Connect& connect);
  [[nodiscard]] bool IsCurrent(uint64_t round) const { return round == round_ && !is_closing_; }

  std::mutex mutex_;
  std::condition_variable changed_;
  // Odd between Begin and End.
  uint64_t round_ = 0;
  Millis began_at_{};
  std::string skipped_;
  Found found_;
  bool is_closing_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace muster::client
