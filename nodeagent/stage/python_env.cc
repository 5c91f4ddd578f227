#include "nodeagent/stage/python_env.h"

#include <unistd.h>

#include <algorithm>
#include <array>

#include "common/text.h"

namespace muster::stage {
namespace {

constexpr const char* kActivity = "installing the requirements";
// --system-site-packages would miss what a virtual environment has.
constexpr const char* kLendPackages = R"py(import site, sys, sysconfig
own = sysconfig.get_path("purelib", "posix_prefix", {"base": sys.argv[1]})
lent = site.getsitepackages() + ([site.getusersitepackages()] if site.ENABLE_USER_SITE else [])
open(own + "/muster-lent.pth", "w").write("".join("import site; site.addsitedir(%r)\n" % path for path in lent)))py";

// Its text then does not say what it installs.
bool NamesLocalFiles(std::string_view requirements) {
  return std::ranges::any_of(Split(requirements, '\n'), [](std::string_view raw) {
    const std::string_view line = Trim(raw.substr(0, raw.find('#')));
    const auto starts = [&](std::string_view prefix) { return line.starts_with(prefix); };
    constexpr std::array kPrefixes = {".",           "/", "-e", "-r", "-c", "--editable", "--requirement",
                                      "--constraint"};
    const bool is_path = !line.starts_with('-') && line.find(':') == std::string_view::npos &&
                         (line.find('/') != std::string_view::npos || line.ends_with(".whl"));
    return is_path || std::ranges::any_of(kPrefixes, starts) ||
           (!line.starts_with('-') && line.find("file:") != std::string_view::npos);
  });
}

// In its own place if it is there, so that the paths in it hold.
Result<std::string> RequirementsFile(const Workshop& shop) {
  const pb::Prepare& prepare = shop.prepare();
  std::string path = supervisor::SeenPath(shop.plan(), prepare.requirements());
  const auto bytes = ReadFile(supervisor::RealPath(shop.dir(), shop.plan(), path),
                              4 * prepare.payload().requirements().size() + 4);
  const auto text = bytes.ok() ? NormalizeTextFile(*bytes) : bytes;
  if (text.ok() && *text == prepare.payload().requirements() &&
      (!prepare.has_container() || IsWithin(prepare.requirements(), prepare.dir()))) {
    return path;
  }
  path = shop.dir().UserDir() + "/requirements.txt";
  MUSTER_TRY(WriteFile(path, prepare.payload().requirements()));
  return path;
}

Status Build(Workshop& shop, const std::string& dir, const pb::Habitat& habitat,
             const Environment& environment) {
  MUSTER_TRY(RemoveTree(dir));
  const pb::Prepare& prepare = shop.prepare();

  std::vector<std::string> make = {"python3", "-m", "venv", dir};
  // An image is chosen for what it has installed, and often has pip but not ensurepip.
  const auto has_pip = [&] {
    const auto asked =
        shop.Run({{"python3", "-c", "import sys, pip; sys.exit(sys.prefix != sys.base_prefix)"},
                  environment,
                  &habitat},
                 true);
    return asked.ok() && asked->exit_code == 0;
  };
  if (shop.prepare().has_container()) make.emplace_back("--system-site-packages");
  if (shop.prepare().has_container() && has_pip()) make.emplace_back("--without-pip");
  MUSTER_TRY(shop.RunToSuccess({make, environment, &habitat, kActivity}, "`python3 -m venv`"));
  std::vector<std::string> install = {dir + "/bin/python",           "-m",        "pip", "install",
                                      "--disable-pip-version-check", "--no-input"};
  if (prepare.requirements().empty()) {
    MUSTER_TRY(shop.RunToSuccess({{"python3", "-c", kLendPackages, dir}, environment, &habitat, kActivity},
                                 "adding to the job's Python"));
  } else {
    install.emplace_back("--requirement");
    MUSTER_ASSIGN(install.emplace_back(), RequirementsFile(shop));
  }
  install.insert(install.end(), prepare.packages().begin(), prepare.packages().end());
  return shop.RunToSuccess({install, environment, &habitat, kActivity}, "`pip install` of its requirements");
}

}  // namespace

Status MakePythonEnv(Workshop& shop, const std::string& image_id, pb::Habitat& habitat) {
  const std::string requirements =
      shop.prepare().payload().requirements() + "\n" + Join(shop.prepare().packages(), "\n");
  Environment environment = supervisor::SetupEnvironment(shop.dir(), shop.plan(), habitat);
  // pip would take what it finds there for installed.
  environment.erase("PYTHONPATH");
  MUSTER_ASSIGN(const std::string downloads, shop.HoldCache("pip"));
  environment.try_emplace("PIP_CACHE_DIR", downloads);
  if (NamesLocalFiles(requirements)) {
    const std::string dir =
        (shop.prepare().has_container() ? shop.dir().UserDir() : shop.plan().seen_user_dir()) + "/venv";
    MUSTER_TRY(Build(shop, dir, habitat, environment));
    habitat.set_virtual_env(dir);
    return {};
  }
  const char* const which = shop.prepare().requirements().empty()
                                ? "import sys; print(sys.version, sys.executable, 'lends')"
                                : "import sys; print(sys.version, sys.base_prefix)";
  const auto python = shop.Run({{"python3", "-S", "-c", which}, environment, &habitat}, false);
  if (!python.ok()) {
    return Error{python.error().code, python.error().message,
                 "--requirements needs Python, with its venv module"};
  }
  // A setup may install into it.
  const std::string key = image_id + python->out + requirements + '\0' + shop.prepare().role_setup();
  MUSTER_ASSIGN(const std::string entry, shop.HoldCache("venv-" + trees::NameOf(key).substr(0, 24)));
  MUSTER_ASSIGN(const Fd lock, shop.LockCache(entry, kActivity));
  if (!Exists(entry + "/built")) {
    MUSTER_TRY(Build(shop, entry + "/venv", habitat, environment));
    // Or a power cut could leave the mark without the files.
    if (syncfs(lock.get()) != 0) return SystemError("cannot sync " + entry);
    MUSTER_TRY(WriteFile(entry + "/built", ""));
  }
  habitat.set_virtual_env(entry + "/venv");
  return {};
}

}  // namespace muster::stage
