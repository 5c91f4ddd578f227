#include "nodeagent/stage/left_out.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <filesystem>
#include <set>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/base/timestamps.h"
#include "filetree/saves/file_names.h"
#include "filetree/saves/job_dirs.h"
#include "filetree/saves/stored_changes.h"
#include "nodeagent/contract/stager_fds.h"

namespace muster::stage {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMaxMounts = 64;
// With more left-out files than this, their directory is shown as a whole.
constexpr size_t kMaxCopiesPerDir = 32;
constexpr uint64_t kLargestCopy = uint64_t{16} << 20;

std::string Original(const std::string& path) { return PathOfFd(supervisor::kStageOriginalFd) + "/" + path; }

// The outermost paths that only the original has.
std::vector<std::string> FindLeftOut(const trees::Entries& present, const std::string& seen) {
  std::vector<std::string> dirs = {""};
  for (const auto& [path, entry] : present) {
    if (entry.kind() == pb::FileEntry::DIRECTORY) dirs.push_back(path);
  }
  std::vector<std::string> paths;
  for (const std::string& dir : dirs) {
    const std::unique_ptr<DIR, int (*)(DIR*)> listing(opendir(Original(dir).c_str()), closedir);
    for (const dirent* entry = nullptr; listing != nullptr && (entry = readdir(listing.get())) != nullptr;) {
      const std::string_view name = entry->d_name;
      std::string path = saves::ChildOf(dir, name);
      if (name != "." && name != ".." && name != "__pycache__" && name != ".muster" &&
          !present.contains(path) && !Exists(seen + "/" + path)) {
        paths.push_back(std::move(path));
      }
    }
  }
  return paths;
}

// Collects the paths below the submit directory that a job's texts name absolutely. "" is the directory
// itself.
class Mentions {
 public:
  explicit Mentions(const pb::Prepare& prepare) : prefixes_({prepare.dir()}) {
    const auto add_variable = [&](const std::string& name, const std::string& rest) {
      prefixes_.insert({"$" + name + rest, "${" + name + "}" + rest});
    };
    add_variable("SLURM_SUBMIT_DIR", "");
    for (const auto* variables : {&prepare.payload().environment(), &prepare.env()}) {
      for (const auto& [name, value] : *variables) {
        if (value.size() < 2 || !IsWithin(prepare.dir(), value)) continue;
        add_variable(name, prepare.dir().substr(value.size()));
        if (name == "HOME") prefixes_.insert("~" + prepare.dir().substr(value.size()));
      }
    }
  }

  void Read(std::string_view text, bool counts_whole_dir = true) {
    for (const std::string& prefix : prefixes_) {
      for (size_t at = text.find(prefix); at != std::string_view::npos; at = text.find(prefix, at + 1)) {
        std::string_view rest = text.substr(at + prefix.size());
        if (rest.starts_with("\"/")) rest.remove_prefix(1);
        rest = rest.substr(
            0, std::min<size_t>(rest.find_first_of(std::string_view("\"'`\n:;,()<>|&\0", 14)), PATH_MAX));
        if (!rest.empty() && rest[0] != '/' && rest[0] != ' ') continue;
        // A space may end the path, or be part of it.
        for (const std::string_view each : {rest, rest.substr(0, rest.find_first_of(" \t\r"))}) {
          const std::string path = each.starts_with('/') ? Normalize(each).substr(1) : "";
          if (!path.empty() || counts_whole_dir) paths_.insert(path);
        }
      }
    }
  }

  // The path, or something below it, perhaps by a pattern.
  [[nodiscard]] bool Names(const std::string& path) const {
    return paths_.contains(path) || !saves::Below(paths_, path).empty() || NamesDirOf(path);
  }
  // Only a directory further up is named.
  [[nodiscard]] bool Covers(const std::string& path) const {
    for (std::string dir = path; !dir.empty();) {
      dir = saves::ParentOf(dir);
      if (paths_.contains(dir)) return true;
    }
    return false;
  }

