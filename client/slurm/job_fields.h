#pragma once

#include <string>

#include "common/base/timestamps.h"
#include "proto/api.pb.h"

namespace muster::slurm {

// A job in Slurm's words.

// "17", "17_3", or "17_[4-9%2]" for those of an array's elements that are no jobs yet.
std::string JobId(const pb::Job& job);
// As typed, even if it is a number.
std::string JobName(const pb::Job& job);
std::string StateName(const pb::Job& job);
std::string ShortState(const std::string& name);
std::string ReasonName(const pb::Job& job);
// "CODE:SIGNAL".
std::string ExitText(const pb::Job& job);
std::string ExitText(const pb::Step& step);
// Empty unless it has, or had, nodes.
std::string NodeList(const pb::Job& job);
std::string Command(const pb::Job& job);

struct Totals {
  uint64_t nodes = 0;
  uint64_t tasks = 0;
  uint64_t cpus = 0;
  uint64_t memory_mib = 0;
  uint64_t gpus = 0;
};
// What it holds or, until then, what it asks for.
Totals TotalsOf(const pb::Job& job);
// "cpu=8,mem=16G,node=2,gres/gpu=4".
std::string Tres(const Totals& totals);
// "gres:gpu:4" for each node, or "N/A".
std::string GpusPerNode(const pb::Job& job);
// "16G", or "1500M".
std::string MemoryText(uint64_t mib);

int64_t ElapsedSeconds(const pb::Job& job);
// "1-02:03:04". With `padded`, "00:03:04", else "3:04".
std::string DurationText(int64_t seconds, bool padded);
std::string LimitText(const pb::Job& job, bool padded);
// In local time, or `otherwise` if it is unset.
std::string TimeText(const Timestamp& time, const char* otherwise);
// When it started, or is expected to. Unset if that is unknown.
Timestamp StartTime(const pb::Job& job);
// When it ended, or will at its limit. Unset if that is unknown.
Timestamp EndTime(const pb::Job& job);

}  // namespace muster::slurm
