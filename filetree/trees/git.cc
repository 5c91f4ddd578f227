#include "filetree/trees/git.h"

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "common/base/text.h"
#include "common/os/files.h"
#include "common/os/process.h"

namespace muster::trees {
namespace {

constexpr size_t kMaxGitOutputBytes = size_t{1} << 30;
constexpr size_t kMaxGitComplaintBytes = 1024;
// The exit status of `git config` for a key that is not set, and that of `env` for a missing program.
constexpr int kKeyNotSet = 1;
constexpr int kProgramNotFound = 127;

std::vector<std::string> GitCommand(const std::string& dir, const std::vector<std::string>& args) {
  std::vector<std::string> command = {"/usr/bin/env"};
  // A hook's GIT_DIR, GIT_INDEX_FILE and the like name the hook's repository, which may be another.
  for (const auto& [name, value] : CurrentEnvironment()) {
    if (name.starts_with("GIT_") && !name.starts_with("GIT_CONFIG_")) {
      command.insert(command.end(), {"-u", name});
    }
  }
  // The file system monitor is a program that the repository names, and a listing has no need of it.
  command.insert(command.end(), {"git", "-C", dir, "-c", "core.fsmonitor="});
  command.insert(command.end(), args.begin(), args.end());
  return command;
}

// Git's output. For a key of the configuration that is not set, `unset` takes its place.
Result<std::string> AskGit(const std::string& dir, const std::vector<std::string>& args,
                           const std::optional<std::string>& unset = std::nullopt,
                           Millis patience = Millis(-1)) {
  MUSTER_ASSIGN(Pipe pipe, MakePipe());
  const Fd complaints(memfd_create("git-stderr", MFD_CLOEXEC));
  MUSTER_ASSIGN(const pid_t pid,
                SpawnDetached(GitCommand(dir, args), {-1, pipe.write.get(), complaints.get()}, true));
  pipe.write.Close();
  if (!AwaitReadable(pipe.read.get(), patience)) kill(-pid, SIGKILL);
  auto output = ReadAll(pipe.read.get(), kMaxGitOutputBytes);
  pipe.read.Close();
  int status = 0;
  if (TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) < 0) return SystemError("cannot wait for git");
  const int code = WIFEXITED(status) ? WEXITSTATUS(status) : -1;
  if (code == 0 || !output.ok()) return output;
  if (code == kKeyNotSet && unset) return *unset;
  if (code == kProgramNotFound) return Error{ErrorCode::kNotFound, "git is not installed"};
  const auto said = ReadAt(complaints.get(), 0, kMaxGitComplaintBytes);
  const std::string line = said.ok() ? said->substr(0, said->find('\n')) : "";
  return Error{ErrorCode::kFailed, line.empty() ? "git failed" : line};
}

std::string DefaultGlobalExcludes() {
  const std::string config = GetEnv("XDG_CONFIG_HOME");
  return (config.empty() ? GetEnv("HOME") + "/.config" : config) + "/git/ignore";
}

Result<Repository> AskAboutRepository(const std::string& top, const std::string& dir) {
  MUSTER_ASSIGN(const std::string places,
                AskGit(top, {"rev-parse", "--show-prefix", "--git-path", "info/exclude"}));
  // With a prefix, git has passed over a damaged .git and found a repository further up.
  if (!places.starts_with('\n')) return Error{ErrorCode::kFailed, "its .git is not a repository"};
  MUSTER_ASSIGN(const std::string excludes,
                AskGit(top, {"config", "-z", "--path", "core.excludesFile"}, DefaultGlobalExcludes()));
  MUSTER_ASSIGN(const std::string ignore_case, AskGit(top, {"config", "--bool", "core.ignoreCase"}, ""));
  MUSTER_ASSIGN(const std::string files, AskGit(dir, {"ls-files", "-z", "--cached"}));

  Repository repository;
  repository.global_excludes = Resolve(top, excludes.substr(0, excludes.find('\0')));
  repository.info_exclude = Resolve(top, places.substr(1, places.size() - 2));
  repository.ignore_case = ignore_case == "true\n";
  for (const std::string_view file : Split(files, '\0')) {
    if (file.empty()) continue;
    repository.tracked.push_back(repository.ignore_case ? Lower(Resolve(dir, file)) : Resolve(dir, file));
  }
  std::ranges::sort(repository.tracked);
  return repository;
}

}  // namespace

bool Repository::Tracks(const std::string& path) const {
  return std::ranges::binary_search(tracked, ignore_case ? Lower(path) : path);
}

bool Repository::TracksBelow(const std::string& dir) const {
  const std::string prefix = (ignore_case ? Lower(dir) : dir) + "/";
  const auto next = std::ranges::lower_bound(tracked, prefix);
  return next != tracked.end() && next->starts_with(prefix);
}

std::optional<Head> ReadHead(const std::string& dir) {
  for (std::string top = dir; !IsRepositoryTop(top); top = DirName(top)) {
    if (top == "/") return std::nullopt;
  }
  const auto names = AskGit(dir, {"rev-parse", "HEAD", "--abbrev-ref", "HEAD"});
  const auto lines = names.ok() ? Split(*names, '\n') : std::vector<std::string_view>();
  if (lines.size() < 2) return std::nullopt;
  const auto changes = AskGit(dir, {"--no-optional-locks", "status", "--porcelain", "--untracked-files=no"},
                              std::nullopt, Millis(500));
  return Head{std::string(lines[0]), std::string(lines[1] == "HEAD" ? "" : lines[1]),
              changes.ok() ? std::optional(!changes->empty()) : std::nullopt};
}

bool IsRepositoryTop(const std::string& dir) {
  // In a submodule or a second working tree, .git is a file that names the repository.
  const std::string git = Resolve(dir, ".git");
  return IsDirectory(git) ? Exists(git + "/HEAD") : Exists(git);
}

Repository ReadRepository(const std::string& top, const std::string& dir) {
  auto answer = AskAboutRepository(top, dir);
  if (answer.ok()) return std::move(*answer);
  Repository assumed;
  assumed.global_excludes = Resolve(top, DefaultGlobalExcludes());
  assumed.info_exclude = Resolve(top, ".git/info/exclude");
  assumed.failure = answer.error().At(top);
  return assumed;
}

}  // namespace muster::trees
