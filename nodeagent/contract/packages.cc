#include "nodeagent/contract/packages.h"

#include <fcntl.h>

#include <filesystem>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/os/files.h"

namespace muster::supervisor {
namespace {

// A named pipe must not block.
std::string StartOf(const std::string& path) {
  constexpr size_t kEnough = 8192;
  const auto file = Open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY);
  const auto text = file.ok() ? ReadAt(file->get(), 0, kEnough) : file.error();
  return text.ok() ? *text : "";
}

bool IsPython(const std::string& program) { return BaseName(program).starts_with("python"); }

bool RunsPip(const std::vector<std::string_view>& words) {
  const size_t at = words.size() > 1 && words[1] == "-m" ? 2 : 1;
  const std::string name = at < words.size() ? BaseName(words[at]) : "";
  return name == "pip" || name.starts_with("pip3");
}

void AddPackage(std::string name, std::string_view version, std::map<std::string, std::string>& packages) {
  constexpr size_t kLongest = 200;
  const std::string whole = name + std::string(version);
  if (packages.size() < kMaxPackages && whole.size() <= kLongest && Printable(whole) == whole)
    packages.try_emplace(std::move(name), version);
}

}  // namespace

std::string PackageFinder::PrefixOf(const std::string& program, const Environment& environment,
                                    const std::string& dir) const {
  const auto find = [&](const std::string& name) -> std::string {
    if (name.find('/') != std::string::npos) return Normalize(Resolve(dir, name));
    for (const std::string_view place :
         Split(environment.contains("PATH") ? std::string_view(environment.at("PATH")) : kDefaultPath, ':')) {
      std::error_code ignored;
      std::string path = Normalize(Resolve(dir, Resolve(place, name)));
      if (exists(std::filesystem::symlink_status(locate_(path), ignored))) return path;
    }
    return "";
  };
  std::string path = find(program);
  if (const std::string start = path.empty() || IsPython(path) ? "" : StartOf(locate_(path));
      start.starts_with("#!")) {
    const auto words = Split(Trim(Split(start, '\n')[0].substr(2)), ' ');
    path = find(std::string(words[0].ends_with("/env") ? words.back() : words[0]));
  }
  return IsPython(path) ? DirName(DirName(path)) : "";
}

bool PackageFinder::Expect(const std::string& program, const Environment& environment,
                           const std::string& dir) {
  prefix_ = PrefixOf(program, environment, dir);
  if (environment.contains("HOME")) home_ = environment.at("HOME");
  return !prefix_.empty();
}

bool PackageFinder::Examine(pid_t pid) {
  const std::string base = Format("/proc/{}/", pid);
  std::error_code failure;
  const std::string program = std::filesystem::read_symlink(base + "exe", failure);
  if (!IsPython(program)) return false;
  const auto variables = ReadFile(base + "environ", size_t{4} << 20);
  if (!variables.ok()) return false;
  Environment environment;
  for (const std::string_view pair : Split(*variables, '\0'))
    environment.emplace(pair.substr(0, pair.find('=')), pair.substr(pair.find('=') + 1));
  // The executable is the same for all virtual environments. The name by which it was started is not.
  const std::string command = StartOf(base + "cmdline");
  const auto words = Split(command, '\0');
  if (RunsPip(words)) return false;
  const std::string name(words[0]);
  const std::string prefix =
      PrefixOf(name, environment, std::filesystem::read_symlink(base + "cwd", failure));
  if (prefix.empty()) return false;
  prefix_ = Exists(locate_(prefix + "/pyvenv.cfg")) ? prefix : DirName(DirName(program));
  version_ = BaseName(program);
  return true;
}

// In the order in which Python searches them.
std::vector<std::string> PackageFinder::SitesOf(const std::string& prefix) const {
  std::vector<std::string> sites;
  const auto add = [&](const std::string& root) {
    for (const std::string& name : NamesIn(locate_(root + "/lib"))) {
      if (!name.starts_with("python3") || (!version_.starts_with(name) && !name.starts_with(version_)))
        continue;
      for (const char* leaf : {"site-packages", "dist-packages"})
        sites.push_back(Format("{}/lib/{}/{}", root, name, leaf));
    }
  };
  std::string base = prefix;
  if (const std::string settings = StartOf(locate_(prefix + "/pyvenv.cfg")); !settings.empty()) {
    add(prefix);
    // See nodeagent/stage/python_env.cc.
    for (const std::string& site : std::vector(sites)) {
      const std::string lent = StartOf(locate_(site + "/muster-lent.pth"));
      for (const std::string_view part : Split(lent, '\'')) {
        if (part.starts_with('/')) sites.emplace_back(part);
      }
    }
    if (!settings.starts_with("home = ") ||
        settings.find("include-system-site-packages = true") == std::string::npos)
      return sites;
    base = DirName(Split(settings, '\n')[0].substr(std::string_view("home = ").size()));
  }
  if (!home_.empty()) add(home_ + "/.local");
  if (base == "/usr" || base == "/") add("/usr/local");
  add(base);
  return sites;
}

std::map<std::string, std::string> PackageFinder::List() const {
  std::map<std::string, std::string> packages;
  if (prefix_.empty()) return packages;
  // NAME-VERSION-BUILD.json
  for (const std::string& file : NamesIn(locate_(prefix_ + "/conda-meta"))) {
    const auto parts = Split(file, '-');
    if (parts.size() < 3 || !file.ends_with(".json")) continue;
    const std::string_view build = parts.back().substr(0, parts.back().rfind('.'));
    AddPackage("conda:" + Join(std::span(parts).first(parts.size() - 2), "-"),
               Format("{}={}", parts[parts.size() - 2], build), packages);
  }
  // NAME-VERSION.dist-info, or NAME-VERSION[-PYTHON].egg-info
  for (const std::string& site : SitesOf(prefix_)) {
    for (const std::string& file : NamesIn(locate_(site))) {
      const auto parts = Split(std::string_view(file).substr(0, file.rfind('.')), '-');
      if (parts.size() < 2 || (!file.ends_with(".dist-info") && !file.ends_with(".egg-info"))) continue;
      AddPackage(ReplaceAll(ReplaceAll(Lower(parts[0]), "_", "-"), ".", "-"), parts[1], packages);
    }
  }
  return packages;
}

}  // namespace muster::supervisor
