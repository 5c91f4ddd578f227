#include "scheduler/policy/ledger.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace muster::policy {
namespace {

constexpr double kForgotten = 1e-6;

double InSeconds(Millis length) { return std::chrono::duration<double>(length).count(); }

}  // namespace

void Ledger::Advance(Millis now, Millis half_life) {
  mean_life_s_ = InSeconds(half_life) / std::numbers::ln2;
  if (now == now_) return;
  const double decay = Decay(std::exchange(now_, now));
  for (auto& [account_key, meter] : meters_)
    meter.used = meter.used * decay + meter.rate * mean_life_s_ * (1 - decay);
  std::erase_if(meters_,
                [](const auto& entry) { return entry.second.rate == 0 && entry.second.used < kForgotten; });
}

void Ledger::Charge(const AccountKey& account_key, double gpu_seconds, Millis when) {
  meters_[account_key].used += gpu_seconds * Decay(when);
}

void Ledger::ChangeRate(const AccountKey& account_key, double weight, Millis when) {
  Meter& meter = meters_[account_key];
  meter.used += weight * mean_life_s_ * (1 - Decay(when));
  meter.rate += weight;
}

void Ledger::NoteRunTime(Millis length) {
  constexpr double kMemory = 16;
  usual_run_s_ +=
      (InSeconds(std::clamp<Millis>(length, Millis(1), std::chrono::hours(1))) - usual_run_s_) / kMemory;
}

double Ledger::Decay(Millis since) const {
  return std::exp(-InSeconds(std::max(now_ - since, Millis(0))) / mean_life_s_);
}

}  // namespace muster::policy
