// Fetches what `muster top` shows, and keeps it fresh, through the public API alone.
#pragma once

#include <deque>
#include <mutex>
#include <thread>

#include "apiclient/client.h"
#include "client/top/model.h"
#include "common/os/files.h"
#include "joblog/log_lines.h"

namespace muster::top {

// Fetches Pictures and performs Actions, with blocking calls.
class PageFetcher {
 public:
  explicit PageFetcher(client::Client client) : client_(std::move(client)) {}

  // Fetches the data for `query`. If only the page is refused, as for a job that does not exist, the call
  // succeeds and PageData::refusal says why.
  Result<PageData> Take(const Query& query);
  // Long-polls for up to 2 s, until something may have changed since `last`.
  Status AwaitNews(const PageData& last);
  Status Perform(const Action& action);
  client::Client& client() { return client_; }

 private:
  struct Log {
    pb::ReadLogsRequest request = {};
    std::map<uint32_t, std::pair<std::string, LineAssembler>> streams = {};
    std::deque<LogLine> lines = {};
    size_t dropped = 0;
    bool complete = false;
  };

  Status TakePage(PageData& picture);
  Status TakeJob(PageData& picture);
  Status ReadLog(uint32_t wait_ms);

  client::Client client_;
  Log log_;
};

// Runs a PageFetcher on a thread of its own, so that keys work while the scheduler does not answer.
class Feed {
 public:
  // `orders` wakes the feed's thread, and `news` wakes the caller's.
  Feed(PageFetcher photographer, Query query, Pipe orders, Pipe news);
  Feed(const Feed&) = delete;
  Feed& operator=(const Feed&) = delete;
  ~Feed();

  // Switches to fetching `query`. Does not block.
  void Ask(const Query& query);
  // Queues `action`. Its outcome arrives through Collect, as State::notice.
  void Order(Action action);
  // Readable when Collect has something.
  [[nodiscard]] int fd() const { return news_.read.get(); }
  // Copies the newest picture, notice and outage into `state`.
  void Collect(State& state);

 private:
  void Run();
  void Tell(const std::function<void()>& change);

  PageFetcher fetcher_;
  Pipe orders_;
  Pipe news_;
  // Guards the fields from `query_` to `outage_`.
  std::mutex mutex_;
  Query query_;
  std::vector<Action> actions_;
  bool closing_ = false;
  std::shared_ptr<const PageData> picture_;
  std::string notice_;
  std::string outage_;
  std::thread thread_;
};

}  // namespace muster::top
