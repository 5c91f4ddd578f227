// Parses --dependency, which makes a job wait for other jobs.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "common/base/result.h"

namespace muster::jobspec {

inline constexpr size_t kMaxDependencies = 1000;

struct Dependency {
  struct Term {
    // after, afterany, afterok, afternotok, aftercorr or singleton.
    std::string type;
    // The id or name of the job to wait for. Empty for singleton.
    std::string job = {};
    // Only for `after`: the delay, which users write in minutes, as in after:19+5.
    uint32_t delay_s = 0;
  };
  std::vector<Term> terms;
  // True if one term is enough, false if all must hold.
  bool any = false;
};

// Slurm's form: "afterok:17:18,after:19+5", or with ? for "or". Empty text has no terms.
Result<Dependency> ParseDependency(std::string_view text);

}  // namespace muster::jobspec
