// The directories and variables that a replica's processes live with.
#pragma once

#include "common/process.h"
#include "nodeagent/supervisor/replica_dir.h"

namespace muster::supervisor {

// Where containers have `muster`.
inline constexpr const char* kContainerPrograms = "/.muster";
// Among the links: it puts them back on a PATH that a login shell has reset.
inline constexpr const char* kBashEnv = ".bash_env";

// Its checkpoint and outputs go through the scheduler.
bool FilesTravel(const pb::Prepare& prepare);
// It has more to be done than a supervisor does itself.
bool NeedsStager(const pb::Prepare& prepare);
// 0: no limit.
uint64_t MemoryLimitMib(const pb::Prepare& prepare);
uint64_t StagerMemoryMib(const pb::Prepare& prepare);
std::string ModulesDir(const ReplicaDir& dir);
// Holds its checkpoint and output directories.
std::string FilesDir(const ReplicaDir& dir, const pb::Prepare& prepare);
// Where a path of the submitter's is on this node, if it is in the snapshot.
std::string OnNode(const ReplicaDir& dir, const pb::Prepare& prepare, const std::string& path);
// Before anything is known of an image.
pb::Habitat PlainHabitat(const ReplicaDir& dir, const pb::SupervisorPlan& plan);
// With the user's rights.
Status MakeFileDirs(const ReplicaDir& dir, const pb::Prepare& prepare);

Environment SetupEnvironment(const ReplicaDir& dir, const pb::SupervisorPlan& plan,
                             const pb::Habitat& habitat);
Environment ProcessEnvironment(const ReplicaDir& dir, const pb::SupervisorPlan& plan,
                               const pb::Habitat& habitat, const pb::Start& start,
                               const pb::ProcessLaunch& launch);
// With the image's ENTRYPOINT and CMD, where they apply.
std::vector<std::string> CommandLine(const pb::Prepare& prepare, const pb::Habitat& habitat,
                                     const pb::Start& start);

}  // namespace muster::supervisor
