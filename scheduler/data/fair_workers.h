// Threads that users take turns on, as do each user's jobs. Calls and their callbacks are on the event loop's
// thread.
#pragma once

#include <deque>
#include <map>
#include <string>
#include <vector>

#include "common/net/executor.h"

namespace muster::scheduler {

// For whom work is done. `job` is 0 for a person.
struct Asker {
  std::string user;
  uint64_t job = 0;
};

class FairWorkers {
 public:
  // Threads start when they are first needed. One user leaves one of them free, and one job half.
  FairWorkers(net::Executor& loop, size_t threads) : loop_(loop), threads_(threads) {}

  // As net::RunOn, but tasks may run at the same time, and end in any order.
  template <typename Work, typename Done>
  void Run(const Asker& asker, Work work, Done done) {
    users_[asker.user].jobs[asker.job].waiting.emplace_back(
        [this, asker, work = std::move(work), done = std::move(done)](net::Worker& worker) mutable {
          net::RunOn(worker, loop_, std::move(work),
                     [this, asker, &worker, done = std::move(done)](auto&& result) mutable {
                       Finish(asker, worker);
                       done(std::forward<decltype(result)>(result));
                     });
        });
    Dispatch();
  }

 private:
  struct Share {
    size_t running = 0;
    uint64_t last_turn = 0;
  };
  struct Job : Share {
    std::deque<std::function<void(net::Worker&)>> waiting;
  };
  struct User : Share {
    std::map<uint64_t, Job> jobs;
  };

  void Dispatch();
  void Finish(const Asker& asker, net::Worker& worker);

  net::Executor& loop_;
  const size_t threads_;
  std::map<std::string, User> users_;
  uint64_t turns_ = 0;
  std::vector<net::Worker*> idle_;
  std::deque<net::Worker> workers_;
};

}  // namespace muster::scheduler
