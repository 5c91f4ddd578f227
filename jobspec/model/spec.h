// A job's defaults, and facts that follow from its spec.
#pragma once

#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/result.h"
#include "proto/job.pb.h"

namespace muster::jobspec {

inline constexpr std::string_view kDefaultRole = "node";
inline constexpr std::string_view kDefaultQueue = "default";
inline constexpr uint32_t kDefaultGraceSeconds = 30;
// The default idle timeout of `muster alloc`.
inline constexpr uint32_t kDefaultIdleSeconds = 3600;
// The exit code of a job that was cancelled or ran out of time: 128 + SIGTERM.
inline constexpr int kStoppedExitCode = 143;

// Fills in the defaults of unset fields. Calling it again changes nothing.
void ApplyDefaults(pb::JobSpec& spec);

inline bool IsElastic(const pb::RoleSpec& role) { return role.max_replicas() > 0; }
// Sets the replicas of the elastic role, if there is one, to that role's minimum.
void ShrinkToLeast(pb::JobSpec& spec);
// The index of the role whose replicas a spare can replace: the one with the most GPUs, and then replicas.
int RoleWithSpares(const pb::JobSpec& spec);
// A copy in which that role has one more replica for each spare, and each replica a node of its own.
pb::JobSpec WithSpares(pb::JobSpec spec);
// The position in Attempt.replicas of the first replica of the role with this index.
int FirstPositionOf(const pb::JobSpec& spec, int role);
uint64_t CountReplicas(const pb::JobSpec& spec);
uint64_t CountProcesses(const pb::JobSpec& spec);
// The role of `replica`. Aborts if `spec` has no such role.
const pb::RoleSpec& RoleOf(const pb::JobSpec& spec, const pb::Replica& replica);
// "worker-1", or "worker-1:3" where the replica has several processes.
std::string ProcessLabel(const pb::Replica& replica, uint32_t rank);
// The rank whose output has the job's metrics: the first rank of the first leader role or, if no role is a
// leader, of the first role that is not a service.
uint32_t ReportingRank(const pb::JobSpec& spec);
// How many tasks or processes one replica of `role` has room for.
uint32_t SlotsOf(const pb::RoleSpec& role);
// The environment variable that holds a named port: MUSTER_PORT_JUPYTER for "jupyter".
std::string PortVariable(std::string_view name);

bool IsFinal(pb::JobState::Value state);

// The names of all secrets that the role uses, including its registry credentials.
std::set<std::string> SecretsOf(const pb::RoleSpec& role);

// "8 GPUs, 16 GiB": what one replica needs.
std::string DescribeNeeds(const pb::RoleSpec& role);
// "4 nodes x 8 GPUs, 8 processes each".
std::string DescribeRequest(const pb::JobSpec& spec);

// The number that `replica` has for the port `name` of its role.
Result<uint32_t> NamedPort(const pb::JobSpec& spec, const pb::Replica& replica, const std::string& name);

}  // namespace muster::jobspec
