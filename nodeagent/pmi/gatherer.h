// Lets each of a step's replicas contribute some bytes, and gives each of them all contributions. They meet
// at the step's first replica. Thread-safe. It must live as long as the process, as its threads are never
// joined.
#pragma once

#include <functional>
#include <future>
#include <map>
#include <mutex>

#include "common/os/files.h"

namespace muster::pmi {

// Fails if nothing listens there. `address` is numeric.
Result<Fd> ConnectTo(const std::string& address, uint32_t port);

class Gatherer {
 public:
  using Done = std::function<void(std::string all)>;

  // Replicas show each other `key`.
  explicit Gatherer(std::string key) : key_(std::move(key)) {}

  // On the first replica: serves the others, which connect to `listener`.
  void Lead(int listener);
  // On any other: takes part through this connection to the first.
  void Follow(Fd connection);
  // Calls `done`, on any thread, once `count` replicas have joined `topic`. Does not block, even before Lead
  // or Follow. A replica joins a topic again only after that.
  void Join(const std::string& topic, uint32_t count, std::string data, Done done);

 private:
  struct Round {
    std::string all;
    std::vector<int> members;
  };

  void Serve(int connection, bool is_own);
  void TakeAnswers(int connection);

  const std::string key_;
  std::promise<int> connected_;
  std::shared_future<int> connection_ = connected_.get_future();
  std::mutex sending_;
  // Guards the next two.
  std::mutex joins_mutex_;
  std::map<std::string, Done> joins_;
  bool leader_is_gone_ = false;
  // Guards the rounds, and the sending of their answers.
  std::mutex rounds_mutex_;
  std::map<std::string, Round> rounds_;
};

}  // namespace muster::pmi
