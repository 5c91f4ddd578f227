// Turns the bodies of requests into messages, and messages into answers. JSON is slow to read and to write,
// so that is done on other threads: one for large bodies, which would hold up the usual ones.
#pragma once

#include <google/protobuf/message.h>

#include "common/net/executor.h"
#include "common/net/http.h"

namespace muster::scheduler {

class Bodies {
 public:
  using Message = google::protobuf::Message;

  explicit Bodies(net::Executor& loop) : loop_(loop), usual_worker_(loop), large_worker_(loop) {}

  // Fills `request`, and then calls `done`, at once or later. Refuses fields that this release does not know.
  void Read(const net::HttpRequest& http, std::shared_ptr<Message> request,
            std::function<void(const Status&)> done);
  void Answer(std::shared_ptr<const Message> response, bool protobuf, net::Respond respond);

 private:
  net::Worker& WorkerFor(size_t bytes);

  net::Executor& loop_;
  net::Worker usual_worker_;
  net::Worker large_worker_;
};

}  // namespace muster::scheduler
