#include "common/base/format.h"
#include "common/base/text.h"
#include "common/config/yaml.h"
#include "nodeagent/stage/env_cache.h"
#include "nodeagent/stage/python_env.h"

namespace muster::stage {
namespace {

// The lines below `pip:` among the dependencies.
std::string PipLinesOf(const YamlNode& root) {
  std::string lines;
  for (const YamlNode& child : root.children)
    lines += root.key == "pip" ? child.scalar + "\n" : PipLinesOf(child);
  return lines;
}

Status PinCondaPackages(const StageContext& context, Environment& environment) {
  constexpr std::string_view kMark = "conda:";
  std::string pins;
  for (const auto& [name, version] : context.prepare().payload().pins().packages()) {
    if (name.starts_with(kMark))
      pins += Format("  - {}\n", YamlQuote(name.substr(kMark.size()) + "=" + version));
  }
  MUSTER_ASSIGN(const std::string constraints, WriteConstraints(context));
  if (!constraints.empty()) environment["PIP_CONSTRAINT"] = constraints;
  if (pins.empty()) return {};
  environment["CONDARC"] = context.dir().UserDir() + "/pins.yml";
  return WriteFile(environment["CONDARC"], "pinned_packages:\n" + pins);
}

// Packages such as CUDA's bring scripts that set variables.
Status Activate(StageContext& context, const YamlNode& file, pb::ExecEnvironment& exec_env) {
  auto& activation = *exec_env.mutable_activation();
  for (const YamlNode& entry : file.children) {
    if (entry.key != "variables") continue;
    for (const YamlNode& variable : entry.children) activation[variable.key] = variable.scalar;
  }
  if (!IsDirectory(exec_env.virtual_env() + "/etc/conda/activate.d")) return {};
  const Environment before = supervisor::SetupEnvironment(context.dir(), context.plan(), exec_env);
  MUSTER_ASSIGN(
      const StageContext::Outcome ran,
      context.Run(
          {{"bash", "-c",
            R"(for script in "$CONDA_PREFIX"/etc/conda/activate.d/*.sh; do . "$script" >&2; done; env -0)"},
           before,
           &exec_env},
          false));
  for (const std::string_view pair : Split(ran.out, '\0')) {
    const std::string name(pair.substr(0, pair.find('=')));
    const std::string value(pair.substr(pair.find('=') + 1));
    if (IsUtf8(pair) && !name.empty() && name != "_" && name != "SHLVL" &&
        (!before.contains(name) || before.at(name) != value))
      activation[name] = value;
  }
  return {};
}

}  // namespace

Status MakeWithConda(StageContext& context, const std::string& image_id, pb::ExecEnvironment& exec_env) {
  const pb::Prepare& prepare = context.prepare();
  MUSTER_ASSIGN(const YamlNode file,
                ParseYaml(prepare.payload().requirements(), BaseName(prepare.requirements())));
  Environment environment = InstallerEnvironment(context, exec_env);
  std::string tool;
  for (const char* name : {"micromamba", "mamba", "conda"}) {
    if (tool.empty() && context.Run({{name, "--version"}, environment, &exec_env}, false).ok()) tool = name;
  }
  if (tool.empty()) {
    return Error{ErrorCode::kFailed,
                 Format("{} needs micromamba or conda, which {} does not have",
                        BaseName(prepare.requirements()), image_id.empty() ? "this node" : "the image"),
                 "install one of them there"};
  }
  MUSTER_ASSIGN(const std::string downloads, context.HoldCache("conda"));
  environment.try_emplace("CONDA_PKGS_DIRS", downloads);
  environment["CONDA_ALWAYS_YES"] = "true";
  // With links, a job that edits a package would edit it in that cache too.
  environment.try_emplace("CONDA_ALWAYS_COPY", "true");
  const auto build = [&](const std::string& dir) -> Status {
    MUSTER_TRY(PinCondaPackages(context, environment));
    MUSTER_ASSIGN(const std::string path, RequirementsFile(context));
    MUSTER_TRY(context.RunToSuccess(
        {{tool, "env", "create", "--prefix", dir, "--file", path}, environment, &exec_env, kInstalling},
        Format("`{} env create`", tool)));
    std::vector<std::string> install = {dir + "/bin/python", "-m", "pip", "install", "--no-input"};
    install.insert(install.end(), prepare.packages().begin(), prepare.packages().end());
    return prepare.packages().empty() ? Status()
                                      : context.RunToSuccess({install, environment, &exec_env, kInstalling},
                                                             "`pip install` of its packages");
  };
  const std::string packages = Join(prepare.packages(), "\n");
  std::string key = image_id + tool + prepare.payload().requirements() + packages;
  for (const char* name : {"CONDA_CHANNELS", "CONDA_OVERRIDE_CUDA", "PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL"})
    key += environment.contains(name) ? environment.at(name) + "\n" : "\n";
  MUSTER_ASSIGN(
      const std::string dir,
      BuildOnce(context, exec_env, {NamesLocalFiles(PipLinesOf(file) + packages) ? "" : key, build}));
  exec_env.set_virtual_env(dir);
  exec_env.set_is_conda(true);
  return Activate(context, file, exec_env);
}

}  // namespace muster::stage
