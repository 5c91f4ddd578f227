#include <algorithm>
#include <array>

#include "common/base/format.h"
#include "common/base/text.h"
#include "nodeagent/stage/env_cache.h"
#include "nodeagent/stage/python_env.h"

namespace muster::stage {
namespace {

class UvProject {
 public:
  UvProject(StageContext& context, const pb::ExecEnvironment& exec_env)
      : context_(context),
        exec_env_(exec_env),
        dir_(DirName(supervisor::SeenPath(context.plan(), context.prepare().requirements()))),
        environment_(InstallerEnvironment(context, exec_env)) {}

  Result<std::string> Make(const std::string& image_id) {
    const std::string settings = Read("pyproject.toml");
    const std::string lock = Read("uv.lock");

    if (settings.empty() || (wants_lock_ && lock.empty())) {
      return Error{
          ErrorCode::kFailed,
          Format("there is no {} in {}", settings.empty() ? "pyproject.toml" : "uv.lock", Quoted(dir_)),
          "submit from the project's directory; if git ignores the file, add it to .musterignore with '!'"};
    }
    const auto version = context_.Run({{"uv", "--version"}, environment_, &exec_env_}, false);
    if (!version.ok()) {
      return Error{ErrorCode::kFailed,
                   Format("{} needs uv, which {} does not have", BaseName(context_.prepare().requirements()),
                          image_id.empty() ? "this node" : "the image"),
                   "install it there, or pass a requirements.txt from `uv export`"};
    }
    MUSTER_ASSIGN(const std::string downloads, context_.HoldCache("uv"));
    environment_.try_emplace("UV_CACHE_DIR", downloads);
    // With links, a job that edits a package would edit it in that cache too.
    environment_.try_emplace("UV_LINK_MODE", "copy");
    // What a job compiles stays its own, so each would compile all again.
    environment_.try_emplace("UV_COMPILE_BYTECODE", "1");
    environment_.erase("VIRTUAL_ENV");
    const auto has = [&](const char* sign) { return (settings + lock).find(sign) != std::string::npos; };
    const bool is_package = has("[build-system]") || has("package = true");
    const std::string packages = Join(context_.prepare().packages(), "\n");
    std::string key = image_id + version->out + settings + lock + Read(".python-version") + Read("uv.toml") +
                      packages + (wants_lock_ ? "frozen" : "");
    for (const auto& [name, value] : environment_) {
      if (name.starts_with("UV_") && name != "UV_CACHE_DIR") key += name + "=" + value;
    }
    // A lock has the paths of wheels from an index on disk too, but those do not change.
    const std::array local_sources = {
        "{ editable =", "{ directory =", lock.empty() ? "{ path =" : "source = { path =", "dynamic ="};
    if (is_package || NamesLocalFiles(packages) || std::ranges::any_of(local_sources, has)) key.clear();
    return BuildOnce(context_, exec_env_,
                     {key,
                      [&](const std::string& dir) { return Install(dir, !lock.empty(), is_package); },
                      // It unpacks each wheel there as it arrives.
                      {{environment_["UV_CACHE_DIR"], ".tmp*", trees::Packing::kNone}}});
  }

 private:
  [[nodiscard]] std::string Read(const char* name) const {
    const auto text = ReadFile(supervisor::RealPath(context_.dir(), context_.plan(), Resolve(dir_, name)),
                               size_t{64} << 20);
    return text.ok() ? *text : "";
  }

  Status Run(std::vector<std::string> args) {
    const std::string what = Format("`uv {}`", args[0]);
    args.insert(args.begin(), {"uv", "--no-progress", "--directory", dir_});
    return context_.RunToSuccess({args, environment_, &exec_env_, kInstalling}, what);
  }

  // Without a lock, `uv sync` would write one into the user's project.
  Status Install(const std::string& dir, bool has_lock, bool is_package) {
    environment_["UV_PROJECT_ENVIRONMENT"] = dir;
    MUSTER_TRY(has_lock ? Run({"sync", wants_lock_ ? "--frozen" : "--locked"}) : Run({"venv", dir}));
    const auto& packages = context_.prepare().packages();
    if (has_lock && packages.empty()) return {};
    std::vector<std::string> install = {"pip", "install", "--python", dir + "/bin/python"};
    if (!has_lock)
      install.insert(install.end(),
                     {is_package ? "--editable" : "--requirement", is_package ? "." : "pyproject.toml"});
    MUSTER_ASSIGN(const std::string constraints, WriteConstraints(context_));
    if (!constraints.empty()) install.push_back("--constraint=" + constraints);
    install.insert(install.end(), packages.begin(), packages.end());
    return Run(install);
  }

  StageContext& context_;
  const pb::ExecEnvironment& exec_env_;
  std::string dir_;
  Environment environment_;
  // Otherwise the job names pyproject.toml, and a lock that disagrees with that is an error.
  bool wants_lock_ = context_.prepare().requirements().ends_with("uv.lock");
};

}  // namespace

Status MakeWithUv(StageContext& context, const std::string& image_id, pb::ExecEnvironment& exec_env) {
  MUSTER_ASSIGN(const std::string dir, UvProject(context, exec_env).Make(image_id));
  exec_env.set_virtual_env(dir);
  // For a command that starts with `uv run`.
  exec_env.mutable_activation()->insert({{"UV_PROJECT_ENVIRONMENT", dir}, {"UV_NO_SYNC", "1"}});
  return {};
}

}  // namespace muster::stage
