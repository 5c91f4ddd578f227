// A reducer's session with one set of workers: it sums their shards and sends each worker the result. A
// session lasts from the first worker's joining until the last has left or an error occurs.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <vector>

#include "reducer/socket.h"
#include "reducer/wire.h"

namespace reducer {

class Session {
 public:
  // Adds a worker whose greeting has been verified. A greeting that contradicts the others fails the session.
  void Join(Socket socket, const Greeting& greeting);
  // Appends one pollfd for each worker. Pass the same size() entries to Serve after the poll.
  void Watch(std::vector<pollfd>& watched) const;
  void Serve(std::span<const pollfd> outcome);

  [[nodiscard]] size_t size() const { return workers_.size(); }
  // When to call Serve and is_over even if no socket is ready.
  [[nodiscard]] Clock::time_point deadline() const { return deadline_; }
  // Whether new workers must go to another session, because this one has failed or lost a worker.
  [[nodiscard]] bool is_closed() const { return is_closed_; }
  // Whether the session can be destroyed: all workers have left, or have had time to read its error.
  [[nodiscard]] bool is_over() const;

 private:
  struct Worker {
    // The bytes of `input` that have been received and not yet consumed.
    [[nodiscard]] size_t held() const { return end - begin; }

    // Has no descriptor once the worker has disconnected.
    Socket socket;
    std::vector<char> input;
    size_t begin = 0;
    size_t end = 0;
    // The frames still to send. All workers share one copy of each frame.
    std::deque<std::shared_ptr<const std::string>> output = {};
    size_t sent = 0;
  };

  void Read(Worker& worker);
  static void Write(Worker& worker);
  void Broadcast(const std::shared_ptr<const std::string>& frame);
  void Fail(const std::string& why);
  // Whether every worker has sent `bytes` unconsumed bytes. Fails the session if a sum is waiting for a
  // worker that has left.
  bool AllHold(size_t bytes);
  bool TakeRequest();
  bool SumChunk();
  // Names the ranks that hold up the current sum, for an error message.
  [[nodiscard]] std::string NameTheLate() const;

  // By rank.
  std::multimap<uint32_t, Worker> workers_;
  uint32_t expected_ = 0;
  Millis timeout_ = Millis::max();
  Request request_;
  uint64_t bytes_left_ = 0;
  Clock::time_point deadline_ = Clock::time_point::max();
  bool is_closed_ = false;
  bool has_failed_ = false;
};

std::string MakeFrame(Frame::Kind kind, const std::string& text);

}  // namespace reducer
