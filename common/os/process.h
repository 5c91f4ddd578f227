#pragma once

#include <sys/types.h>

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/units.h"
#include "common/os/files.h"

namespace muster {

using Environment = std::map<std::string, std::string>;

// For jobs that bring no PATH.
inline constexpr const char* kDefaultPath = "/usr/local/bin:/usr/bin:/bin";

Environment CurrentEnvironment();
// Call it before any thread is started.
uint32_t CurrentUmask();
// Empty if unset.
std::string GetEnv(const char* name);

struct Account {
  std::string name;  // The uid, if the system knows no name for it.
  std::string home;
  std::string shell;
  uid_t uid = 0;
  gid_t gid = 0;
};
// These may block: they can ask a directory service.
Account LookUpAccount(uid_t uid);
Result<Account> FindAccount(const std::string& name);
std::vector<gid_t> GroupsOf(const Account& account);
bool IsInGroup(const Account& account, const std::string& group);

std::string HostName();
// HOME, PATH and the like.
Environment LoginEnvironment(const Account& account);

// The file that a shell in `dir` would run for `program`. kNotFound, or kDenied if it is not executable.
Result<std::string> FindProgram(const std::string& program, std::string_view search_path,
                                const std::string& dir);
// The path of a program that is installed beside this one.
Result<std::string> SiblingProgram(const std::string& name);

// A null-terminated array for exec. It points into `words`.
std::vector<char*> ToArgv(std::vector<std::string>& words);

// Starts args[0] in a session of its own, in `/`, with default signal handling and an empty environment
// unless `keep_environment`. fds[i] becomes its descriptor i, with -1 for /dev/null; it gets no others.
Result<pid_t> SpawnDetached(std::vector<std::string> args, const std::vector<int>& fds,
                            bool keep_environment);

// Names one process for good, so that a signal cannot reach a stranger that was given the same pid.
class ProcessHandle {
 public:
  static Result<ProcessHandle> Open(pid_t pid);

  [[nodiscard]] pid_t pid() const { return pid_; }
  void Signal(int number) const;
  // False if it is still alive after `timeout`.
  [[nodiscard]] bool AwaitExit(Millis timeout) const;

 private:
  ProcessHandle(pid_t pid, Fd fd) : pid_(pid), fd_(std::move(fd)) {}

  pid_t pid_;
  Fd fd_;
};

// False if `fd` has nothing to read, and is not at its end, after `timeout`.
bool AwaitReadable(int fd, Millis timeout);
std::string RandomBytes(size_t count);
uint64_t RandomSeed();

}  // namespace muster
