#include "nodeagent/stage/env_cache.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "common/base/format.h"
#include "common/base/text.h"
#include "filetree/saves/job_dirs.h"
#include "nodeagent/contract/cache_entry.h"
#include "nodeagent/contract/packages.h"
#include "nodeagent/stage/env_seal.h"
#include "nodeagent/stage/gang_build.h"

namespace muster::stage {
namespace {

using Packages = std::map<std::string, std::string>;

Packages PinsOf(const StageContext& context) {
  const auto& pins = context.prepare().payload().pins().packages();
  return {pins.begin(), pins.end()};
}

Packages PackagesIn(const std::string& dir, const pb::ExecEnvironment& exec_env) {
  const std::string root =
      exec_env.container_pid() == 0 ? "" : Format("/proc/{}/root", exec_env.container_pid());
  supervisor::PackageFinder finder([&](const std::string& path) { return root + path; });
  finder.Expect(dir + "/bin/python", {}, "/");
  return finder.List();
}

// An environment has absolute paths in it, and code that was compiled for the machine that built it.
std::string FitOf(const std::string& dir, const Recipe& recipe) {
  const auto system = ReadFile("/etc/os-release", size_t{1} << 20);
  const auto processors = ReadFile("/proc/cpuinfo", size_t{16} << 20);
  std::string features;
  for (const std::string_view line : Split(processors.ok() ? std::string_view(*processors) : "", '\n')) {
    if (line.starts_with("flags") || line.starts_with("Features")) features = line;
  }
  return trees::NameOf(dir + recipe.key + features + (system.ok() ? *system : ""));
}

// Such a package has a part of itself in the workspace, where the build may have compiled it.
bool IsEditable(const std::string& dir, const std::string& path) {
  if (!path.ends_with("/direct_url.json")) return path.ends_with(".egg-link");
  const auto text = ReadFile(Resolve(dir, path), size_t{1} << 20);
  return text.ok() && ReplaceAll(*text, " ", "").find("\"editable\":true") != std::string::npos;
}

Result<GangBuild::Files> ListEnvironment(const std::string& dir) {
  trees::Source source(dir);
  MUSTER_ASSIGN(trees::Entries entries, source.List());
  if (std::ranges::any_of(entries, [&](const auto& each) { return IsEditable(dir, each.first); }))
    return Invalid("it has an editable package");
  source.Hash(entries, [](uint64_t, uint64_t) {});
  if (!source.unreadable().empty()) return source.unreadable().front();
  return GangBuild::Files{dir, std::move(entries)};
}

class EnvMaker {
 public:
  EnvMaker(StageContext& context, const pb::ExecEnvironment& exec_env, const Recipe& recipe)
      : context_(context), exec_env_(exec_env), recipe_(recipe) {}

  Result<std::string> Run() {
    MUSTER_TRY(ChooseEntry());
    // A setup may install into it.
    MUSTER_ASSIGN(
        GangBuild gang,
        GangBuild::Join(context_, pb::ShareBuildRequest::ENVIRONMENT,
                        context_.prepare().container().image() + context_.prepare().role_setup(),
                        Exists(Mark()) ? std::vector{Identity()} : std::vector<std::string>(), kInstalling));
    std::vector<Downloads::Place> downloads = recipe_.downloads;
    downloads.push_back({TempDirOf(context_.dir().UserDir()), "pip-unpack-*/*.whl", trees::Packing::kZip});
    const auto build = [&] { return gang.PassOnDuring(downloads, [&] { return recipe_.build(Dir()); }); };
    MUSTER_TRY(gang.leads() ? MakeUnlessBuilt(build) : Follow(gang));
    std::string about = FitOf(Dir(), recipe_);
    for (const auto& [name, version] : PackagesIn(Dir(), exec_env_))
      about += Printable(Format(" {} {}", name, version));
    gang.Announce(Identity(), about, std::bind_front(ListEnvironment, Dir()));
    return Dir();
  }

 private:
  [[nodiscard]] std::string Dir() const { return entry_ + "/venv"; }
  [[nodiscard]] std::string Mark() const { return entry_ + supervisor::kBuiltMark; }
  [[nodiscard]] std::string HashOfPackages() const {
    return trees::NameOf(ToLines({.packages = PackagesIn(Dir(), exec_env_)}));
  }

