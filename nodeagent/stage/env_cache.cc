#include "nodeagent/stage/env_cache.h"

#include <unistd.h>

#include <algorithm>
#include <array>

#include "common/base/format.h"
#include "common/base/text.h"
#include "nodeagent/contract/packages.h"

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

}  // namespace

Result<std::string> BuildOnce(StageContext& context, const pb::ExecEnvironment& exec_env,
                              const Recipe& recipe) {
  const auto build = [&](const std::string& dir) {
    const Status removed = RemoveTree(dir);
    return removed.ok() ? recipe.build(dir) : removed;
  };
  if (recipe.key.empty()) {
    std::string dir =
        (context.prepare().has_container() ? context.dir().UserDir() : context.plan().seen_user_dir()) +
        "/venv";
    MUSTER_TRY(build(dir));
    return dir;
  }
  // A setup may install into it.
  std::string key = recipe.key + '\0' + context.prepare().role_setup();
  const auto hold = [&] { return context.HoldCache("venv-" + trees::NameOf(key).substr(0, 24)); };
  MUSTER_ASSIGN(std::string entry, hold());
  if (const Packages pins = PinsOf(context);
      !pins.empty() && (!Exists(entry + "/built") || PackagesIn(entry + "/venv", exec_env) != pins)) {
    key += ToLines({.packages = pins});
    MUSTER_ASSIGN(entry, hold());
  }
  MUSTER_ASSIGN(const Fd lock, context.LockCache(entry, kInstalling));
  if (!Exists(entry + "/built")) {
    MUSTER_TRY(build(entry + "/venv"));
    // Or a power cut could leave the mark without the files.
    if (syncfs(lock.get()) != 0) return SystemError("cannot sync " + entry);
    MUSTER_TRY(WriteFile(entry + "/built", ""));
  }
  return entry + "/venv";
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