 private:
  [[nodiscard]] bool NamesDirOf(const std::string& path) const {
    const std::string dir = saves::ParentOf(path);
    const auto is_pattern = [](const std::string& each) {
      return each.find_first_of("*?[{$%") != std::string::npos;
    };
    return !dir.empty() &&
           (paths_.contains(dir) || std::ranges::any_of(saves::Below(paths_, dir), is_pattern));
  }

  std::set<std::string> prefixes_;
  std::set<std::string> paths_;
};

void ReadSnapshot(const trees::Entries& present, const std::string& dir, Mentions& mentions) {
  constexpr uint64_t kLargestText = uint64_t{256} << 10;
  constexpr size_t kMostTexts = 2000;
  std::vector<std::pair<size_t, const pb::FileEntry*>> texts;
  for (const auto& [path, entry] : present) {
    const std::string link_dir = Resolve(dir, saves::ParentOf(path));
    if (entry.kind() == pb::FileEntry::LINK)
      mentions.Read(Normalize(Resolve(link_dir, entry.target())), false);
    if (entry.size() > 0 && entry.size() <= kLargestText && !saves::IsLogName(path))
      texts.emplace_back(std::ranges::count(path, '/'), &entry);
  }
  std::ranges::stable_sort(texts, {}, [](const auto& each) { return each.first; });
  for (const auto& [depth, entry] : texts | std::views::take(kMostTexts)) {
    if (const auto text = ReadFile(dir + "/" + entry->path(), kLargestText); text.ok()) mentions.Read(*text);
  }
}

bool IsEnvironment(const std::string& path) {
  return Exists(Original(path + "/pyvenv.cfg")) || Exists(Original(path + "/conda-meta"));
}

// Only what has been written after `since_micros` counts.
bool MayHoldTrainedState(const std::string& path, int64_t since_micros = 0) {
  constexpr int kDeepest = 3;
  int looks = 1000;
  std::error_code code;
  const auto counts = [&](const std::string& file) {
    struct stat status{};
    return saves::IsTrainedStateName(BaseName(file)) &&
           (lstat(file.c_str(), &status) != 0 || NanosOf(status.st_mtim) / 1000 >= since_micros);
  };
  if (counts(Original(path))) return true;
  for (fs::recursive_directory_iterator at(Original(path), code); at != fs::end(at) && looks-- > 0;
       at.increment(code)) {
    if (counts(at->path().string())) return true;
    if (at.depth() >= kDeepest) at.disable_recursion_pending();
  }
  return false;
}

// The directory that the job was submitted from, on a disk that its peers do not see.
bool OnlyThisNodeHasIt(const pb::Prepare& prepare) {
  struct stat status{};
  return prepare.files().spans_hosts() && !prepare.files().dir_is_shared() &&
         !IsOnFileServer(supervisor::kStageOriginalFd) && fstat(supervisor::kStageOriginalFd, &status) == 0 &&
         prepare.payload().dir_identity() == Format("{}:{}", status.st_dev, status.st_ino);
}

// A rerun of a job that ran in place sees what that job had beside its recorded code, unless a training has
// written there since. It would resume from that.
std::set<std::string> UnrecordedInputs(const StageContext& context,
                                       const std::vector<std::string>& left_out) {
  const pb::Unrecorded& unrecorded = context.prepare().payload().unrecorded();
  std::set<std::string> known(unrecorded.skipped().begin(), unrecorded.skipped().end());
  known.insert(unrecorded.ignored().begin(), unrecorded.ignored().end());
  std::set<std::string> inputs;
  for (const std::string& path : left_out) {
    if (!known.contains(path)) continue;
    if (path == ".git" || IsEnvironment(path) || !MayHoldTrainedState(path, ToMicros(unrecorded.time()))) {
      inputs.insert(path);
    } else {
      context.Note(Quoted(path) +
                   " is hidden from this rerun, since checkpoints have been written there after the first "
                   "run was submitted");
    }
  }
  return inputs;
}

std::set<std::string> ChooseShown(StageContext& context, const trees::Entries& present) {
  const pb::Prepare& prepare = context.prepare();
  const std::vector<std::string> left_out = FindLeftOut(present, prepare.dir());
  if (left_out.empty()) return {};
  Mentions mentions(prepare);
  for (const std::string& word : prepare.command()) mentions.Read(word);
  mentions.Read(prepare.setup());
  mentions.Read(prepare.payload().script());
  mentions.Read(prepare.payload().requirements());
  for (const auto& [name, value] : prepare.env()) mentions.Read(value);
  // Shells and editors put the directory into variables unasked.
  for (const auto& [name, value] : prepare.payload().environment()) mentions.Read(value, false);
  if (left_out != std::vector<std::string>{".git"}) ReadSnapshot(present, prepare.dir(), mentions);
  std::map<std::string, std::vector<std::string>> by_dir;
  std::vector<std::string> withheld;
  const bool is_alone = OnlyThisNodeHasIt(prepare);
  const std::set<std::string> inputs = UnrecordedInputs(context, left_out);
  for (const std::string& path : left_out) {
    const bool is_named = mentions.Names(path) || inputs.contains(path);
    if (!is_named &&
        (!mentions.Covers(path) || (path != ".git" && !IsEnvironment(path) && MayHoldTrainedState(path))))
      continue;
    if (!is_alone || IsEnvironment(path)) {
      by_dir[saves::ParentOf(path)].push_back(path);
    } else if (is_named) {
      withheld.push_back(path);
    }
  }
  if (!withheld.empty()) {
    context.Note(Format(
        "{} is no part of the snapshot, and only {} has it, so no replica sees it; add it with .musterignore",
        Quoted(withheld[0]), prepare.placement().node()));
  }
  std::set<std::string> shown;
  for (const auto& [dir, paths] : by_dir) {
    dir.empty() || paths.size() <= kMaxCopiesPerDir ? shown.insert(paths.begin(), paths.end())
                                                    : (void)shown.insert(dir);
  }
  for (const std::string& path : std::set(shown)) {
    const auto inside = saves::Below(shown, path);
    shown.erase(inside.begin(), inside.end());
  }
  return shown;
}

}  // namespace

