// Expands the % placeholders in the file names of --output and similar options.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "common/base/result.h"

namespace muster::jobspec {

// The values of the placeholders, for one process.
struct OutputFacts {
  uint64_t job = 0;        // %j
  std::string name;        // %x
  std::string user;        // %u
  std::string node;        // %N
  std::string replica;     // %r
  uint32_t node_rank = 0;  // %n
  uint32_t rank = 0;       // %t
  // For an element of an array. `array` is 0 for any other job.
  uint64_t array = 0;        // %A
  uint32_t array_index = 0;  // %a
  // Only ExpandSlurmPattern uses `attempt` and `step`.
  uint32_t attempt = 0;
  // "batch" for the batch script, else the step's number.
  std::string step = {};
};

Status CheckOutputPattern(std::string_view pattern);
// `pattern` must have passed CheckOutputPattern.
std::string ExpandOutputPattern(std::string_view pattern, const OutputFacts& facts);
// Expands by Slurm's rules: a placeholder may have a width, as in %4j; %r is the attempt; and an unknown
// placeholder is left as it is.
std::string ExpandSlurmPattern(std::string_view pattern, const OutputFacts& facts);
// Whether `pattern` gives each process a file of its own, if each replica has `procs` processes.
bool SeparatesProcesses(std::string_view pattern, uint32_t procs);

}  // namespace muster::jobspec
