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
    // An id or a name. Empty for singleton.
    std::string job = {};
    uint32_t delay_s = 0;
  };
  std::vector<Term> terms;
  // One term will do.
  bool any = false;
};

// Slurm's form: "afterok:17:18,after:19+5", or with ? for "or". Empty text has no terms.
Result<Dependency> ParseDependency(std::string_view text);

}  // namespace muster::jobspec
