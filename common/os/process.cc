#include "common/os/process.h"

#include <fcntl.h>
#include <grp.h>
#include <malloc.h>
#include <poll.h>
#include <pwd.h>
#include <shadow.h>
#include <spawn.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <climits>
#include <csignal>
#include <cstring>

#include "common/base/text.h"

namespace muster {

uint32_t CurrentUmask() {
  const mode_t mask = umask(0);
  umask(mask);
  return mask;
}

Environment CurrentEnvironment() {
  Environment environment;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const size_t equals = text.find('=');
    if (equals != 0 && equals != std::string_view::npos) {
      environment.emplace(text.substr(0, equals), text.substr(equals + 1));
    }
  }
  return environment;
}

std::string GetEnv(const char* name) {
  const char* value = getenv(name);
  return value != nullptr ? value : "";
}

Account LookUpAccount(uid_t uid) {
  passwd entry{};
  passwd* found = nullptr;
  std::vector<char> buffer(16384);
  getpwuid_r(uid, &entry, buffer.data(), buffer.size(), &found);
  if (found == nullptr) return {std::to_string(uid), "/", "/bin/sh", uid, static_cast<gid_t>(-1)};
  return {entry.pw_name, entry.pw_dir, entry.pw_shell, uid, entry.pw_gid};
}

Result<Account> FindAccountOfUid(uid_t uid) {
  Account account = LookUpAccount(uid);
  if (account.gid != static_cast<gid_t>(-1)) return account;
  return Error{ErrorCode::kUnavailable, "this host cannot find the name of user " + account.name,
               "if its directory service is down, try again later; else have the account added"};
}

Result<Account> FindAccount(const std::string& name) {
  passwd entry{};
  passwd* found = nullptr;
  std::vector<char> buffer(16384);
  errno = getpwnam_r(name.c_str(), &entry, buffer.data(), buffer.size(), &found);
  if (found != nullptr) {
    return Account{entry.pw_name, entry.pw_dir, entry.pw_shell, entry.pw_uid, entry.pw_gid};
  }
  if (errno != 0 && errno != ENOENT) return SystemError("cannot look up the user " + Quoted(name));
  return Error{ErrorCode::kDenied, "it has no user " + Quoted(name),
               "have its administrator add that account"};
}

std::vector<gid_t> GroupsOf(const Account& account) {
  std::vector<gid_t> groups(64);
  int count = static_cast<int>(groups.size());
  while (getgrouplist(account.name.c_str(), account.gid, groups.data(), &count) < 0) groups.resize(count);
  groups.resize(count);
  return groups;
}

bool HasExpired(const std::string& name) {
  spwd entry{};
  spwd* found = nullptr;
  std::vector<char> buffer(16384);
  getspnam_r(name.c_str(), &entry, buffer.data(), buffer.size(), &found);
  const auto today =
      std::chrono::floor<std::chrono::days>(std::chrono::system_clock::now().time_since_epoch());
  return found != nullptr && entry.sp_expire >= 0 && entry.sp_expire <= today.count();
}

bool IsInGroup(const Account& account, const std::string& group) {
  struct group entry{};
  struct group* found = nullptr;
  // It lists the group's members.
  std::vector<char> buffer(size_t{1} << 20);
  getgrnam_r(group.c_str(), &entry, buffer.data(), buffer.size(), &found);
  return found != nullptr && std::ranges::count(GroupsOf(account), entry.gr_gid) != 0;
}

Environment LoginEnvironment(const Account& account) {
  return {{"HOME", account.home},
          {"USER", account.name},
          {"LOGNAME", account.name},
          {"SHELL", account.shell},
          {"PATH", kDefaultPath}};
}

std::string HostName() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

Result<std::string> FindProgram(const std::string& program, std::string_view search_path,
                                const std::string& dir) {
  const bool is_path = program.find('/') != std::string::npos;
  std::string unusable;
  for (const std::string_view entry : Split(is_path ? "" : search_path, ':')) {
    std::string candidate = Resolve(Resolve(dir, entry), program);
    if (!Exists(candidate) || (!is_path && IsDirectory(candidate))) continue;
    if (faccessat(AT_FDCWD, candidate.c_str(), X_OK, AT_EACCESS) == 0 && !IsDirectory(candidate))
      return candidate;
    if (unusable.empty()) unusable = candidate;
  }
  if (!unusable.empty()) {
    return Error{ErrorCode::kDenied, Quoted(unusable) + " is not executable",
                 "run chmod +x on it, or put its interpreter first"};
  }
  if (is_path) {
    return Error{ErrorCode::kNotFound, "there is no program " + Quoted(Resolve(dir, program)),
                 "check the path"};
  }
  Error error{ErrorCode::kNotFound, "there is no program " + Quoted(program) + " on the job's PATH",
              "check the spelling, activate its environment before you submit, or give its full path"};
  if (program.find(' ') != std::string::npos) {
    error.hint = "give the command without quotes around it, or as: sh -c '...'";
  } else if (Exists(Resolve(dir, program))) {
    error.hint = "for the file in the working directory, write ./" + Printable(program) +
                 " or put its interpreter first";
  }
  return error;
}