  // Of the environment as it was built, whatever a setup has added since.
  [[nodiscard]] std::string Identity() const {
    const auto marked = ReadFile(Mark(), 1024);
    return marked.ok() && trees::IsBlobName(*marked) ? *marked : HashOfPackages();
  }

  Status ChooseEntry() {
    entry_ = context_.prepare().has_container() ? context_.dir().UserDir() : context_.plan().seen_user_dir();
    if (recipe_.key.empty()) return {};
    const std::string key = recipe_.key + '\0' + context_.prepare().role_setup();
    MUSTER_TRY(HoldUnchanged(key));
    if (const Packages pins = PinsOf(context_);
        !pins.empty() && (!Exists(Mark()) || PackagesIn(Dir(), exec_env_) != pins)) {
      return HoldUnchanged(key + ToLines({.packages = pins}));
    }
    return {};
  }

  // An environment that a job has changed is built again: in its place or, while a job uses it, beside it.
  Status HoldUnchanged(const std::string& key) {
    for (std::string text = key;; text += '\0') {
      const std::string name = "venv-" + trees::NameOf(text).substr(0, 24);
      entry_ = Resolve(context_.CacheDir(), name);
      auto entry = Open(entry_, O_RDONLY | O_DIRECTORY);
      const bool is_idle = entry.ok() && flock(entry->get(), LOCK_EX | LOCK_NB) == 0;
      // Another stager may be about to clear it.
      if (entry.ok() && !is_idle) flock(entry->get(), LOCK_SH);
      const Seal seal = Exists(Mark()) ? CheckSeal(Dir()) : Seal::kIntact;
      // Where a job uses one without a seal, its setup is running.
      if (!is_idle && seal == Seal::kBroken) continue;
      if (is_idle && seal != Seal::kIntact) MUSTER_TRY(RemoveTree(Mark()));
      if (is_idle && seal == Seal::kBroken)
        context_.Note("an earlier job has changed the cached Python environment, so it is made again");
      if (entry.ok()) entry->Close();
      MUSTER_TRY(context_.HoldCache(name));
      return {};
    }
  }

  // `identity` is empty unless the environment is a copy.
  Status MakeUnlessBuilt(const std::function<Status()>& make, const std::string& identity = "") {
    MUSTER_ASSIGN(const Fd lock, context_.LockCache(entry_, kInstalling));
    if (Exists(Mark())) return {};
    MUSTER_TRY(RemoveTree(Dir()));
    MUSTER_TRY(make());
    if (!recipe_.key.empty()) MUSTER_TRY(WriteSeal(Dir()));
    // Or a power cut could leave the mark without the files.
    if (!recipe_.key.empty() && syncfs(lock.get()) != 0) return SystemError("cannot sync " + entry_);
    return WriteFile(Mark(), identity.empty() ? HashOfPackages() : identity);
  }

  Status Copy(GangBuild& gang) {
    for (const std::string& tree : gang.result().trees()) {
      MUSTER_ASSIGN(const trees::Entries entries, gang.ReadTree(tree));
      MUSTER_TRY(gang.Fetch(entries, {Dir(), trees::Purpose::kWorkingCopy}));
    }
    // Its Python may be one that only the leader's node has.
    if (!Exists(Dir() + "/pyvenv.cfg")) return IsDirectory(Dir()) ? Status() : Invalid("it is not on offer");
    MUSTER_ASSIGN(const StageContext::Outcome tried, context_.Run({{Dir() + "/bin/python", "-S", "-c", ""},
                                                                   InstallerEnvironment(context_, exec_env_),
                                                                   &exec_env_},
                                                                  true));
    return tried.exit_code == 0 ? Status() : Invalid("its Python does not run here");
  }

