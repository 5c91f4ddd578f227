// The process's environment, Unix accounts, starting and signalling processes, and random bytes.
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

// The PATH of a job whose environment has none.
inline constexpr const char* kDefaultPath = "/usr/local/bin:/usr/bin:/bin";

Environment CurrentEnvironment();
// Briefly changes the umask to read it, so call this before any thread is started.
uint32_t CurrentUmask();
// Returns an empty string if the variable is unset.
std::string GetEnv(const char* name);

struct Account {
  std::string name;  // The uid, if the system knows no name for it.
  std::string home;
  std::string shell;
  uid_t uid = 0;
  gid_t gid = 0;
};
// The account lookups below may block, because they can ask a directory service.
// For an unknown uid, LookUpAccount returns an account with the home "/" and the gid -1.
Account LookUpAccount(uid_t uid);
// Fails with kUnavailable if the uid is unknown, since the directory service may be down.
Result<Account> FindAccountOfUid(uid_t uid);
// Fails with kDenied if this host has no such user.
Result<Account> FindAccount(const std::string& name);
std::vector<gid_t> GroupsOf(const Account& account);
// Whether the account's expiry date has come. Only root can tell that of an account in /etc/shadow.
bool HasExpired(const std::string& name);
bool IsInGroup(const Account& account, const std::string& group);

std::string HostName();
// HOME, USER, LOGNAME and SHELL for the account, and kDefaultPath as PATH.
Environment LoginEnvironment(const Account& account);

// The file that a shell in `dir` would run for `program`, with `search_path` as its PATH. Fails with
// kNotFound, or with kDenied if the file is not executable.
Result<std::string> FindProgram(const std::string& program, std::string_view search_path,
                                const std::string& dir);
// The path of the program `name` in the running executable's directory. Fails if it cannot be run.
Result<std::string> SiblingProgram(const std::string& name);

// A null-terminated array for exec. It points into `words`.
std::vector<char*> ToArgv(std::vector<std::string>& words);

// Starts args[0] in a session of its own, in `/`, with default signal handling and an empty environment
// unless `keep_environment`. fds[i] becomes its descriptor i, with -1 for /dev/null; it gets no others.
Result<pid_t> SpawnDetached(std::vector<std::string> args, const std::vector<int>& fds,
                            bool keep_environment);
Result<pid_t> SpawnDetachedWith(const Environment& environment, std::vector<std::string> args,
                                const std::vector<int>& fds);

// A pidfd. It always refers to the same process, so a signal cannot reach a later process with the same pid.
class ProcessHandle {
 public:
  static Result<ProcessHandle> Open(pid_t pid);

  [[nodiscard]] pid_t pid() const { return pid_; }
  void Signal(int number) const;
  // Blocks until the process exits. Returns false if it is still alive after `timeout`.
  [[nodiscard]] bool AwaitExit(Millis timeout) const;

 private:
  ProcessHandle(pid_t pid, Fd fd) : pid_(pid), fd_(std::move(fd)) {}

  pid_t pid_;
  Fd fd_;
};

// Blocks until `fd` is readable or at end of file. Returns false if `timeout` passes first. A negative
// timeout never passes.
bool AwaitReadable(int fd, Millis timeout);
// Makes malloc keep up to 4 MiB of freed memory, and no more. Left to itself, it first returns each buffer of
// a stream to the kernel, and later lets each thread keep its peak.
void FixMallocThresholds();

// While one of these exists, malloc reuses buffers of the size of blobs, since the kernel's fresh pages cost
// more than hashing them. The last one gives the memory back.
class ReusedBuffers {
 public:
  ReusedBuffers();
  ReusedBuffers(const ReusedBuffers&) = delete;
  ReusedBuffers& operator=(const ReusedBuffers&) = delete;
  ~ReusedBuffers();
};

// Bytes from the kernel, good for secrets. `count` must be at most 256.
std::string RandomBytes(size_t count);
uint64_t RandomSeed();

}  // namespace muster
