// Formats a job's fields as Slurm's commands show them.
#pragma once

#include <optional>
#include <string>

#include "common/base/timestamps.h"
#include "proto/api.pb.h"

namespace muster::slurm {

// "(null)" for an empty text.
std::string OrNull(const std::string& text);

// "17", "17_3", "17+1" for a component of a heterogeneous job, or "17_[4-9%2]" for the elements of an array
// that have no job record.
std::string JobId(const pb::Job& job);
// A plain number: an element or a component has one of its own.
std::string RawId(const pb::Job& job);
// "17" for "17+1". Any other id stays as it is.
std::string WholeJobId(const std::string& id);
// The 1 of "17+1". Empty unless the row is a component.
std::optional<uint32_t> OffsetOf(const pb::Job& job);
// "17-19": the raw ids of all components of the job that this row is one of.
std::string HetIdSet(const pb::Job& job);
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
// The job's outcome as waitpid gives it.
int WaitStatus(const pb::Job& job);
// CPU time summed over the replicas, and the highest peak of memory.
pb::Usage UsageOf(const google::protobuf::RepeatedPtrField<pb::Replica>& replicas);

// The job's user as this host knows it. Empty if it does not.
struct Owner {
  std::string uid;
  std::string gid;
  std::string group;
};
const Owner& OwnerOf(const pb::Job& job);

// The paths of a batch script's streams. Empty for any other job.
struct ScriptFiles {
  std::string input;
  std::string output;
  std::string error;
};
ScriptFiles FilesOf(const pb::Job& job);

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
// How long it has waited for its first start.
int64_t PendingSeconds(const pb::Job& job);
uint32_t LimitMinutes(const pb::Job& job);
// "1-02:03:04". With `padded`, "00:03:04", else "3:04".
std::string DurationText(int64_t seconds, bool padded);
std::string LimitText(const pb::Job& job, bool padded);
// "2026-01-31T14:05:09" in local time, or `otherwise` if `time` is unset.
std::string TimeText(const Timestamp& time, const char* otherwise);
// From when it could start. Unset while it is held, or waits for another job.
Timestamp EligibleTime(const pb::Job& job);
// When the job started, or is expected to start. Unset if that is unknown.
Timestamp StartTime(const pb::Job& job);
// When the job ended, or will reach its time limit. Unset if that is unknown.
Timestamp EndTime(const pb::Job& job);

}  // namespace muster::slurm
