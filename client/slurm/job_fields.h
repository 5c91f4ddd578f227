// Formats a job's fields as Slurm's commands show them.
#pragma once

#include <string>

#include "common/base/timestamps.h"
#include "proto/api.pb.h"

namespace muster::slurm {

// "17", "17_3", or "17_[4-9%2]" for the elements of an array that have no job record.
std::string JobId(const pb::Job& job);
// The name as the user typed it, even if it is a number, which Muster's own job names cannot be.
std::string JobName(const pb::Job& job);
std::string StateName(const pb::Job& job);
// "PD" for "PENDING", and so on.
std::string ShortState(const std::string& name);
std::string ReasonName(const pb::Job& job);
// "CODE:SIGNAL".
std::string ExitText(const pb::Job& job);
std::string ExitText(const pb::Step& step);
// The job's hosts as a compressed list. Empty while the job is pending, or if it was never placed.
std::string NodeList(const pb::Job& job);
std::string Command(const pb::Job& job);

struct Totals {
  uint64_t nodes = 0;
  uint64_t tasks = 0;
  uint64_t cpus = 0;
  uint64_t memory_mib = 0;
  int64_t milligpus = 0;
  uint64_t shards = 0;
};
// The resources that the job was given or, until it is placed, those that it asks for.
Totals TotalsOf(const pb::Job& job);
// Slurm's "trackable resources": "cpu=8,mem=16G,node=2,gres/gpu=4".
std::string Tres(const Totals& totals);
// "gres:gpu:4" for each node, or "N/A".
std::string GpusPerNode(const pb::Job& job);
// "16G", or "1500M".
std::string MemoryText(uint64_t mib);

int64_t ElapsedSeconds(const pb::Job& job);
// "1-02:03:04". With `padded`, "00:03:04", else "3:04".
std::string DurationText(int64_t seconds, bool padded);
std::string LimitText(const pb::Job& job, bool padded);
// "2026-01-31T14:05:09" in local time, or `otherwise` if `time` is unset.
std::string TimeText(const Timestamp& time, const char* otherwise);
// When the job started, or is expected to start. Unset if that is unknown.
Timestamp StartTime(const pb::Job& job);
// When the job ended, or will reach its time limit. Unset if that is unknown.
Timestamp EndTime(const pb::Job& job);

}  // namespace muster::slurm
