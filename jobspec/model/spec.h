// A job's defaults, and facts that follow from its spec.
#pragma once

#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "proto/job.pb.h"

namespace muster::jobspec {

inline constexpr std::string_view kDefaultRole = "node";
inline constexpr std::string_view kDefaultQueue = "default";
inline constexpr uint32_t kDefaultGraceSeconds = 30;
inline constexpr uint32_t kDefaultIdleSeconds = 3600;
// Of a job that was cancelled or ran out of time: what a process killed by TERM would give.
inline constexpr int kStoppedExitCode = 143;

// Fills in all that is unset. Doing so again changes nothing.
void ApplyDefaults(pb::JobSpec& spec);

inline bool IsElastic(const pb::RoleSpec& role) { return role.max_replicas() > 0; }
// Gives the elastic role, if there is one, its least size.
void ShrinkToLeast(pb::JobSpec& spec);
uint64_t CountReplicas(const pb::JobSpec& spec);
uint64_t CountProcesses(const pb::JobSpec& spec);
// The role must exist.
const pb::RoleSpec& RoleOf(const pb::JobSpec& spec, const pb::Replica& replica);
// "worker-1", or "worker-1:3" where the replica has several processes.
std::string ProcessLabel(const pb::Replica& replica, uint32_t rank);
// The rank whose output has the job's metrics: the first that leads, or else the first that is no service.
uint32_t ReportingRank(const pb::JobSpec& spec);
// How many tasks one of its replicas has room for.
uint32_t SlotsOf(const pb::RoleSpec& role);
// The variable that has a named port.
std::string PortVariable(std::string_view name);

bool IsFinal(pb::JobState::Value state);
// Those that the blob store must have.
std::vector<std::string> TreesOf(const pb::JobSpec& spec);
std::set<std::string> SecretsOf(const pb::RoleSpec& role);

// "8 GPUs, 16 GiB": what one replica needs.
std::string DescribeNeeds(const pb::RoleSpec& role);
// "4 nodes x 8 GPUs, 8 processes each".
std::string DescribeRequest(const pb::JobSpec& spec);

// "a100" matches "NVIDIA A100-SXM4-80GB", but "a10" does not. An empty type matches all.
bool MatchesGpuType(std::string_view model, std::string_view type);

}  // namespace muster::jobspec
