// One set of workers, from the first that joins until the last has left or something goes wrong.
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
  void Join(Socket socket, const Greeting& greeting);
  // Adds what it waits for, in the order in which Serve reads the outcome.
  void Watch(std::vector<pollfd>& watched) const;
  void Serve(std::span<const pollfd> outcome);

  [[nodiscard]] size_t size() const { return workers_.size(); }
  [[nodiscard]] Clock::time_point deadline() const { return deadline_; }
  // It takes nobody else: it has failed, or one of its workers has left.
  [[nodiscard]] bool is_closed() const { return is_closed_; }
  [[nodiscard]] bool is_over() const;

 private:
  struct Worker {
    [[nodiscard]] size_t held() const { return end - begin; }

    // Without a descriptor once it has gone.
    Socket socket;
    std::vector<char> input;
    size_t begin = 0;
    size_t end = 0;
    // All workers share each frame.
    std::deque<std::shared_ptr<const std::string>> output = {};
    size_t sent = 0;
  };

  void Read(Worker& worker);
  static void Write(Worker& worker);
  void Broadcast(const std::shared_ptr<const std::string>& frame);
  void Fail(const std::string& why);
  // Whether all have sent so much. If one that has left never will, it fails.
  bool AllHold(size_t bytes);
  bool TakeRequest();
  bool SumChunk();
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
