// A worker's side of the reducer protocol: it sends each reducer one shard of a tensor, and gets back the sum
// of that shard over all workers.
#pragma once

#include <vector>

#include "reducer/socket.h"
#include "reducer/wire.h"

namespace reducer {

// Errors are thrown, and the client must not be used after one. Use it from one thread at a time.
class Client {
 public:
  // Connects to every reducer. `addresses` is a comma-separated list of IP:PORT, as in MUSTER_REDUCERS.
  Client(const std::string& addresses, uint32_t rank, uint32_t workers, Millis timeout);

  // Replaces `data` with its sum over all workers, and blocks until then. All workers must make the same
  // calls in the same order.
  void Sum(void* data, uint64_t elements, Type type);

 private:
  struct Link {
    std::string address;
    Socket socket;
    std::string header = {};
    std::span<char> unsent = {};
    std::span<char> unreceived = {};
    Frame frame = {};
    // The bytes of `frame` that have arrived, and the bytes of its data that are still to come.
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
