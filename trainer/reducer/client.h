// A worker's side: it sends each reducer one shard, and gets the sum of that shard back.
#pragma once

#include <vector>

#include "reducer/socket.h"
#include "reducer/wire.h"

namespace reducer {

// Errors are thrown, and after one it is spent. Use it from one thread at a time.
class Client {
 public:
  // `addresses` are as in MUSTER_REDUCERS.
  Client(const std::string& addresses, uint32_t rank, uint32_t workers, Millis timeout);

  // In place. All workers must make the same calls in the same order.
  void Sum(void* data, uint64_t elements, Type type);

 private:
  struct Link {
    std::string address;
    Socket socket;
    std::string header = {};
    std::span<char> unsent = {};
    std::span<char> unreceived = {};
    Frame frame = {};
    // Of `frame` itself, and of the data that follows it.
    size_t frame_received = 0;
    size_t data_left = 0;
  };

  void ReceiveAll(const Link& link, void* into, size_t bytes) const;
  void ThrowIfError(const Link& link) const;
  void ReceiveSome(Link& link) const;

  std::vector<Link> links_;
  Millis patience_;
  uint32_t sequence_ = 0;
};

}  // namespace reducer
