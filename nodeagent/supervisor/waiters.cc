#include "nodeagent/supervisor/waiters.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>

#include "common/base/format.h"
#include "common/base/text.h"
#include "nodeagent/contract/descendants.h"
#include "nodeagent/contract/exec_environment.h"

namespace muster::supervisor {
namespace {

constexpr auto kPythonFiles = std::to_array<std::pair<std::string_view, std::string_view>>({
#include "nodeagent/supervisor/warm.inc"
});
constexpr const char* kNoPython = "its command is not python, torchrun or another Python program";

std::string HookDir(const ReplicaDir& dir) { return dir.path() + "/warm"; }
std::string ProfileDir(const ReplicaDir& dir) { return dir.UserDir() + "/imports"; }
std::string ProfilePath(const ReplicaDir& dir, uint32_t index) {
  return Format("{}/{}", ProfileDir(dir), index);
}

// The user may have put anything there, such as a named pipe.
Result<std::string> ReadUsersFile(const JobUser& job_user, const std::string& path, size_t limit) {
  std::string content;
  MUSTER_TRY(job_user.AsUser([&]() -> Status {
    MUSTER_ASSIGN(const Fd file, Open(path, O_RDONLY | O_NONBLOCK | O_NOFOLLOW));
    MUSTER_ASSIGN(content, ReadAll(file.get(), limit));
    return {};
  }));
  return content;
}

// Whether `args` lead straight to the Python whose own arguments are `recorded`. A shell script that calls
// Python would run ahead of its time.
bool StartsPython(const StepContext& context, const std::vector<std::string>& args,
                  const std::string& recorded) {
  const std::string text = ReplaceAll(recorded, Format("${}", kDirVariable), context.dir.path());
  std::vector<std::string_view> words = Split(text, '\0');
  words.pop_back();
  if (args.empty() || words.size() < args.size()) return false;
  const std::span<const std::string_view> own = std::span(words).last(args.size());
  const auto whole = [&](std::string_view path) {
    return Normalize(Resolve(context.exec_env.work_dir(), path));
  };
  const bool is_on_path = args[0].find('/') == std::string::npos;
  return std::equal(own.begin() + 1, own.end(), args.begin() + 1) &&
         (is_on_path ? BaseName(own[0]) == args[0] : whole(own[0]) == whole(args[0]));
}

// As waiter.py reads it.
std::string ReleaseMessage(const Environment& before, const Environment& after) {
  std::string message = "R";
  for (const auto& [name, value] : before) {
    if (!after.contains(name)) message += name + '\0';
  }
  for (const auto& [name, value] : after) {
    if (!before.contains(name) || before.at(name) != value) message += Format("{}={}", name, value) + '\0';
  }
  return message + '\0';
}

// The waiter first, so that a child which it starts meanwhile is born there.
Status MoveToJob(const StepContext& context, pid_t waiter) {
  MUSTER_TRY(context.cgroups.job.Add(waiter));
  for (const ProcessFacts& process : OwnDescendants({})) {
    if (!DescendsFrom(process.pid, waiter)) continue;
    const Status moved = context.cgroups.job.Add(process.pid);
    if (!moved.ok() && ReadProcess(process.pid).value_or(ProcessFacts{.state = 'Z'}).state != 'Z')
      return moved;
  }
  return {};
}

}  // namespace

Status Waiters::Install(const ReplicaDir& dir) {
  const auto open_up = [](const std::string& path, mode_t mode) {
    return chmod(path.c_str(), mode) == 0 ? Status() : SystemError("cannot open up " + path);
  };
  const std::string package = HookDir(dir) + "/muster_warm";
  MUSTER_TRY(MakeDirs(package));
  for (const auto& [name, text] : kPythonFiles) {
    const std::string path = Resolve(name == "sitecustomize.py" ? HookDir(dir) : package, name);
    MUSTER_TRY(WriteFile(path, text));
    MUSTER_TRY(open_up(path, 0644));
  }
  MUSTER_TRY(open_up(package, 0755));
  return open_up(HookDir(dir), 0755);
}

void Waiters::AddHook(const ReplicaDir& dir, uint32_t index, Environment& environment) {
  std::string& path = environment["PYTHONPATH"];
  path = HookDir(dir) + (path.empty() ? "" : ":" + path);
  environment["MUSTER_WARM"] = ProfilePath(dir, index);
}

Result<Waiters::Released> Waiters::Release(const StepContext& context, uint32_t index, Launch launch) {
  const bool is_new = !slots_.contains(index);
  Slot old = std::exchange(slots_[index], {std::move(launch)});
  const Launch& now = slots_.at(index).launch;
  next_check_ = Clock::now() + std::chrono::seconds(1);
  const auto cold = [&](std::string why) {
    if (old.pid != 0) kill(-old.pid, SIGKILL);
    return Error{ErrorCode::kFailed, std::move(why)};
  };
  if (is_new) return cold("this node had no interpreter waiting");
  if (old.pid == 0 && !old.obstacle.empty()) return cold(old.obstacle);
  if (old.pid == 0) return cold("no Python had run for long enough, or it was started with -E, -I or -S");
  if (old.launch.args != now.args) return cold("its command has changed");
  if (const Status moved = MoveToJob(context, old.pid); !moved.ok()) return cold(moved.error().message);
  const std::string message = ReleaseMessage(old.launch.environment, now.environment);
  if (std::cmp_not_equal(send(old.socket.get(), message.data(), message.size(), MSG_DONTWAIT | MSG_NOSIGNAL),
                         message.size()))
    return cold("the waiting interpreter takes no orders");
  // A process that was forked meanwhile may have the socket too.
  shutdown(old.socket.get(), SHUT_WR);
  return Released{old.pid, std::move(old.output)};
}

void Waiters::Imitate(const StepContext& context, const pb::SpareOrder& order) {
  if (!order.has_start()) return;
  (void)context.job_user.AsUser([&]() -> Status {
    MUSTER_TRY(MakeDirs(ProfileDir(context.dir)));
    for (const auto& [name, content] : order.profiles().files()) {
      const std::string path = Resolve(ProfileDir(context.dir), BaseName(name));
      if (const auto known = ReadFile(path, kMaxProfileBytes); !known.ok() || *known != content)
        MUSTER_TRY(ReplaceFile(path, content));
    }
    return {};
  });
  pb::Start start = order.start();
  const auto bring_here = [&](std::string& text) {
    text = ReplaceAll(text, order.origin_dir(), context.dir.path());
  };
  std::ranges::for_each(*start.mutable_args(), bring_here);
  for (auto& [name, value] : *start.mutable_env()) bring_here(value);
  for (int index = 0; index < start.processes_size() && !start.idle(); ++index) {
    slots_.try_emplace(index, Slot{{CommandLine(context.dir, context.plan.prepare(), context.exec_env, start),
                                    ProcessEnvironment(context.dir, context.plan, context.exec_env, start,
                                                       start.processes(index))}});
  }
  next_check_ = Clock::now();
}

void Waiters::Advance(const StepContext& context) {
  constexpr size_t kMostCommandBytes = size_t{4} << 20;
  if (Clock::now() < next_check_) return;
  next_check_ = Clock::time_point::max();
  for (auto& [index, slot] : slots_) {
    if (slot.pid != 0 || !slot.obstacle.empty()) continue;
    const auto command =
        ReadUsersFile(context.job_user, ProfilePath(context.dir, index) + ".command", kMostCommandBytes);
    if (!command.ok()) {
      next_check_ = Clock::now() + std::chrono::seconds(1);
    } else if (!StartsPython(context, slot.launch.args, *command)) {
      slot.obstacle = kNoPython;
    } else if (const Status started = Start(context, index, slot); !started.ok()) {
      slot.obstacle = "no interpreter could be started ahead: " + started.error().message;
    }
  }
}

Status Waiters::Start(const StepContext& context, uint32_t index, Slot& slot) {
  // Room for the ranks that the waiter gets at its release.
  constexpr size_t kPadding = 256;
  const pb::Prepare& prepare = context.plan.prepare();
  const std::vector cpus(context.plan.confinement().cpus().begin(), context.plan.confinement().cpus().end());
  // A released waiter's pages stay charged to this cgroup, beside those of the next one.
  if (cpus_ != cpus) MUSTER_TRY(context.cgroups.warm.Create(2 * MemoryLimitMib(prepare)));
  cpus_ = cpus;
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    return SystemError("cannot make a socket");
  Fd socket(ends[0]);
  const Fd theirs(ends[1]);
  MUSTER_ASSIGN(Pipe output, MakePipe());
  fcntl(output.read.get(), F_SETFL, O_NONBLOCK);
  Environment environment = slot.launch.environment;
  AddHook(context.dir, index, environment);
  environment[kWaitingVariable] = std::to_string(theirs.get()) + std::string(kPadding, ' ');
  const SpawnTarget target{&context.cgroups.warm,     context.job_user.rights(), &context.exec_env,
                           context.view.namespaces(), output.write.get(),        OomScore(prepare)};
  MUSTER_ASSIGN(slot.pid, Fork(target, [&]() -> Status {
                  if (prepare.payload().has_umask()) umask(prepare.payload().umask());
                  fcntl(theirs.get(), F_SETFD, 0);
                  return Exec(slot.launch.args, environment, output.write.get(), output.write.get());
                }));
  slot.socket = std::move(socket);
  slot.output = std::move(output.read);
  return {};
}

void Waiters::OnExit(pid_t pid) {
  for (auto& [index, slot] : slots_) {
    if (slot.pid == pid)
      slot = {.launch = std::move(slot.launch),
              .obstacle = "the waiting interpreter has died, perhaps for lack of memory"};
  }
}

std::set<pid_t> Waiters::pids() const {
  std::set<pid_t> pids;
  for (const auto& [index, slot] : slots_) {
    if (slot.pid != 0) pids.insert(slot.pid);
  }
  return pids;
}

pb::ImportProfiles Waiters::ReadProfiles(const StepContext& context) {
  pb::ImportProfiles profiles;
  std::vector<std::string> names;
  (void)context.job_user.AsUser([&] {
    names = NamesIn(ProfileDir(context.dir));
    return Status();
  });
  for (const std::string& name : names) {
    if (name.ends_with(".lock") || name.ends_with(".new") || !IsUtf8(name)) continue;
    const auto content =
        ReadUsersFile(context.job_user, Resolve(ProfileDir(context.dir), name), kMaxProfileBytes);
    if (content.ok()) (*profiles.mutable_files())[name] = *content;
    if (profiles.ByteSizeLong() > kMaxProfileBytes) return {};
  }
  return profiles;
}

}  // namespace muster::supervisor
