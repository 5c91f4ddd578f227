#include "scheduler/controllers/utilization_sampler.h"

#include <future>

#include "common/base/timestamps.h"
#include "scheduler/views/overview.h"

namespace muster::scheduler {
namespace {

pb::Sample SampleOf(const core::State& state, const pb::JobRecord& job) {
  pb::Sample sample;
  if (const GpuLoad load = LoadOf(state, job); load.percent) {
    sample.set_gpu_percent(*load.percent);
    sample.set_gpu_memory_mib(load.memory_mib);
  }
  for (int position = 0; position < job.attempt().replicas_size(); ++position) {
    const auto node = state.nodes.find(job.attempt().replicas(position).node());
    if (node == state.nodes.end() || !node->second.connected) continue;
    const auto live = node->second.usage.find({job.attempt().uid(), position});
    if (live == node->second.usage.end()) continue;
    sample.set_memory_mib(sample.memory_mib() + static_cast<double>(live->second.usage.memory_mib()));
    if (const auto cpus = live->second.cpus) sample.set_cpus(sample.cpus() + *cpus);
  }
  return sample;
}

pb::Sample SampleOf(const pb::Overview& overview) {
  pb::Sample sample;
  const pb::Overview::Gpus& gpus = overview.gpus();
  if (gpus.total() > 0) sample.set_gpus_held_percent(100.0 * (gpus.busy() + gpus.idle()) / gpus.total());
  if (gpus.has_percent()) sample.set_gpu_percent(gpus.percent());
  sample.set_cpus(static_cast<double>(overview.cpus_allocated()));
  sample.set_waiting_jobs(static_cast<double>(overview.waiting_jobs()));
  return sample;
}

}  // namespace

UtilizationSampler::UtilizationSampler(net::Executor& loop, Engine& engine, const Config& config)
    : loop_(loop),
      engine_(engine),
      config_(config),
      timer_(loop),
      history_(config.state_dir + "/history",
               static_cast<uint32_t>(config.history_interval / std::chrono::seconds(1))) {
  engine.Observe([this](const Committed&, const core::Effects& effects) {
    for (const pb::Record& record : effects.records) {
      if (record.event().event().kind() == pb::Event::ENDED) ++ended_.at(record.event().event().state());
      if (record.has_removal()) {
        sampled_.erase(record.removal().job());
        worker_.Post([this, id = record.removal().job()] { history_.Remove(id); });
      } else if (record.has_job() && !record.job().has_allocation() &&
                 sampled_.erase(record.job().id()) != 0) {
        worker_.Post([this, id = record.job().id()] { history_.Close(id); });
      }
    }
  });
  SampleAfter(config.history_interval);
}

void UtilizationSampler::SampleAfter(Millis delay) {
  timer_.Start(delay,
               [this] { engine_.WhenCommitted(std::bind_front(&UtilizationSampler::TakeSamples, this)); });
}

void UtilizationSampler::TakeSamples(const Committed& committed) {
  const Millis start = loop_.Now();
  const core::State& state = committed.state;
  std::map<uint64_t, pb::Sample> samples = {
      {monitor::kCluster, SampleOf(MakeOverview(committed, {}, config_.idle_gpu_after))}};
  for (const auto& [id, holder] : state.policy.queue_state().holders()) {
    pb::Sample sample = SampleOf(state, state.jobs.at(id));
    if (!sample.has_gpu_percent() && !sample.has_memory_mib()) continue;
    samples[id] = std::move(sample);
    sampled_.insert(id);
  }
  worker_.Post([this, samples = std::move(samples), now_s = loop_.WallMicros() / 1'000'000]() mutable {
    for (auto& [id, sample] : samples) {
      sample.set_time_s(now_s);
      history_.Add(id, sample);
    }
  });
  // However large the cluster, this takes no more than a hundredth of the scheduler's time.
  SampleAfter(std::max(config_.history_interval, 100 * (loop_.Now() - start)));
}

void UtilizationSampler::Read(uint64_t id, uint32_t span_s, std::function<void(Result<pb::Series>)> done) {
  net::RunOn(worker_, loop_, [this, id, span_s] { return history_.Read(id, span_s); }, std::move(done));
}

void UtilizationSampler::Save() {
  std::promise<void> saved;
  worker_.Post([&] {
    history_.SaveAll();
    saved.set_value();
  });
  saved.get_future().wait();
}

}  // namespace muster::scheduler
