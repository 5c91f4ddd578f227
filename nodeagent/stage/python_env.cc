#include "nodeagent/stage/python_env.h"

#include "common/base/installer.h"
#include "common/base/text.h"
#include "nodeagent/stage/env_cache.h"

namespace muster::stage {
namespace {

// --system-site-packages would miss what a virtual environment has. Before Python 3.12, a new environment
// comes with an old setuptools, which would hide the lent one.
constexpr const char* kLendPackages = R"py(import glob, importlib.util, os, shutil, site, sys, sysconfig
own = sysconfig.get_path("purelib", "posix_prefix", {"base": sys.argv[1]})
if importlib.util.find_spec("setuptools"):
    for name in ["setuptools*", "pkg_resources", "_distutils_hack", "distutils-precedence.pth"]:
        for path in glob.glob(glob.escape(own) + "/" + name):
            (shutil.rmtree if os.path.isdir(path) else os.remove)(path)
lent = site.getsitepackages() + ([site.getusersitepackages()] if site.ENABLE_USER_SITE else [])
open(own + "/muster-lent.pth", "w").write("".join("import site; site.addsitedir(%r)\n" % path for path in lent)))py";

// The programs of the lent packages, such as accelerate, would run in the Python that they were installed
// for.
constexpr const char* kLendPrograms = R"py(import os, shlex, site, sys, sysconfig
own = sys.argv[1] + "/bin/"
for lent in [sysconfig.get_path("scripts")] + ([site.USER_BASE + "/bin"] if site.ENABLE_USER_SITE else []):
    for name in os.listdir(lent) if os.path.isdir(lent) else []:
        path = os.path.join(lent, name)
        if os.path.lexists(own + name) or not os.path.isfile(path) or not os.access(path, os.R_OK | os.X_OK):
            continue
        first, second = (open(path, "rb").read(4096).split(b"\n") + [b""])[:2]
        if first.startswith(b"#!") and (b"python" in first or second.startswith(b"'''exec'")):
            open(own + name, "w").write('#!/bin/sh\nexec %s "$@"\n' % " ".join(map(shlex.quote, [own + "python", path])))
            os.chmod(own + name, 0o755))py";

// Prints all that decides what pip installs, apart from the requirements' own text. Its arguments are whether
// packages are lent, the directory of the requirements, and their lines that have an option or a variable.
constexpr const char* kDescribeSources = R"py(import os, re, sys
def describe(path):
    path = re.sub("^file:(//)?", "", path)
    try:
        if os.path.isdir(path):
            return sorted((each.name, each.stat().st_size, each.stat().st_mtime) for each in os.scandir(path))
        return os.path.isfile(path) and open(path, "rb").read(1 << 20)
    except OSError:
        return None
print(sys.version, sys.base_prefix)
if sys.argv[1] == "lends":
    programs = os.path.dirname(sys.executable)
    print(sys.executable, sorted(os.listdir(programs)))
lines = "\n".join(sys.argv[3:])
for place in re.findall(r"^(?:-f|--find-links|-i|--(?:extra-)?index-url)[ =]*(\S+)", os.path.expandvars(lines), re.M):
    print(ascii([describe(place), describe(os.path.join(sys.argv[2], place))]))
for name, value in sorted(os.environ.items()):
    if "${%s}" % name in lines or name.startswith("PIP_") and name not in ("PIP_CACHE_DIR", "PIP_LOG"):
        print(ascii((name, value, [describe(word) for word in value.split()])))
home = os.path.expanduser("~")
dirs = os.environ.get("XDG_CONFIG_DIRS", "/etc/xdg").split(":") + [os.environ.get("XDG_CONFIG_HOME", home + "/.config")]
for path in ["/etc/pip.conf", home + "/.pip/pip.conf"] + [each + "/pip/pip.conf" for each in dirs]:
    text = describe(path) or b""
    print(ascii((text, [describe(os.fsdecode(word)) for word in re.findall(rb"(?<![^\s=])(?:file:)?/\S+", text) if b"cache" not in word])))
)py";

// An image is chosen for what it has installed. Otherwise a requirements file says all that the job is to
// have.
bool LendsPackages(const pb::Prepare& prepare) {
  return prepare.has_container() || prepare.requirements().empty();
}