Result<std::string> SiblingProgram(const std::string& name) {
  std::array<char, PATH_MAX> self{};
  if (readlink("/proc/self/exe", self.data(), self.size() - 1) < 0) {
    return SystemError("cannot find this program");
  }
  std::string path = Resolve(DirName(self.data()), name);
  if (access(path.c_str(), X_OK) != 0) {
    return Error{ErrorCode::kFailed, "cannot run " + path, "keep all of Muster's programs in one directory"};
  }
  return path;
}

std::vector<char*> ToArgv(std::vector<std::string>& words) {
  std::vector<char*> argv;
  argv.reserve(words.size() + 1);
  for (std::string& word : words) argv.push_back(word.data());
  argv.push_back(nullptr);
  return argv;
}

Result<pid_t> SpawnDetached(std::vector<std::string> args, const std::vector<int>& fds,
                            bool keep_environment) {
  return SpawnDetachedWith(keep_environment ? CurrentEnvironment() : Environment(), std::move(args), fds);
}

Result<pid_t> SpawnDetachedWith(const Environment& environment, std::vector<std::string> args,
                                const std::vector<int>& fds) {
  const int count = static_cast<int>(fds.size());
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  // A source may itself be a target, so all sources move out of the way first.
  const int spare = std::max(count, fds.empty() ? 0 : std::ranges::max(fds) + 1);
  for (int i = 0; i < count; ++i) {
    if (fds[i] >= 0) posix_spawn_file_actions_adddup2(&actions, fds[i], spare + i);
  }
  for (int i = 0; i < count; ++i) {
    if (fds[i] >= 0) {
      posix_spawn_file_actions_adddup2(&actions, spare + i, i);
    } else {
      posix_spawn_file_actions_addopen(&actions, i, "/dev/null", O_RDWR, 0);
    }
  }
  posix_spawn_file_actions_addclosefrom_np(&actions, count);
  posix_spawn_file_actions_addchdir_np(&actions, "/");

  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t signals;
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&attributes, &signals);
  // sigfillset leaves out the two signals that glibc keeps for itself, and the child would ignore those.
  std::memset(&signals, 0xFF, sizeof(signals));
  posix_spawnattr_setsigdefault(&attributes, &signals);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);

  pid_t pid = 0;
  std::vector<std::string> assignments;
  assignments.reserve(environment.size());
  for (const auto& [name, value] : environment) assignments.push_back(Format("{}={}", name, value));
  const int failure = posix_spawn(&pid, args[0].c_str(), &actions, &attributes, ToArgv(args).data(),
                                  ToArgv(assignments).data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (failure == 0) return pid;
  errno = failure;
  return SystemError("cannot start " + args[0]);
}

Result<ProcessHandle> ProcessHandle::Open(pid_t pid) {
  Fd fd(static_cast<int>(syscall(SYS_pidfd_open, pid, 0)));
  if (!fd.valid()) return SystemError("cannot open process " + std::to_string(pid));
  return ProcessHandle(pid, std::move(fd));
}

void ProcessHandle::Signal(int number) const {
  syscall(SYS_pidfd_send_signal, fd_.get(), number, nullptr, 0);
}

bool ProcessHandle::AwaitExit(Millis timeout) const { return AwaitReadable(fd_.get(), timeout); }

bool AwaitReadable(int fd, Millis timeout) {
  pollfd watched{fd, POLLIN, 0};
  return TEMP_FAILURE_RETRY(poll(&watched, 1, static_cast<int>(timeout.count()))) > 0;
}

std::string RandomBytes(size_t count) {
  std::string bytes(count, '\0');
  MUSTER_CHECK(getentropy(bytes.data(), count) == 0);
  return bytes;
}

uint64_t RandomSeed() {
  uint64_t seed = 0;
  std::memcpy(&seed, RandomBytes(sizeof(seed)).data(), sizeof(seed));
  return seed;
}

void FixMallocThresholds() {
  mallopt(M_MMAP_THRESHOLD, 2 << 20);
  mallopt(M_TRIM_THRESHOLD, 4 << 20);
}

namespace {

std::atomic<int>& CountOfReusers() {
  static std::atomic<int> count = 0;
  return count;
}

}  // namespace

ReusedBuffers::ReusedBuffers() {
  if (CountOfReusers()++ > 0) return;
  mallopt(M_MMAP_THRESHOLD, 8 << 20);
  mallopt(M_TRIM_THRESHOLD, 32 << 20);
  // Or a thread's heap is unmapped whenever it is empty.
  mallopt(M_TOP_PAD, 16 << 20);
}

ReusedBuffers::~ReusedBuffers() {
  if (--CountOfReusers() > 0) return;
  FixMallocThresholds();
  mallopt(M_TOP_PAD, 128 << 10);
  malloc_trim(0);
}

}  // namespace muster
