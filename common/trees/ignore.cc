#include "common/trees/ignore.h"

#include <fcntl.h>
#include <fnmatch.h>

#include <algorithm>

#include "common/files.h"
#include "common/text.h"

namespace muster::trees {
namespace {

constexpr size_t kMaxFileBytes = size_t{1} << 20;

bool MatchesName(const std::string& pattern, std::string_view name) {
  return fnmatch(pattern.c_str(), std::string(name).c_str(), 0) == 0;
}

// reached[n]: the parts so far match the first n names.
bool Matches(const std::vector<std::string>& parts, std::string_view path) {
  if (parts.size() == 2 && parts[0] == "**") return MatchesName(parts[1], path.substr(path.rfind('/') + 1));
  const auto names = Split(path, '/');
  std::vector<bool> reached(names.size() + 1);
  reached[0] = true;
  for (const std::string& part : parts) {
    std::vector<bool> next(reached.size());
    for (size_t n = 0; n < reached.size(); ++n) {
      next[n] = part == "**" ? reached[n] || (n > 0 && next[n - 1])
                             : n > 0 && reached[n - 1] && MatchesName(part, names[n - 1]);
    }
    reached = std::move(next);
  }
  return reached.back();
}

}  // namespace

void IgnoreRules::Add(const std::string& dir, std::string_view text) {
  for (std::string_view line : Split(text, '\n')) {
    while ((line.ends_with(' ') || line.ends_with('\t')) && !line.ends_with("\\ ")) line.remove_suffix(1);
    if (line.starts_with('#')) continue;
    Rule rule{.dir = dir == "/" ? dir : dir + "/",
              .negated = line.starts_with('!'),
              .only_directories = line.ends_with('/')};
    if (rule.negated) line.remove_prefix(1);
    if (rule.only_directories) line.remove_suffix(1);
    if (line.empty()) continue;
    if (line.find('/') == std::string_view::npos) rule.parts.emplace_back("**");
    for (const std::string_view part : Split(line.substr(line.starts_with('/') ? 1 : 0), '/')) {
      rule.parts.emplace_back(part);
    }
    // At the end it stands for what is inside, not for the directory itself.
    if (rule.parts.back() == "**") rule.parts.emplace_back("*");
    rules_.push_back(std::move(rule));
  }
}

void IgnoreRules::AddFile(const std::string& dir, const std::string& name) {
  const auto file = Open(Resolve(dir, name), O_RDONLY | O_NONBLOCK);
  const auto bytes = file.ok() ? ReadAt(file->get(), 0, kMaxFileBytes) : file.error();
  if (!bytes.ok()) return;
  const auto text = NormalizeTextFile(*bytes);
  Add(dir, text.ok() ? *text : *bytes);
}

void IgnoreRules::AddFilesOf(const std::string& dir) {
  AddFile(dir, ".gitignore");
  AddFile(dir, ".musterignore");
}

void IgnoreRules::AddFilesAbove(const std::string& dir) {
  std::vector<std::string> chain = {dir};
  while (!Exists(chain.back() + "/.git")) {
    if (chain.back() == "/") return;
    chain.push_back(DirName(chain.back()));
  }
  AddFile(chain.back(), ".git/info/exclude");
  for (size_t level = chain.size() - 1; level > 0; --level) {
    AddFilesOf(chain[level]);
    // It is no part of that repository, whose rules might well leave nothing of it.
    if (Ignores(chain[level - 1], true)) return Truncate(0);
  }
}

bool IgnoreRules::Ignores(std::string_view path, bool is_directory) const {
  const auto last = std::find_if(rules_.rbegin(), rules_.rend(), [&](const Rule& rule) {
    return (is_directory || !rule.only_directories) && path.starts_with(rule.dir) &&
           Matches(rule.parts, path.substr(rule.dir.size()));
  });
  return last != rules_.rend() && !last->negated;
}

}  // namespace muster::trees
