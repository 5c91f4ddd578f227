#include "scheduler/diagnosis/stragglers.h"

#include <algorithm>

#include "common/base/format.h"

namespace muster::diagnosis {

void Stragglers::Observe(std::span<const ReplicaActivity> activities, Millis now, Millis span) {
  for (size_t at = 0; at < activities.size(); ++at) {
    for (size_t gpu = 0; gpu < activities[at].gpus.size() && !activities[at].shares_gpu; ++gpu) {
      constexpr uint32_t kBusyPercent = 50;
      const pb::GpuReading& reading = *activities[at].gpus[gpu];
      Load& load = loads_[{at, gpu}];
      load.sum += reading.utilization_percent();
      ++load.count;
      if (reading.utilization_percent() < kBusyPercent || !reading.has_clock_mhz()) continue;
      ++load.busy_count;
      load.clock_sum += reading.clock_mhz();
      if (reading.throttled_by().empty()) continue;
      ++load.throttled_count;
      load.throttled_by = reading.throttled_by();
    }
  }
  const bool is_comparable = first_.size() == activities.size();
  if (is_comparable && now - began_ < span / 3) return;
  const std::optional<Straggler> slowest = is_comparable ? FindSlowest(activities) : std::nullopt;
  streak_ = !slowest ? 0
            : slowest->activity_index == suspect_.activity_index && slowest->worker == suspect_.worker
                ? streak_ + 1
                : 1;
  if (slowest) suspect_ = *slowest;
  first_.clear();
  for (const ReplicaActivity& activity : activities) first_.push_back(*activity.sample);
  loads_.clear();
  began_ = now;
}

const Stragglers::Score* Stragglers::FindLow(std::vector<Score>& scores, double margin, double& median) {
  if (scores.size() < 2) return nullptr;
  std::ranges::sort(scores, {}, &Score::value);
  median = scores[scores.size() / 2].value;
  const auto is_low = [&](const Score& score) {
    return score.value < median / 2 && score.value + margin < median;
  };
  return is_low(scores[0]) && !is_low(scores[1]) ? scores.data() : nullptr;
}

// A throttled GPU is as busy as its peers, which wait for it in a spinning kernel. Only its clock tells.
std::optional<Straggler> Stragglers::FindThrottled(std::span<const ReplicaActivity> activities) const {
  constexpr double kSlow = 0.75;
  struct Clock {
    double mhz;
    std::pair<size_t, size_t> place;
  };
  std::vector<Clock> clocks;
  for (const auto& [place, load] : loads_) {
    if (load.busy_count > 0 && place.first < activities.size())
      clocks.push_back({load.clock_sum / load.busy_count, place});
  }
  if (clocks.size() < 2) return std::nullopt;
  // In steps, so that of several GPUs that are about as slow the same one is named each time.
  std::ranges::stable_sort(clocks, {}, [](const Clock& clock) { return static_cast<int>(clock.mhz / 100); });
  const double usual = clocks[clocks.size() / 2].mhz;
  const auto [at, gpu] = clocks[0].place;
  const Load& load = loads_.at(clocks[0].place);
  const auto& workers = activities[at].sample->workers();
  if (clocks[0].mhz >= kSlow * usual || 2 * load.throttled_count <= load.busy_count || workers.empty())
    return std::nullopt;
  const auto& worker =
      workers[std::cmp_equal(workers.size(), activities[at].gpus.size()) ? static_cast<int>(gpu) : 0];
  return Straggler{at, worker.rank(), worker.worker(),
                   Format("its GPU is slowed to {:.0f} MHz by {}, and theirs run at {:.0f}", clocks[0].mhz,
                          load.throttled_by, usual)};
}

// In a synchronous gang all ranks advance alike, and the slow one is the one that the others wait for.
std::optional<Straggler> Stragglers::FindSlowest(std::span<const ReplicaActivity> activities) const {
  std::vector<Score> waiting;
  std::vector<Score> loaded;
  std::vector<Score> printing;
  bool any_moves = false;
  for (size_t at = 0; at < activities.size(); ++at) {
    const pb::ActivitySample& sample = *activities[at].sample;
    any_moves |= sample.output_bytes() != first_[at].output_bytes() || sample.cpu_ms() > first_[at].cpu_ms();
    for (int local = 0; local < sample.workers_size(); ++local) {
      const pb::ActivitySample::Worker& worker = sample.workers(local);
      const auto before =
          std::ranges::find(first_[at].workers(), worker.worker(), &pb::ActivitySample::Worker::worker);
      if (before == first_[at].workers().end() || worker.looks() <= before->looks()) return std::nullopt;
      const Straggler who{at, worker.rank(), worker.worker()};
      waiting.push_back({who, 100.0 * static_cast<double>(worker.waits() - before->waits()) /
                                  static_cast<double>(worker.looks() - before->looks())});
      if (worker.output_bytes() > before->output_bytes())
        printing.push_back({who, static_cast<double>(worker.output_bytes() - before->output_bytes())});
      const auto load = loads_.find({at, local});
      if (load != loads_.end() && std::cmp_equal(activities[at].gpus.size(), sample.workers_size()))
        loaded.push_back({who, load->second.sum / load->second.count});
    }
  }
  if (!any_moves) return std::nullopt;
  if (auto throttled = FindThrottled(activities)) return throttled;
  double median = 0;
  const auto because = [](const Score& score, std::string evidence) {
    return Straggler{score.who.activity_index, score.who.rank, score.who.worker, std::move(evidence)};
  };
  if (const Score* low = FindLow(loaded, 30, median))
    return because(*low,
                   Format("its GPU is busy {:.0f}% of the time, and theirs {:.0f}%", low->value, median));
  if (const Score* low = FindLow(waiting, 30, median))
    return because(*low, Format("they wait {:.0f}% of the time, and it {:.0f}%", median, low->value));
  // Of two, the first may just have more to say.
  if (printing.size() < 3 || printing.size() != waiting.size()) return std::nullopt;
  if (const Score* low = FindLow(printing, 0, median))
    return because(*low, Format("it prints {:.0f}% as much", 100 * low->value / median));
  return std::nullopt;
}

}  // namespace muster::diagnosis
