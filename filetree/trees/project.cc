#include "filetree/trees/project.h"

#include <fcntl.h>

#include <filesystem>
#include <set>

#include "common/base/text.h"
#include "filetree/trees/git.h"
#include "filetree/trees/ignore.h"

namespace muster::trees {
namespace {

// Git, too, passes over a larger ignore file.
constexpr size_t kMaxIgnoreFileBytes = size_t{100} << 20;

// A file that cannot be read has no rules.
std::string ReadIgnoreFile(const std::string& path, int flags = 0) {
  const auto file = Open(path, O_RDONLY | O_NONBLOCK | flags);
  auto text = file.ok() ? ReadAll(file->get(), kMaxIgnoreFileBytes) : file.error();
  return text.ok() ? std::move(*text) : "";
}

// Unlike git's files, a .musterignore may be in UTF-16, which PowerShell writes.
std::string ReadMusterignore(const std::string& dir) {
  std::string bytes = ReadIgnoreFile(Resolve(dir, ".musterignore"));
  if (!bytes.starts_with("\xFF\xFE") && !bytes.starts_with("\xFE\xFF")) return bytes;
  const auto text = NormalizeTextFile(bytes);
  return text.ok() ? *text : bytes;
}

std::string WithoutLinks(const std::string& path) {
  std::error_code failure;
  const auto real = std::filesystem::canonical(path, failure);
  return failure ? path : real.string();
}

// How git's rules apply to what is in a directory.
enum class GitRules {
  kApply,
  // Git ignores the directory, and so all in it that is not tracked.
  kIgnoreAll,
  // A .musterignore has brought the directory back by name, with all that is in it.
  kOverruled,
};

// One repository's rules, down to the directory that is being listed.
struct GitScope {
  Repository repository;
  IgnoreRules rules;
};

class ProjectWalk {
 public:
  ProjectWalk(Source& source, const std::vector<std::string>& without, const std::function<bool()>& gives_up)
      : source_(source), gives_up_(gives_up), root_(WithoutLinks(source.dir())) {
    // One that is a link stays out itself, and its target does not.
    for (const std::string& path : without) {
      if (!path.empty())
        without_.insert(IsWithin(path, source.dir()) ? root_ + path.substr(source.dir().size())
                                                     : WithoutLinks(path));
    }
  }

  Result<Project> Run() {
    GitScope git;
    const GitRules state = DescendToRoot(git);
    MUSTER_TRY(ListBelow("", git, state));
    return std::move(project_);
  }

 private:
  GitScope OpenRepository(const std::string& top, const std::string& dir) {
    GitScope git;
    git.repository = ReadRepository(top, dir);
    git.rules = IgnoreRules(git.repository.ignore_case);
    git.rules.Add(top, ReadIgnoreFile(git.repository.global_excludes));
    git.rules.Add(top, ReadIgnoreFile(git.repository.info_exclude));
    if (!project_.git_failure) project_.git_failure = git.repository.failure;
    return git;
  }

  void AddRulesOf(const std::string& dir, GitScope& git) {
    // Git does not read a .gitignore that is a link.
    git.rules.Add(dir, ReadIgnoreFile(Resolve(dir, ".gitignore"), O_NOFOLLOW));
    own_rules_.Add(dir, ReadMusterignore(dir));
  }

  // Gathers the rules from the top of the repository, if there is one, down to the root's parent.
  GitRules DescendToRoot(GitScope& git) {
    std::vector<std::string> chain = {root_};
    while (!IsRepositoryTop(chain.back())) {
      if (chain.back() == "/") return GitRules::kApply;
      chain.push_back(DirName(chain.back()));
    }
    git = OpenRepository(chain.back(), root_);
    GitRules state = GitRules::kApply;
    for (size_t level = chain.size() - 1; level > 0; --level) {
      AddRulesOf(chain[level], git);
      // The user has asked for this directory, so rules that would leave nothing of it are not meant for it.
      if (own_rules_.Ignores(chain[level - 1], true)) own_rules_.Truncate(0);
      state = Judge(chain[level - 1], true, git, state).value_or(state);
    }
    if (state != GitRules::kIgnoreAll || git.repository.TracksBelow(root_)) return state;
    // An ignored directory with no tracked file is no part of the repository. The user's own rules still
    // hold.
    own_rules_.Truncate(0);
    git.rules.Truncate(0);
    git.rules.Add(root_, ReadIgnoreFile(git.repository.global_excludes));
    return GitRules::kApply;
  }

