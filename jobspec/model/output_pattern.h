// The file names of --output.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "common/base/result.h"

namespace muster::jobspec {

struct OutputFacts {
  uint64_t job = 0;        // %j
  std::string name;        // %x
  std::string user;        // %u
  std::string node;        // %N
  std::string replica;     // %r
  uint32_t node_rank = 0;  // %n
  uint32_t rank = 0;       // %t
  // Of an element.
  uint64_t array = 0;        // %A
  uint32_t array_index = 0;  // %a
  // These two are for Slurm's patterns alone.
  uint32_t attempt = 0;
  // "batch", or a number.
  std::string step = {};
};

Status CheckOutputPattern(std::string_view pattern);
// The pattern must have passed the check.
std::string ExpandOutputPattern(std::string_view pattern, const OutputFacts& facts);
// As Slurm does it: with widths, with %r for the attempt, and with what it does not know left as it is.
std::string ExpandSlurmPattern(std::string_view pattern, const OutputFacts& facts);
// Whether each process gets a file of its own, where a replica has `procs` processes.
bool SeparatesProcesses(std::string_view pattern, uint32_t procs);

}  // namespace muster::jobspec
