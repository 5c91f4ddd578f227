#include "filetree/trees/git.h"

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <memory>

#include "common/base/text.h"
#include "common/os/files.h"
#include "common/os/process.h"

namespace muster::trees {
namespace {

constexpr size_t kMaxGitOutputBytes = size_t{1} << 30;
constexpr size_t kMaxGitComplaintBytes = 1024;
// The exit status of `git config` for a key that is not set.
constexpr int kKeyNotSet = 1;

// One run of git, which begins at once so that several can go on side by side.
class GitCall {
 public:
  GitCall(const std::string& dir, const std::vector<std::string>& args) : pid_(Start(dir, args)) {}
  GitCall(const GitCall&) = delete;
  GitCall& operator=(const GitCall&) = delete;
  ~GitCall() {
    if (output_.valid()) (void)Answer(std::nullopt, Millis(0));
  }

  // Git's output, once. For a key of the configuration that is not set, `unset` takes its place.
  Result<std::string> Answer(const std::optional<std::string>& unset = std::nullopt,
                             Millis patience = Millis(-1)) {
    MUSTER_TRY(pid_);
    if (!AwaitReadable(output_.get(), patience)) kill(-*pid_, SIGKILL);
    auto output = ReadAll(output_.get(), kMaxGitOutputBytes);
    output_.Close();
    int status = 0;
    if (TEMP_FAILURE_RETRY(waitpid(*pid_, &status, 0)) < 0) return SystemError("cannot wait for git");
    const int code = WIFEXITED(status) ? WEXITSTATUS(status) : -1;
    if (code == 0 || !output.ok()) return output;
    if (code == kKeyNotSet && unset) return *unset;
    const auto said = ReadAt(complaints_.get(), 0, kMaxGitComplaintBytes);
    const std::string line = said.ok() ? said->substr(0, said->find('\n')) : "";
    return Error{ErrorCode::kFailed, line.empty() ? "git failed" : line};
  }

 private:
  Result<pid_t> Start(const std::string& dir, const std::vector<std::string>& args) {
    Environment environment = CurrentEnvironment();
    const auto git =
        FindProgram("git", environment.contains("PATH") ? environment.at("PATH") : "/usr/bin", "/");
    if (!git.ok()) return Error{ErrorCode::kNotFound, "git is not installed"};
    // A hook's GIT_DIR, GIT_INDEX_FILE and the like name the hook's repository, which may be another.
    std::erase_if(environment, [](const auto& variable) {
      return variable.first.starts_with("GIT_") && !variable.first.starts_with("GIT_CONFIG_");
    });
    // The file system monitor is a program that the repository names, and a listing has no need of it.
    std::vector<std::string> command = {*git, "-C", dir, "-c", "core.fsmonitor="};
    command.insert(command.end(), args.begin(), args.end());
    MUSTER_ASSIGN(Pipe pipe, MakePipe());
    output_ = std::move(pipe.read);
    return SpawnDetachedWith(environment, command, {-1, pipe.write.get(), complaints_.get()});
  }

  Fd output_;
  Fd complaints_{memfd_create("git-stderr", MFD_CLOEXEC)};
  Result<pid_t> pid_;
};

std::string DefaultGlobalExcludes() {
  const std::string config = GetEnv("XDG_CONFIG_HOME");
  return (config.empty() ? GetEnv("HOME") + "/.config" : config) + "/git/ignore";
}

Result<Repository> AskAboutRepository(const std::string& top, const std::string& dir) {
  GitCall places_call(top, {"rev-parse", "--show-prefix", "--git-path", "info/exclude"});
  GitCall excludes_call(top, {"config", "-z", "--path", "core.excludesFile"});
  GitCall case_call(top, {"config", "--bool", "core.ignoreCase"});
  GitCall files_call(dir, {"ls-files", "-z", "--cached"});
  MUSTER_ASSIGN(const std::string places, places_call.Answer());
  // With a prefix, git has passed over a damaged .git and found a repository further up.
  if (!places.starts_with('\n')) return Error{ErrorCode::kFailed, "its .git is not a repository"};
  MUSTER_ASSIGN(const std::string excludes, excludes_call.Answer(DefaultGlobalExcludes()));
  MUSTER_ASSIGN(const std::string ignore_case, case_call.Answer(""));
  MUSTER_ASSIGN(const std::string files, files_call.Answer());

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

std::function<std::optional<Head>()> AskForHead(const std::string& dir) {
  for (std::string top = dir; !IsRepositoryTop(top); top = DirName(top)) {
    if (top == "/") return [] { return std::nullopt; };
  }
  using Args = std::vector<std::string>;
  return
      [names_call = std::make_shared<GitCall>(dir, Args{"rev-parse", "HEAD", "--abbrev-ref", "HEAD"}),
       status_call = std::make_shared<GitCall>(dir, Args{"--no-optional-locks", "status", "--porcelain",
                                                         "--untracked-files=no"})]() -> std::optional<Head> {
        const auto names = names_call->Answer();
        const auto lines = names.ok() ? Split(*names, '\n') : std::vector<std::string_view>();
        if (lines.size() < 2) return std::nullopt;
        const auto changes = status_call->Answer(std::nullopt, Millis(500));
        return Head{std::string(lines[0]), std::string(lines[1] == "HEAD" ? "" : lines[1]),
                    changes.ok() ? std::optional(!changes->empty()) : std::nullopt};
      };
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
