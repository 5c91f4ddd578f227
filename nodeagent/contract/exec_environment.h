// Works out the directories, environment variables and command line of a replica's processes.
//
// A "seen" path is a path as the job's processes see it, inside their mount namespace or container.
#pragma once

#include "common/os/process.h"
#include "nodeagent/contract/replica_dir.h"

namespace muster::supervisor {

// The directory in a container where the `muster` program is mounted.
inline constexpr const char* kContainerPrograms = "/.muster";
// The name of a script in ReplicaDir::LinksDir(). Through BASH_ENV, it puts that directory back on a PATH
// that a login shell has reset.
inline constexpr const char* kBashEnv = ".bash_env";

// Whether the replica has a ReplicaDir::LinksDir(), which goes first on PATH.
bool HasLinks(const pb::Prepare& prepare);
// Whether the replica's checkpoint and outputs go through the scheduler, rather than lie on a shared path.
bool SavesThroughScheduler(const pb::Prepare& prepare);
// Whether the replica has a workspace, or checkpoint and output directories, on its node's own disk.
bool HasOwnDirs(const pb::Prepare& prepare);
// Whether the replica runs in a container and works outside the directory that the job brings along.
bool WorksInImage(const pb::Prepare& prepare);
// Whether the replica writes files that would be lost at its end unless the stager saves them.
bool SavesFiles(const pb::Prepare& prepare);
// Whether the replica needs a stager: for files, a container, a Python environment or a setup command, or to
// be parked with its waiting interpreters.
bool NeedsStager(const pb::Prepare& prepare);
// Whether the replica may be parked if it fails, so that its stager must be able to undo its changes.
bool MayBeParked(const pb::Prepare& prepare);
// The memory limit for the job's processes. 0 means no limit.
uint64_t MemoryLimitMib(const pb::Prepare& prepare);
// The memory limit for the stager: the job's limit, but at least 2 GiB. 0 means no limit.
uint64_t StagerMemoryMib(const pb::Prepare& prepare);
// The oom_score_adj of the job's processes and of its stager. When the node runs out of memory, the kernel
// then kills jobs that reserved none before any that keeps to its limit.
int OomScore(const pb::Prepare& prepare);
int StagerOomScore(const pb::Prepare& prepare);

// The directory of the user's cache on this node.
std::string UserCacheDir(const std::string& cache_dir, const std::string& user);

// Where the tree Prepare.modules is unpacked. The directory goes first on PYTHONPATH.
std::string ModulesDir(const ReplicaDir& dir);
// The parent of the replica's checkpoint and output directories: FilesDir as the node sees it, SeenFilesDir
// as the job sees it.
std::string FilesDir(const ReplicaDir& dir, const pb::Prepare& prepare);
std::string SeenFilesDir(const pb::SupervisorPlan& plan);
// Translates a path on the submitter's host to the path that the job sees. The two differ only if the
// workspace is not mounted at the submit directory.
std::string SeenPath(const pb::SupervisorPlan& plan, const std::string& path);
// Translates a path that the job sees to the path for a process outside the job's mount namespace.
std::string RealPath(const ReplicaDir& dir, const pb::SupervisorPlan& plan, const std::string& seen);
// An ExecEnvironment with only the working directory, before any image or virtual environment is added.
pb::ExecEnvironment PlainExecEnvironment(const pb::SupervisorPlan& plan);
// Creates the directory that holds the checkpoint and output directories. Call it with the user's rights.
Status MakeFilesDir(const std::string& files);
// Creates the checkpoint and output directories and Prepare.make_dirs. Call it with the user's rights.
Status MakeFileDirs(const ReplicaDir& dir, const pb::Prepare& prepare);

// The variables for the job's setup command and for pip.
Environment SetupEnvironment(const ReplicaDir& dir, const pb::SupervisorPlan& plan,
                             const pb::ExecEnvironment& exec_env);
// The variables for one process of a step.
Environment ProcessEnvironment(const ReplicaDir& dir, const pb::SupervisorPlan& plan,
                               const pb::ExecEnvironment& exec_env, const pb::Start& start,
                               const pb::ProcessLaunch& launch);
// The arguments for a step's processes, with the image's ENTRYPOINT and CMD where they apply.
std::vector<std::string> CommandLine(const ReplicaDir& dir, const pb::Prepare& prepare,
                                     const pb::ExecEnvironment& exec_env, const pb::Start& start);

// Where Podman keeps its state for one container. `step_container` is as in pb::StagePlan.
std::string PodmanDir(const std::string& user_dir, uint32_t step_container);

}  // namespace muster::supervisor
