#include "nodeagent/stage/python_env.h"

#include <unistd.h>

#include <algorithm>
#include <array>

#include "common/base/text.h"

namespace muster::stage {
namespace {

constexpr const char* kActivity = "installing the requirements";
// --system-site-packages would miss what a virtual environment has.
constexpr const char* kLendPackages = R"py(import site, sys, sysconfig
own = sysconfig.get_path("purelib", "posix_prefix", {"base": sys.argv[1]})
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

// Its text then does not say what it installs.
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
  path = context.dir().UserDir() + "/requirements.txt";
  MUSTER_TRY(WriteFile(path, prepare.payload().requirements()));
  return path;
}

Status Build(StageContext& context, const std::string& dir, const pb::ExecEnvironment& exec_env,
             const Environment& environment) {
  MUSTER_TRY(RemoveTree(dir));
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
  MUSTER_TRY(context.RunToSuccess({make, environment, &exec_env, kActivity}, "`python3 -m venv`"));
  std::vector<std::string> install = {dir + "/bin/python",           "-m",        "pip", "install",
                                      "--disable-pip-version-check", "--no-input"};
  const auto lend = [&](const char* script) {
    return LendsPackages(prepare)
               ? context.RunToSuccess({{"python3", "-c", script, dir}, environment, &exec_env, kActivity},
                                      "adding to the job's Python")
               : Status();
  };
  MUSTER_TRY(lend(kLendPackages));
  if (!prepare.requirements().empty()) {
    install.emplace_back("--requirement");
    MUSTER_ASSIGN(install.emplace_back(), RequirementsFile(context));
  }
  install.insert(install.end(), prepare.packages().begin(), prepare.packages().end());
  MUSTER_TRY(context.RunToSuccess({install, environment, &exec_env, kActivity},
                                  "`pip install` of its requirements"));
  return lend(kLendPrograms);
}

}  // namespace

Status MakePythonEnv(StageContext& context, const std::string& image_id, pb::ExecEnvironment& exec_env) {
  const std::string requirements =
      context.prepare().payload().requirements() + "\n" + Join(context.prepare().packages(), "\n");
  Environment environment = supervisor::SetupEnvironment(context.dir(), context.plan(), exec_env);
  // pip would take what it finds there for installed.
  environment.erase("PYTHONPATH");
  MUSTER_ASSIGN(const std::string downloads, context.HoldCache("pip"));
  environment.try_emplace("PIP_CACHE_DIR", downloads);
  if (NamesLocalFiles(requirements)) {
    const std::string dir =
        (context.prepare().has_container() ? context.dir().UserDir() : context.plan().seen_user_dir()) +
        "/venv";
    MUSTER_TRY(Build(context, dir, exec_env, environment));
    exec_env.set_virtual_env(dir);
    return {};
  }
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
  // A setup may install into it.
  const std::string key = image_id + python->out + requirements + '\0' + context.prepare().role_setup();
  MUSTER_ASSIGN(const std::string entry, context.HoldCache("venv-" + trees::NameOf(key).substr(0, 24)));
  MUSTER_ASSIGN(const Fd lock, context.LockCache(entry, kActivity));
  if (!Exists(entry + "/built")) {
    MUSTER_TRY(Build(context, entry + "/venv", exec_env, environment));
    // Or a power cut could leave the mark without the files.
    if (syncfs(lock.get()) != 0) return SystemError("cannot sync " + entry);
    MUSTER_TRY(WriteFile(entry + "/built", ""));
  }
  exec_env.set_virtual_env(entry + "/venv");
  return {};
}

}  // namespace muster::stage
