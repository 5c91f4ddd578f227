// Who has used how much, with the past counting less and less.
#pragma once

#include <map>
#include <string>

#include "scheduler/policy/rules.h"

namespace muster::policy {

struct AccountKey {
  std::string project;
  std::string user;

  auto operator<=>(const AccountKey&) const = default;
};

class Ledger {
 public:
  struct Meter {
    // In GPU seconds, decayed.
    double used = 0;
    // What it holds now, as Amount::weight.
    double rate = 0;
  };

  // All other calls are as of the last of these. Time that runs backwards counts for nothing.
  void Advance(Millis now, Millis half_life);
  void Charge(const AccountKey& account_key, double gpu_seconds, Millis when);
  // What it holds changed by `weight` at that time.
  void ChangeRate(const AccountKey& account_key, double weight, Millis when);
  void NoteRunTime(Millis length);

  // With what it is bound to use of what it holds, so that a burst of starts is shared out too.
  [[nodiscard]] double Projected(const Meter& meter) const { return meter.used + meter.rate * usual_run_s_; }
  [[nodiscard]] const std::map<AccountKey, Meter>& meters() const { return meters_; }

 private:
  // What is left of a charge at that time.
  [[nodiscard]] double Decay(Millis since) const;

  std::map<AccountKey, Meter> meters_;
  Millis now_{};
  double mean_life_s_ = 1;
  double usual_run_s_ = 1;
};

}  // namespace muster::policy