Status Build(StageContext& context, const std::string& dir, const pb::ExecEnvironment& exec_env,
             const Environment& environment) {
  const pb::Prepare& prepare = context.prepare();

  std::vector<std::string> make = {"python3", "-m", "venv", dir};
  // An image is chosen for what it has installed, and often has pip but not ensurepip.
  const auto has_pip = [&] {
    const auto asked =
        context.Run({{"python3", "-c", "import sys, pip; sys.exit(sys.prefix != sys.base_prefix)"},
                     environment,
                     &exec_env},
                    true);
    return asked.ok() && asked->exit_code == 0;
  };
  if (context.prepare().has_container()) make.emplace_back("--system-site-packages");
  if (context.prepare().has_container() && has_pip()) make.emplace_back("--without-pip");
  MUSTER_TRY(context.RunToSuccess({make, environment, &exec_env, kInstalling}, "`python3 -m venv`"));
  std::vector<std::string> install = {dir + "/bin/python",           "-m",        "pip", "install",
                                      "--disable-pip-version-check", "--no-input"};
  const auto lend = [&](const char* script) {
    return LendsPackages(prepare)
               ? context.RunToSuccess({{"python3", "-c", script, dir}, environment, &exec_env, kInstalling},
                                      "adding to the job's Python")
               : Status();
  };
  MUSTER_TRY(lend(kLendPackages));
  if (!prepare.requirements().empty()) {
    install.emplace_back("--requirement");
    MUSTER_ASSIGN(install.emplace_back(), RequirementsFile(context));
  }
  MUSTER_ASSIGN(const std::string constraints, WriteConstraints(context));
  if (!constraints.empty()) install.push_back("--constraint=" + constraints);
  install.insert(install.end(), prepare.packages().begin(), prepare.packages().end());
  MUSTER_TRY(context.RunToSuccess({install, environment, &exec_env, kInstalling},
                                  "`pip install` of its requirements"));
  return lend(kLendPrograms);
}

Status MakeWithPip(StageContext& context, const std::string& image_id, pb::ExecEnvironment& exec_env) {
  const std::string requirements =
      context.prepare().payload().requirements() + "\n" + Join(context.prepare().packages(), "\n");
  Environment environment = InstallerEnvironment(context, exec_env);
  MUSTER_ASSIGN(const std::string downloads, context.HoldCache("pip"));
  environment.try_emplace("PIP_CACHE_DIR", downloads);
  std::vector<std::string> describe = {"python3", "-S", "-c", kDescribeSources,
                                       LendsPackages(context.prepare()) ? "lends" : ""};
  describe.push_back(DirName(supervisor::SeenPath(context.plan(), context.prepare().requirements())));
  for (const std::string_view line : Split(requirements, '\n')) {
    if (line.starts_with('-') || line.find("${") != std::string_view::npos) describe.emplace_back(line);
  }
  const auto python = context.Run({describe, environment, &exec_env}, false);
  if (python.ok() && python->exit_code != 0) {
    context.KeepFailure(*python);
    return Error{ErrorCode::kFailed, "its python3 does not run: " + LastLine(python->err)};
  }
  if (!python.ok()) {
    return Error{python.error().code, python.error().message,
                 "--requirements needs Python, with its venv module"};
  }
  const Recipe recipe{NamesLocalFiles(requirements) ? "" : image_id + python->out + requirements,
                      [&](const std::string& dir) { return Build(context, dir, exec_env, environment); }};
  MUSTER_ASSIGN(const std::string dir, BuildOnce(context, exec_env, recipe));
  exec_env.set_virtual_env(dir);
  return {};
}

}  // namespace

Status MakePythonEnv(StageContext& context, const std::string& image_id, pb::ExecEnvironment& exec_env) {
  const Installer installer = InstallerOf(context.prepare().requirements());
  if (installer == Installer::kUv) return MakeWithUv(context, image_id, exec_env);
  return installer == Installer::kConda ? MakeWithConda(context, image_id, exec_env)
                                        : MakeWithPip(context, image_id, exec_env);
}

}  // namespace muster::stage
