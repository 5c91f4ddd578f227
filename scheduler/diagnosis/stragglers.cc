#include "scheduler/diagnosis/stragglers.h"

#include <algorithm>

#include "common/base/format.h"

namespace muster::diagnosis {

void Stragglers::Observe(std::span<const ReplicaActivity> activities, Millis now, Millis span) {
  for (size_t at = 0; at < activities.size(); ++at) {
    for (size_t gpu = 0; gpu < activities[at].gpus.size(); ++gpu) {
      Load& load = loads_[{at, gpu}];
      load = {load.sum + activities[at].gpus[gpu]->utilization_percent(), load.count + 1};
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
