#include "nodeagent/contract/exec_environment.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "common/base/format.h"
#include "common/base/text.h"
#include "filetree/saves/job_dirs.h"
#include "nodeagent/contract/gpu_variables.h"

namespace muster::supervisor {
namespace {

void Overlay(Environment& environment, const google::protobuf::Map<std::string, std::string>& layer) {
  for (const auto& [name, value] : layer) environment[name] = value;
}

void Prepend(std::string& list, const std::string& dir) { list = dir + (list.empty() ? "" : ":" + list); }

void AddSecrets(const pb::Prepare& prepare, Environment& environment) {
  for (const std::string& name : prepare.secret_variables()) {
    if (prepare.secrets().contains(name)) environment[name] = prepare.secrets().at(name);
  }
}

void AddImage(const pb::ExecEnvironment& exec_env, Environment& environment) {
  environment["PATH"] = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
  environment.try_emplace("HOME", "/root");
  Overlay(environment, exec_env.image_env());
  // CUDA's images ask for all GPUs this way.
  environment["NVIDIA_VISIBLE_DEVICES"] = "void";
}

// As under Pyxis: an image seldom has the submitter's locale.
void DropLocale(Environment& environment) {
  for (const char* name : {"LANG", "LANGUAGE", "LC_ALL"}) environment.erase(name);
}

// NVIDIA's recipes count on Enroot to set these in PyTorch's images.
void AddTorchRanks(const pb::Start& start, Environment& environment) {
  constexpr uint64_t kFirstPort = 61000;
  const uint64_t job = ParseDigits(environment["SLURM_JOB_ID"]).value_or(0);
  environment.insert({{"MASTER_ADDR", start.peers().first_address()},
                      {"MASTER_PORT", std::to_string(kFirstPort + job % (UINT16_MAX + 1 - kFirstPort))},
                      {"WORLD_SIZE", environment["SLURM_NTASKS"]},
                      {"RANK", environment["SLURM_PROCID"]},
                      {"LOCAL_RANK", environment["SLURM_LOCALID"]}});
  if (start.processes_size() > 1) environment.try_emplace("OMP_NUM_THREADS", "1");
}

Environment UserEnvironment(const ReplicaDir& dir, const pb::SupervisorPlan& plan,
                            const pb::ExecEnvironment& exec_env) {
  const pb::Prepare& prepare = plan.prepare();
  Environment environment;
  if (prepare.container().inherits_env()) {
    Overlay(environment, prepare.payload().environment());
    DropLocale(environment);
    const auto& mounts = prepare.container().mounts();
    if (std::ranges::count(mounts, environment["HOME"], &pb::Mount::target) == 0) environment.erase("HOME");
  }
  if (prepare.has_container()) {
    AddImage(exec_env, environment);
    Overlay(environment, plan.site().env());
  } else {
    Overlay(environment, plan.login_env());
    Overlay(environment, plan.site().env());
    Overlay(environment, prepare.payload().environment());
  }
  // Programs put sockets there, whose paths have at most 107 bytes.
  constexpr size_t kLongestTempDir = 60;
  if (const std::string temp = TempDirOf(plan.seen_user_dir());
      (HasOwnDirs(prepare) || !prepare.has_container()) && temp.size() <= kLongestTempDir)
    environment["TMPDIR"] = temp;
  Overlay(environment, prepare.env());
  AddSecrets(prepare, environment);
  if (!exec_env.virtual_env().empty()) {
    environment.erase("VIRTUAL_ENV");
    environment[exec_env.is_conda() ? "CONDA_PREFIX" : "VIRTUAL_ENV"] = exec_env.virtual_env();
    environment.erase("PYTHONHOME");
    // A torchrun from outside the environment would start its workers with its own Python.
    if (!prepare.env().contains("PYTHON_EXEC"))
      environment["PYTHON_EXEC"] = exec_env.virtual_env() + "/bin/python";
    Prepend(environment["PATH"], exec_env.virtual_env() + "/bin");
    for (const auto& [name, value] : exec_env.activation()) {
      if (name == "PATH" || !prepare.env().contains(name)) environment[name] = value;
    }
  }
  if (!prepare.payload().import_dir().empty()) {
    Prepend(environment["PYTHONPATH"], SeenPath(plan, prepare.payload().import_dir()));
  }
  if (!prepare.modules().empty()) Prepend(environment["PYTHONPATH"], ModulesDir(dir));
  // For `muster checkpoint`.
  const std::string programs = ":" + (prepare.has_container() ? kContainerPrograms : plan.programs_dir());
  if ((":" + environment["PATH"] + ":").find(programs + ":") == std::string::npos)
    environment["PATH"] += programs;
  environment["PWD"] = exec_env.work_dir();
  return environment;
}

// Left alone, these caches lie in TMPDIR or in a container's home directory, and end with the attempt.
void AddCompilerCaches(const pb::SupervisorPlan& plan, const Environment& environment,
                       Environment& defaults) {
  const auto cache = plan.node_env().find("MUSTER_CACHE_DIR");
  // MUSTER_DEFAULTED has spaces between its entries.
  if (cache == plan.node_env().end() || cache->second.find(' ') != std::string::npos) return;
  defaults["TORCHINDUCTOR_CACHE_DIR"] = cache->second + "/torchinductor";
  if (!environment.contains("TRITON_HOME")) defaults["TRITON_CACHE_DIR"] = cache->second + "/triton";
  // Of a gang, only JAX's first process would fill its cache.
  if (!plan.prepare().reaches_peers() && plan.prepare().procs() == 1)
    defaults["JAX_COMPILATION_CACHE_DIR"] = cache->second + "/jax";
}

// Before the variables of its rank and node.
Environment StepEnvironment(const ReplicaDir& dir, const pb::SupervisorPlan& plan,
                            const pb::ExecEnvironment& exec_env, const pb::Start& start) {
  const pb::StepCommand& command = start.command();
  Environment environment = command.replaces_env()
                                ? Environment(plan.site().env().begin(), plan.site().env().end())
                                : UserEnvironment(dir, plan, exec_env);
  if (command.replaces_env()) AddSecrets(plan.prepare(), environment);
  Overlay(environment, start.job_env());
  Overlay(environment, command.env());
  environment["PWD"] = exec_env.work_dir();
  if (command.has_container()) {
    const Environment outside = environment;
    DropLocale(environment);
    AddImage(exec_env, environment);
    for (const std::string& name : command.container_env()) {
      if (outside.contains(name)) environment[name] = outside.at(name);
    }
    return environment;
  }
  if (!HasLinks(plan.prepare())) return environment;
  std::string& path = environment.try_emplace("PATH", kDefaultPath).first->second;
  if (path.find(dir.LinksDir()) == std::string::npos) Prepend(path, dir.LinksDir());
  if (start.args_size() > 1 &&
      (start.args(1) == "--login" ||
       (start.args(1).starts_with('-') && start.args(1).find('l') != std::string::npos))) {
    environment.try_emplace("BASH_ENV", Resolve(dir.LinksDir(), kBashEnv));
  }
  return environment;
}

}  // namespace

bool HasLinks(const pb::Prepare& prepare) { return !prepare.links().empty() || prepare.reaches_peers(); }

bool SavesThroughScheduler(const pb::Prepare& prepare) {
  return prepare.has_files() && prepare.files().dir().empty();
}

bool HasOwnDirs(const pb::Prepare& prepare) {
  return SavesThroughScheduler(prepare) || !prepare.snapshot().empty();
}

bool WorksInImage(const pb::Prepare& prepare) {
  return prepare.has_container() &&
         (prepare.chdir().empty() || !IsWithin(Normalize(prepare.chdir()), prepare.dir()));
}

bool SavesFiles(const pb::Prepare& prepare) {
  return HasOwnDirs(prepare) || (prepare.has_files() && WorksInImage(prepare));
}

bool NeedsStager(const pb::Prepare& prepare) {
  return SavesThroughScheduler(prepare) || prepare.files().inherits() || prepare.has_container() ||
         !prepare.snapshot().empty() || !prepare.requirements().empty() || !prepare.packages().empty() ||
         !prepare.modules().empty() || !prepare.setup().empty() || !prepare.files().checkpoint().empty() ||
         !prepare.files().resume_dir().empty() || !prepare.data().empty() || prepare.warm();
}

// Siblings share a /dev/shm, which is of one attempt. A replica with peers restarts if one of them is lost.
bool MayBeParked(const pb::Prepare& prepare) {
  return NeedsStager(prepare) && !prepare.has_siblings() &&
         (prepare.may_restart() || prepare.reaches_peers());
}

uint64_t MemoryLimitMib(const pb::Prepare& prepare) {
  return prepare.memory_uncapped() ? 0 : prepare.placement().memory_mib();
}

// Podman and pip need room, however little the job does.
uint64_t StagerMemoryMib(const pb::Prepare& prepare) {
  constexpr uint64_t kLeast = 2048;
  return MemoryLimitMib(prepare) == 0 ? 0 : std::max(MemoryLimitMib(prepare), kLeast);
}

int OomScore(const pb::Prepare& prepare) {
  if (MemoryLimitMib(prepare) > 0) return 0;
  return prepare.placement().memory_mib() > 0 ? 900 : 1000;
}

// Its memory is not part of what the job has reserved.
int StagerOomScore(const pb::Prepare& prepare) { return std::max(OomScore(prepare), 500); }

// Podman cannot keep its store below a path with a backslash, as in DOMAIN\name, or with a comma.
std::string UserCacheDir(const std::string& cache_dir, const std::string& user) {
  return Resolve(cache_dir, ReplaceAll(ReplaceAll(ReplaceAll(user, "%", "%25"), "\\", "%5C"), ",", "%2C"));
}

std::string ModulesDir(const ReplicaDir& dir) { return dir.UserDir() + "/modules"; }

std::string FilesDir(const ReplicaDir& dir, const pb::Prepare& prepare) {
  return prepare.files().dir().empty() ? dir.UserDir() : prepare.files().dir();
}

std::string SeenFilesDir(const pb::SupervisorPlan& plan) {
  return plan.prepare().files().dir().empty() ? plan.seen_user_dir() : plan.prepare().files().dir();
}

std::string SeenPath(const pb::SupervisorPlan& plan, const std::string& path) {
  const pb::Prepare& prepare = plan.prepare();
  if (!path.starts_with('/') || plan.seen_workspace() == prepare.dir()) return path;
  const std::string whole = Normalize(path);
  // Another replica on this host asks for a step in its own workspace, which has a fixed path beside this
  // one's.
  if (const std::string base = DirName(plan.seen_user_dir());
      BaseName(base).ends_with("jobs") && IsWithin(whole, base))
    return plan.seen_user_dir() + whole.substr(std::min(whole.find('/', base.size() + 1), whole.size()));
  if (prepare.snapshot().empty() || !IsWithin(whole, prepare.dir())) return path;
  return Resolve(plan.seen_workspace(), "./" + whole.substr(prepare.dir().size()));
}

std::string RealPath(const ReplicaDir& dir, const pb::SupervisorPlan& plan, const std::string& seen) {
  const std::string path = Normalize(seen);
  if (IsWithin(path, dir.path()) || IsWithin(path, plan.prepare().files().dir())) return seen;
  if (IsWithin(path, plan.seen_user_dir())) return dir.UserDir() + path.substr(plan.seen_user_dir().size());
  if (!HasOwnDirs(plan.prepare()) || !IsWithin(path, plan.seen_workspace())) return seen;
  return WorkspaceDir(dir.UserDir()) + path.substr(plan.seen_workspace().size());
}

pb::ExecEnvironment PlainExecEnvironment(const pb::SupervisorPlan& plan) {
  pb::ExecEnvironment exec_env;
  exec_env.set_work_dir(SeenPath(plan, plan.prepare().chdir()));
  if (exec_env.work_dir().empty() && !plan.prepare().has_container()) {
    exec_env.set_work_dir(plan.login_env().at("HOME"));
  }
  return exec_env;
}

Status MakeFilesDir(const std::string& files) {
  const Error in_the_way{ErrorCode::kDenied, Quoted(files) + " belongs to another user",
                         "have it removed, or submit again"};
  // A parent that others' jobs need too takes the mode of its own parent.
  if (struct stat above{}; !IsDirectory(DirName(files)) &&
                           stat(DirName(DirName(files)).c_str(), &above) == 0 &&
                           mkdir(DirName(files).c_str(), 0700) == 0) {
    chmod(DirName(files).c_str(), above.st_mode & 07777);
  }
  if (const Status made = MakeDirs(files); !made.ok()) {
    return Error{
        ErrorCode::kFailed, made.error().message,
        "checkpoints and outputs go there, so every node must have it and you must be able to write to it"};
  }
  // File servers may give root another name.
  if (struct stat status{}; lstat(files.c_str(), &status) != 0 || !S_ISDIR(status.st_mode) ||
                            (status.st_uid != geteuid() && geteuid() != 0)) {
    return in_the_way;
  }
  return {};
}

Status MakeFileDirs(const ReplicaDir& dir, const pb::Prepare& prepare) {
  // The replica's own directory is a link while it lies at its fixed path.
  const std::string files = FilesDir(dir, prepare) + (prepare.files().dir().empty() ? "/" : "");
  MUSTER_TRY(MakeFilesDir(files));
  for (const std::string& wanted : prepare.make_dirs()) MUSTER_TRY(MakeDirs(wanted, 0777));
  MUSTER_TRY(MakeDirs(CheckpointDir(files)));
  return MakeDirs(OutputDir(files));
}

Environment SetupEnvironment(const ReplicaDir& dir, const pb::SupervisorPlan& plan,
                             const pb::ExecEnvironment& exec_env) {
  Environment environment = UserEnvironment(dir, plan, exec_env);
  Overlay(environment, plan.prepare().setup_env());
  Overlay(environment, exec_env.data_variables());
  Overlay(environment, plan.node_env());
  NumberGpus(plan, exec_env.container_pid() != 0, environment);
  return environment;
}

Environment ProcessEnvironment(const ReplicaDir& dir, const pb::SupervisorPlan& plan,
                               const pb::ExecEnvironment& exec_env, const pb::Start& start,
                               const pb::ProcessLaunch& launch) {
  Environment environment = StepEnvironment(dir, plan, exec_env, start);
  // Listed, so that a job submitted from this one can tell them from the user's choices.
  std::vector<std::string> defaulted;
  Environment defaults(start.default_env().begin(), start.default_env().end());
  AddCompilerCaches(plan, environment, defaults);
  AddGpuDefaults(plan, start.processes_size(), defaults);
  // JAX refuses to be given both names.
  if (environment.contains("XLA_CLIENT_MEM_FRACTION")) defaults.erase("XLA_PYTHON_CLIENT_MEM_FRACTION");
  for (const auto& [name, value] : defaults) {
    if (environment.try_emplace(name, value).second) defaulted.push_back(name + "=" + value);
  }
  for (const auto& [name, value] : plan.site().env()) {
    if (value.find(' ') == std::string::npos && environment.contains(name) && environment.at(name) == value)
      defaulted.push_back(Format("{}={}", name, value));
  }
  environment["MUSTER_DEFAULTED"] = Join(defaulted, " ");
  Overlay(environment, start.env());
  Overlay(environment, launch.env());
  if (start.has_peers() && exec_env.image_env().contains("PYTORCH_VERSION"))
    AddTorchRanks(start, environment);
  Overlay(environment, plan.node_env());
  NumberGpus(plan, exec_env.container_pid() != 0, environment);
  return environment;
}

std::vector<std::string> CommandLine(const ReplicaDir& dir, const pb::Prepare& prepare,
                                     const pb::ExecEnvironment& exec_env, const pb::Start& start) {
  if (start.step() != 0 && start.command().args().empty()) {
    return {"/bin/sh", "-c", R"sh(exec "$(command -v "${SHELL:-bash}" || echo /bin/sh)")sh"};
  }
  if (start.step() != 0) {
    std::vector<std::string> args(start.command().args().begin(), start.command().args().end());
    if (start.command().container().keep_entrypoint())
      args.insert(args.begin(), exec_env.entrypoint().begin(), exec_env.entrypoint().end());
    return args;
  }
  std::vector<std::string> command(start.args().begin(), start.args().end());
  if (!exec_env.script().empty())
    std::ranges::replace(command, dir.path() + "/" + prepare.script_path(), exec_env.script());
  if (!command.empty() && !prepare.container().keep_entrypoint()) return command;
  if (command.empty()) command.assign(exec_env.default_args().begin(), exec_env.default_args().end());
  command.insert(command.begin(), exec_env.entrypoint().begin(), exec_env.entrypoint().end());
  return command;
}

std::string PodmanDir(const std::string& user_dir, uint32_t step_container) {
  return user_dir + "/podman" + (step_container == 0 ? "" : std::to_string(step_container));
}

}  // namespace muster::supervisor