  // Gives nothing if .musterignore leaves `path` out, and kIgnoreAll if git does. Otherwise the path goes in,
  // and the result holds for what is in it.
  [[nodiscard]] std::optional<GitRules> Judge(const std::string& path, bool is_directory, const GitScope& git,
                                              GitRules parent) const {
    if (const auto* rule = own_rules_.Find(path, is_directory)) {
      if (!rule->negated) return std::nullopt;
      return parent == GitRules::kOverruled || rule->pattern.EndsInPlainName() ? GitRules::kOverruled
                                                                               : GitRules::kApply;
    }
    if (parent == GitRules::kOverruled) return parent;
    if (git.repository.Tracks(path) && (!is_directory || IsRepositoryTop(path))) return GitRules::kApply;
    return parent == GitRules::kIgnoreAll || git.rules.Ignores(path, is_directory) ? GitRules::kIgnoreAll
                                                                                   : GitRules::kApply;
  }

  Status ListBelow(const std::string& prefix, GitScope& git, GitRules state) {
    MUSTER_ASSIGN(const auto names, source_.NamesIn(prefix));
    const size_t git_rule_count = git.rules.size();
    const size_t own_rule_count = own_rules_.size();
    AddRulesOf(Resolve(root_, prefix), git);
    for (const std::string& name : names) {
      if (gives_up_()) return Error{ErrorCode::kInterrupted, "listing it takes too long"};
      if (name == ".muster") continue;
      const size_t taken = project_.entries.size();
      const size_t left_out = project_.left_out.size();
      if (const auto entry = name == ".git" ? std::nullopt : source_.Examine(prefix + name))
        MUSTER_TRY(Visit(*entry, git, state));
      if (project_.entries.size() > taken) continue;
      project_.left_out.resize(left_out);
      project_.left_out.push_back(prefix + name);
    }
    git.rules.Truncate(git_rule_count);
    own_rules_.Truncate(own_rule_count);
    return {};
  }

  Status Visit(const pb::FileEntry& entry, GitScope& git, GitRules parent) {
    const std::string path = Resolve(root_, entry.path());
    const bool is_directory = entry.kind() == pb::FileEntry::DIRECTORY;
    const auto state = Judge(path, is_directory, git, parent);
    if (!state || without_.contains(path)) return {};
    const bool is_ignored = state == GitRules::kIgnoreAll;
    if (!is_directory) return is_ignored ? Status() : source_.Add(entry, project_.entries);

    const bool has_tracked = git.repository.TracksBelow(path);
    if (is_ignored && !has_tracked && !own_rules_.KeepsSomethingBelow(path)) return {};
    if (Exists(path + "/pyvenv.cfg")) return {};
    MUSTER_TRY(source_.Add(entry, project_.entries));
    const size_t count = project_.entries.size();
    // For git, a directory with tracked files belongs to the outer repository even if it has a .git.
    if (state == GitRules::kApply && !has_tracked && IsRepositoryTop(path)) {
      GitScope inner = OpenRepository(path, path);
      return ListBelow(entry.path() + "/", inner, *state);
    }
    MUSTER_TRY(ListBelow(entry.path() + "/", git, *state));
    if (is_ignored && project_.entries.size() == count) project_.entries.erase(entry.path());
    return {};
  }

  Source& source_;
  const std::function<bool()>& gives_up_;
  // Rules are matched against paths without links, which is how git sees a directory.
  std::string root_;
  std::set<std::string> without_;
  // The rules of .musterignore files.
  IgnoreRules own_rules_;
  Project project_;
};

}  // namespace

Result<Project> ListProject(Source& source, const std::vector<std::string>& without,
                            const std::function<bool()>& gives_up) {
  return ProjectWalk(source, without, gives_up).Run();
}

}  // namespace muster::trees
