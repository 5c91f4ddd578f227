// Simulated time and chance.
#pragma once

#include <functional>
#include <map>
#include <random>
#include <stdexcept>

#include "common/base/format.h"
#include "common/base/units.h"

namespace muster::sim {

// An invariant does not hold.
struct Violation : std::runtime_error {
  using std::runtime_error::runtime_error;
};

template <typename... Args>
void Expect(bool holds, int invariant, fmt::format_string<const Args&...> what, const Args&... args) {
  if (!holds) throw Violation(Format("invariant {}: {}", invariant, Format(what, args...)));
}

class Timeline {
 public:
  explicit Timeline(uint64_t seed) : random_(seed) {}

  [[nodiscard]] Millis now() const { return now_; }
  // By a wall clock that is off by `error`.
  [[nodiscard]] int64_t WallMicros(Millis error) const {
    return (now_ + error + std::chrono::days(7)).count() * 1000;
  }
  // Tasks for the same moment run in the order given.
  void At(Millis when, std::function<void()> task) { tasks_.emplace(std::max(when, now_), std::move(task)); }
  void After(Millis delay, std::function<void()> task) { At(now_ + delay, std::move(task)); }
  void RunUntil(Millis end) {
    while (!tasks_.empty() && tasks_.begin()->first <= end) {
      const auto next = tasks_.extract(tasks_.begin());
      now_ = next.key();
      next.mapped()();
    }
    now_ = end;
  }

  // From 0 to `count` - 1. The standard distributions differ between libraries, and a seed must not.
  uint32_t Pick(uint64_t count) { return static_cast<uint32_t>(random_() % count); }
  bool OneIn(uint64_t count) { return Pick(count) == 0; }
  Millis UpTo(Millis most) { return Millis(Pick(most.count() + 1)); }

 private:
  std::mt19937_64 random_;
  Millis now_{};
  std::multimap<Millis, std::function<void()>> tasks_;
};

}  // namespace muster::sim
