#include "scheduler/api/long_polls.h"

namespace muster::scheduler {

LongPolls::LongPolls(net::Executor& loop, Engine& engine) : loop_(loop) {
  engine.Observe([this](const Committed&, const core::Effects& effects) { OnCommit(effects); });
}

void LongPolls::Add(Interest interest, Millis timeout, Wake wake) {
  const uint64_t id = ++last_id_;
  if (interest.jobs.empty()) interest.jobs.emplace_back();
  for (const std::string& job : interest.jobs) index_.emplace(job, id);
  Poll& poll = polls_[id] = {std::move(interest), std::move(wake), std::make_unique<net::Timer>(loop_)};
  poll.timeout->Start(std::min(timeout, kLongestWait), [this, id] { Finish(id, {}); });
}

void LongPolls::OnOutput(uint64_t job, uint32_t step) {
  for (const uint64_t id : WaitingFor(StepTopic(job, step))) Finish(id, {});
}

void LongPolls::OnCommit(const core::Effects& effects) {
  std::map<uint64_t, std::vector<pb::Event>> news;
  for (const pb::Record& record : effects.records) {
    if (record.step().has_ended()) {
      for (const uint64_t id : WaitingFor(StepTopic(record.step().job(), record.step().number())))
        news.try_emplace(id);
    }
    const pb::ExperimentRecord& experiment =
        record.has_experiment() ? record.experiment() : record.experiment_removed();
    if (experiment.has_ended_at()) {
      for (const uint64_t id : WaitingFor(ExperimentTopic(experiment.id()))) news.try_emplace(id);
    }
    if (!record.has_event()) continue;
    const pb::Event& event = record.event().event();
    for (const std::string& job : std::set<std::string>{"", event.job()}) {
      for (const uint64_t id : WaitingFor(job)) news[id].push_back(event);
    }
  }
  for (auto& [id, events] : news) Finish(id, std::move(events));
}

std::vector<uint64_t> LongPolls::WaitingFor(const std::string& job) const {
  std::vector<uint64_t> ids;
  for (auto entry = index_.lower_bound({job, 0}); entry != index_.end() && entry->first == job; ++entry) {
    ids.push_back(entry->second);
  }
  return ids;
}

void LongPolls::Finish(uint64_t id, std::vector<pb::Event> events) {
  const auto entry = polls_.extract(id);
  for (const std::string& job : entry.mapped().interest.jobs) index_.erase({job, id});
  entry.mapped().wake(std::move(events));
}

}  // namespace muster::scheduler