Result<ShownPaths> ShowLeftOut(StageContext& context, const trees::Entries& present) {
  ShownPaths shown;
  if (!IsDirectory(Original(""))) return shown;
  const std::string workspace = WorkspaceDir(context.dir().UserDir());
  pb::StageReport request;
  auto& mounted = *request.mutable_attach()->mutable_paths();
  for (const std::string& path : ChooseShown(context, present)) {
    struct stat status{};
    std::error_code code;
    const std::string own = workspace + "/" + path;
    if (lstat(Original(path).c_str(), &status) != 0) continue;
    if (S_ISLNK(status.st_mode) ||
        (S_ISREG(status.st_mode) && std::cmp_less_equal(status.st_size, kLargestCopy))) {
      fs::copy(Original(path), own, fs::copy_options::copy_symlinks, code);
    } else if (std::cmp_less(mounted.size(), kMaxMounts)) {
      MUSTER_TRY(S_ISDIR(status.st_mode) ? MakeDirs(own, 0777) : WriteFile(own, ""));
      MUSTER_TRY(MakeDirs(Format("{}/overlay-{}", context.dir().UserDir(), mounted.size())));
      mounted.Add(std::string(path));
      (path == ".git" || IsEnvironment(path) ? shown.not_kept : shown.overlaid).push_back(path);
    } else {
      context.Note(Format("{} is hidden by the workspace, which shows at most {} paths of the node",
                          Quoted(path), kMaxMounts));
    }
  }
  if (mounted.empty()) return shown;
  context.Report(request);
  const pb::StageOrder answer = StageContext::AwaitOrder();
  for (const std::string& path : answer.attached().failed()) {
    std::error_code is_not_empty;
    fs::remove(workspace + "/" + path, is_not_empty);
    context.Note(Quoted(path) + " is hidden by the workspace, since this node cannot mount it there");
  }
  for (const std::string& path : answer.attached().read_only()) {
    if (IsDirectory(Original(path)))
      context.Note(Quoted(path) + " is read-only, since this node cannot mount an overlay on it");
  }
  return shown;
}

}  // namespace muster::stage
