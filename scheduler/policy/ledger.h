// The fair-share ledger: how much each user of each project has used, with old usage decaying exponentially.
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
    // What the account holds now, in the unit of Amount::weight.
    double rate = 0;
  };

  // Brings all meters up to `now`; the other calls work as of the last Advance. A step back in time adds no
  // usage and no decay.
  void Advance(Millis now, Millis half_life);
  void Charge(const AccountKey& account_key, double gpu_seconds, Millis when);
  // Records that what the account holds changed by `weight` at the time `when`.
  void ChangeRate(const AccountKey& account_key, double weight, Millis when);
  // Feeds a job's run time into the moving average that Projected uses.
  void NoteRunTime(Millis length);

  // Past usage, plus what the account's running jobs will use in an average run time. Counting that in
  // advance shares out a burst of starts too.
  [[nodiscard]] double Projected(const Meter& meter) const { return meter.used + meter.rate * usual_run_s_; }
  [[nodiscard]] const std::map<AccountKey, Meter>& meters() const { return meters_; }

 private:
  // The fraction that remains now of a charge made at `since`.
  [[nodiscard]] double Decay(Millis since) const;

  std::map<AccountKey, Meter> meters_;
  Millis now_{};
  double mean_life_s_ = 1;
  double usual_run_s_ = 1;
};

}  // namespace muster::policy