  // Where a copy will not do, it builds its own with the leader's versions.
  Status Follow(GangBuild& gang) {
    const std::vector<std::string_view> about = Split(gang.result().about(), ' ');
    const std::string& identity = gang.result().identity();
    if (about[0] == FitOf(Dir(), recipe_)) (void)MakeUnlessBuilt([&] { return Copy(gang); }, identity);
    if (Exists(Mark()) && Identity() == identity) return {};
    Packages packages;
    for (size_t at = 1; at + 1 < about.size(); at += 2) packages.emplace(about[at], about[at + 1]);
    context_.Pin(packages);
    MUSTER_TRY(ChooseEntry());
    return MakeUnlessBuilt([&] { return recipe_.build(Dir()); });
  }

  StageContext& context_;
  const pb::ExecEnvironment& exec_env_;
  const Recipe& recipe_;
  // The directory that has the environment and its mark.
  std::string entry_;
};

}  // namespace

Result<std::string> BuildOnce(StageContext& context, const pb::ExecEnvironment& exec_env,
                              const Recipe& recipe) {
  if (context.prepare().is_prefetch() && recipe.key.empty()) return std::string();
  return EnvMaker(context, exec_env, recipe).Run();
}

Environment InstallerEnvironment(const StageContext& context, const pb::ExecEnvironment& exec_env) {
  Environment environment = supervisor::SetupEnvironment(context.dir(), context.plan(), exec_env);
  // pip would take what it finds there for installed.
  environment.erase("PYTHONPATH");
  std::string& path = environment["PATH"];
  for (const char* name : {"MAMBA_EXE", "CONDA_EXE"}) {
    if (environment.contains(name)) path += ":" + DirName(environment.at(name));
  }
  for (const char* dir :
       {".local/bin", ".cargo/bin", "miniforge3/condabin", "miniconda3/condabin", "anaconda3/condabin"})
    path += ":" + Resolve(environment["HOME"], dir);
  path += ":/opt/conda/bin";
  return environment;
}

Result<std::string> WriteConstraints(const StageContext& context) {
  std::string text;
  for (const auto& [name, version] : PinsOf(context)) {
    // A distribution's own packages may have versions that pip cannot read.
    if (name.starts_with("conda:") || version.find_first_of("-_~") != std::string::npos) continue;
    text += Format("{}=={}\n", name, version);
  }
  // With hashes, the requirements pin everything, and pip refuses a constraint that has none.
  if (text.empty() || context.prepare().payload().requirements().find("--hash") != std::string::npos)
    return std::string();
  std::string path = context.dir().UserDir() + "/pins.txt";
  MUSTER_TRY(WriteFile(path, text));
  return path;
}

bool NamesLocalFiles(std::string_view requirements) {
  return std::ranges::any_of(Split(requirements, '\n'), [](std::string_view raw) {
    const std::string_view line = Trim(raw.substr(0, raw.find('#')));
    const auto starts = [&](std::string_view prefix) { return line.starts_with(prefix); };
    constexpr std::array kPrefixes = {".",           "/", "-e", "-r", "-c", "--editable", "--requirement",
                                      "--constraint"};
    constexpr std::array kArchives = {".whl", ".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz"};
    const auto ends = [&](std::string_view ending) { return line.ends_with(ending); };
    const bool is_path = !line.starts_with('-') && line.find(':') == std::string_view::npos &&
                         (line.find('/') != std::string_view::npos || std::ranges::any_of(kArchives, ends));
    return is_path || std::ranges::any_of(kPrefixes, starts) ||
           (!line.starts_with('-') && line.find("file:") != std::string_view::npos);
  });
}

// In its own place if it is there, so that the paths in it hold.
Result<std::string> RequirementsFile(const StageContext& context) {
  const pb::Prepare& prepare = context.prepare();
  std::string path = supervisor::SeenPath(context.plan(), prepare.requirements());
  const auto bytes = ReadFile(supervisor::RealPath(context.dir(), context.plan(), path),
                              4 * prepare.payload().requirements().size() + 4);
  const auto text = bytes.ok() ? NormalizeTextFile(*bytes) : bytes;
  if (text.ok() && *text == prepare.payload().requirements() &&
      (!prepare.has_container() || IsWithin(prepare.requirements(), prepare.dir()))) {
    return path;
  }
  path = Resolve(context.dir().UserDir(), BaseName(prepare.requirements()));
  MUSTER_TRY(WriteFile(path, prepare.payload().requirements()));
  return path;
}

}  // namespace muster::stage
