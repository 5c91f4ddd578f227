// The directories and variables that a replica's processes live with.
#pragma once

#include "common/os/process.h"
#include "nodeagent/contract/replica_dir.h"

namespace muster::supervisor {

// Where containers have `muster`.
inline constexpr const char* kContainerPrograms = "/.muster";
// Among the links: it puts them back on a PATH that a login shell has reset.
inline constexpr const char* kBashEnv = ".bash_env";

// Its checkpoint and outputs go through the scheduler.
bool FilesTravel(const pb::Prepare& prepare);
// It has a workspace or those two directories on its node.
bool HasOwnDirs(const pb::Prepare& prepare);
// It runs in a container, in a directory that the job does not bring along.
bool WorksInImage(const pb::Prepare& prepare);
// It has files that would go with it unless they are saved.
bool SavesFiles(const pb::Prepare& prepare);
// It has more to be done than a supervisor does itself.
bool NeedsStager(const pb::Prepare& prepare);
// 0: no limit.
uint64_t MemoryLimitMib(const pb::Prepare& prepare);
uint64_t StagerMemoryMib(const pb::Prepare& prepare);
std::string ModulesDir(const ReplicaDir& dir);
// Holds its checkpoint and output directories: on the node, and as the job sees it.
std::string FilesDir(const ReplicaDir& dir, const pb::Prepare& prepare);
std::string SeenFilesDir(const pb::SupervisorPlan& plan);
// Where the job sees a path of the submitter's. That is the same path, unless the workspace has another.
std::string SeenPath(const pb::SupervisorPlan& plan, const std::string& path);
// Where a path that the job sees is for a process outside its namespace.
std::string RealPath(const ReplicaDir& dir, const pb::SupervisorPlan& plan, const std::string& seen);
// Before anything is known of an image.
pb::ExecEnvironment PlainExecEnvironment(const pb::SupervisorPlan& plan);
// With the user's rights.
Status MakeFileDirs(const ReplicaDir& dir, const pb::Prepare& prepare);

Environment SetupEnvironment(const ReplicaDir& dir, const pb::SupervisorPlan& plan,
                             const pb::ExecEnvironment& exec_env);
Environment ProcessEnvironment(const ReplicaDir& dir, const pb::SupervisorPlan& plan,
                               const pb::ExecEnvironment& exec_env, const pb::Start& start,
                               const pb::ProcessLaunch& launch);
// With the image's ENTRYPOINT and CMD, where they apply.
std::vector<std::string> CommandLine(const ReplicaDir& dir, const pb::Prepare& prepare,
                                     const pb::ExecEnvironment& exec_env, const pb::Start& start);

}  // namespace muster::supervisor
