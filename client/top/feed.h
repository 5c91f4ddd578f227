// Keeps a picture fresh, through the public API alone.
#pragma once

#include <deque>
#include <mutex>
#include <thread>

#include "apiclient/client.h"
#include "client/top/model.h"
#include "common/os/files.h"
#include "joblog/log_lines.h"

namespace muster::top {

// It blocks.
class Photographer {
 public:
  explicit Photographer(client::Client client) : client_(std::move(client)) {}

  // An error is of the connection or the token. A page's own is in the picture.
  Result<Picture> Take(const Query& query);
  // Until something may have changed.
  Status AwaitNews(const Picture& last);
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

  Status TakePage(Picture& picture);
  Status TakeJob(Picture& picture);
  Status ReadLog(uint32_t wait_ms);

  client::Client client_;
  Log log_;
};

// The same on a thread of its own, so that keys are heard while the scheduler is away.
class Feed {
 public:
  Feed(Photographer photographer, Query query, Pipe orders, Pipe news);
  Feed(const Feed&) = delete;
  Feed& operator=(const Feed&) = delete;
  ~Feed();

  void Ask(const Query& query);
  void Order(Action action);
  // Readable when Collect has something.
  [[nodiscard]] int fd() const { return news_.read.get(); }
  void Collect(State& state);

 private:
  void Run();
  void Tell(const std::function<void()>& change);

  Photographer photographer_;
  Pipe orders_;
  Pipe news_;
  std::mutex mutex_;
  Query query_;
  std::vector<Action> actions_;
  bool closing_ = false;
  std::shared_ptr<const Picture> picture_;
  std::string notice_;
  std::string outage_;
  std::thread thread_;
};

}  // namespace muster::top
