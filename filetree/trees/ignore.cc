#include "filetree/trees/ignore.h"

#include <algorithm>

#include "common/base/text.h"

namespace muster::trees {
namespace {

// Tabs stay, and so does a space after a backslash.
std::string_view WithoutTrailingSpaces(std::string_view line) {
  size_t end = 0;
  for (size_t at = 0; at < line.size(); ++at) {
    if (line[at] == ' ') continue;
    if (line[at] == '\\') ++at;
    end = at + 1;
  }
  return line.substr(0, end);
}

// The last of `rules` that `accepts`, given the parts of `path` below the rule's directory.
const IgnoreRules::Rule* FindLastRule(const std::vector<IgnoreRules::Rule>& rules, std::string_view path,
                                      const auto& accepts) {
  std::vector<std::string_view> names;
  size_t split_at = 0;
  for (auto rule = rules.rbegin(); rule != rules.rend(); ++rule) {
    if (!path.starts_with(rule->dir)) continue;
    if (split_at != rule->dir.size()) {
      split_at = rule->dir.size();
      names = Split(path.substr(split_at), '/');
    }
    if (accepts(*rule, names)) return &*rule;
  }
  return nullptr;
}

}  // namespace

void IgnoreRules::Add(const std::string& dir, std::string_view text) {
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  for (std::string_view line : Split(text, '\n')) {
    if (line.starts_with('#')) continue;
    if (line.ends_with('\r')) line.remove_suffix(1);
    line = WithoutTrailingSpaces(line.substr(0, line.find('\0')));
    const bool negated = line.starts_with('!');
    if (negated) line.remove_prefix(1);
    const bool only_directories = line.ends_with('/');
    if (only_directories) line.remove_suffix(1);
    if (auto pattern = PathPattern::Parse(line, ignore_case_)) {
      rules_.push_back({dir == "/" ? dir : dir + "/", std::move(*pattern), negated, only_directories});
    }
  }
}

const IgnoreRules::Rule* IgnoreRules::Find(std::string_view path, bool is_directory) const {
  return FindLastRule(rules_, path, [&](const Rule& rule, const auto& names) {
    return (is_directory || !rule.only_directories) && rule.pattern.Matches(names);
  });
}

bool IgnoreRules::Ignores(std::string_view path, bool is_directory) const {
  const Rule* rule = Find(path, is_directory);
  return rule != nullptr && !rule->negated;
}

bool IgnoreRules::KeepsSomethingBelow(std::string_view dir) const {
  return FindLastRule(rules_, dir, [](const Rule& rule, const auto& names) {
           return rule.negated && rule.pattern.LeadsThrough(names);
         }) != nullptr;
}

}  // namespace muster::trees
