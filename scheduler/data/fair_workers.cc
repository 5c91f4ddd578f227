#include "scheduler/data/fair_workers.h"

#include <optional>
#include <tuple>

namespace muster::scheduler {

void FairWorkers::Dispatch() {
  while (!idle_.empty() || workers_.size() < threads_) {
    const auto rank = [](const User& user, const Job& job) {
      return std::tuple(user.running, user.last_turn, job.running, job.last_turn);
    };
    User* user = nullptr;
    Job* job = nullptr;
    for (auto& [name, each_user] : users_) {
      for (auto& [id, each_job] : each_user.jobs) {
        if (each_job.waiting.empty() || each_user.running + 1 >= threads_ || 2 * each_job.running >= threads_)
          continue;
        if (job == nullptr || rank(each_user, each_job) < rank(*user, *job))
          std::tie(user, job) = std::pair(&each_user, &each_job);
      }
    }
    if (job == nullptr) return;
    if (idle_.empty()) idle_.push_back(&workers_.emplace_back(loop_));
    ++user->running;
    ++job->running;
    user->last_turn = job->last_turn = ++turns_;
    job->waiting.front()(*idle_.back());
    job->waiting.pop_front();
    idle_.pop_back();
  }
}

void FairWorkers::Finish(const Asker& asker, net::Worker& worker) {
  User& user = users_.at(asker.user);
  Job& job = user.jobs.at(asker.job);
  --user.running;
  if (--job.running == 0 && job.waiting.empty()) user.jobs.erase(asker.job);
  if (user.jobs.empty()) users_.erase(asker.user);
  idle_.push_back(&worker);
  Dispatch();
}

}  // namespace muster::scheduler
