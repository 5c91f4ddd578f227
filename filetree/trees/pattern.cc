#include "filetree/trees/pattern.h"

#include <algorithm>
#include <array>
#include <utility>

namespace muster::trees {
namespace {

using ByteSet = std::bitset<256>;

// Each class has the first and last bytes of its ranges. Git's "space" lacks \v and \f.
constexpr std::array<std::pair<std::string_view, std::string_view>, 12> kByteClasses = {{
    {"alnum", "09AZaz"},
    {"alpha", "AZaz"},
    {"blank", "\t\t  "},
    {"cntrl", "\x01\x1f\x7f\x7f"},
    {"digit", "09"},
    {"graph", "!~"},
    {"lower", "az"},
    {"print", " ~"},
    {"punct", "!/:@[`{~"},
    {"space", "\t\n\r\r  "},
    {"upper", "AZ"},
    {"xdigit", "09AFaf"},
}};

int ByteOf(char c, bool lower = false) {
  return lower && c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : static_cast<unsigned char>(c);
}

// Takes one byte off `text`, with the backslash that may be before it.
std::optional<char> TakeByte(std::string_view& text) {
  if (text.starts_with('\\')) text.remove_prefix(1);
  if (text.empty()) return std::nullopt;
  const char byte = text.front();
  text.remove_prefix(1);
  return byte;
}

void AddByteRange(char first, char last, bool ignore_case, ByteSet& set) {
  for (int byte = ByteOf(first); byte <= ByteOf(last); ++byte) {
    set.set(ByteOf(static_cast<char>(byte), ignore_case));
  }
}

// False if no class has that name.
bool AddByteClass(std::string_view name, bool ignore_case, ByteSet& set) {
  const auto* found = std::ranges::find(kByteClasses, name, [](const auto& each) { return each.first; });
  if (found == kByteClasses.end()) return false;
  for (size_t at = 0; at < found->second.size(); at += 2) {
    AddByteRange(found->second[at], found->second[at + 1], ignore_case, set);
  }
  return true;
}

// Takes a bracket expression off `text`, which starts after the "[".
std::optional<ByteSet> TakeByteSet(std::string_view& text, bool ignore_case) {
  const bool negated = text.starts_with('!') || text.starts_with('^');
  if (negated) text.remove_prefix(1);
  ByteSet set;
  // The byte that a "-" would start a range from, or NUL, which no pattern has.
  char range_start = '\0';
  // The text from the next "]" on. It is kept, as searching anew for each "[:" would take quadratic time.
  std::string_view closing = text;
  for (bool first = true; first || !text.starts_with(']'); first = false) {
    if (first || closing.size() > text.size()) closing = text.substr(std::min(text.find(']'), text.size()));
    if (closing.empty()) return std::nullopt;
    const std::string_view inside = text.substr(0, text.size() - closing.size());
    if (inside.size() >= 3 && inside.starts_with("[:") && inside.ends_with(':')) {
      if (!AddByteClass(inside.substr(2, inside.size() - 3), ignore_case, set)) return std::nullopt;
      text = closing.substr(1);
      range_start = '\0';
      continue;
    }
    const bool is_range = range_start != '\0' && inside.size() >= 2 && inside.starts_with('-');
    if (is_range) text.remove_prefix(1);
    const auto byte = TakeByte(text);
    if (!byte) return std::nullopt;
    if (is_range) {
      AddByteRange(range_start, *byte, ignore_case, set);
      range_start = '\0';
    } else {
      // Git folds the case of a range, but not that of a single letter in brackets.
      set.set(ByteOf(*byte));
      range_start = *byte;
    }
  }
  text.remove_prefix(1);
  return negated ? ~set : set;
}

// A star stands for any run of `items`, and each other step for one item that `fits` it. After a mismatch
// only the latest star takes more: whatever an earlier star could take, the latest can too.
bool MatchesSteps(const auto& steps, const auto& items, const auto& is_star, const auto& fits) {
  size_t step = 0;
  size_t item = 0;
  size_t after_star = 0;
  size_t star_end = 0;
  while (item < items.size()) {
    if (step < steps.size() && is_star(steps[step])) {
      after_star = ++step;
      star_end = item;
    } else if (step < steps.size() && fits(steps[step], items[item])) {
      ++step;
      ++item;
    } else if (after_star != 0) {
      step = after_star;
      item = ++star_end;
    } else {
      return false;
    }
  }
  return std::all_of(steps.begin() + static_cast<ptrdiff_t>(step), steps.end(), is_star);
}

}  // namespace

std::optional<PathPattern> PathPattern::Parse(std::string_view text, bool ignore_case) {
  PathPattern pattern;
  pattern.ignore_case_ = ignore_case;
  if (text.find('/') == std::string_view::npos) pattern.AddAnyDirectories();
  if (text.starts_with('/')) text.remove_prefix(1);
  while (true) {
    const std::string_view start = text;
    auto glob = pattern.TakeGlob(text);
    if (!glob || glob->empty()) return std::nullopt;
    const bool is_double_star = *glob == Glob{kStar} && start.starts_with("**");
    if (is_double_star) pattern.AddAnyDirectories();
    // Only before a plain slash may "**" stand for nothing, so a/** matches what is in a, but not a.
    if (!is_double_star || !text.starts_with('/')) pattern.parts_.push_back(std::move(glob));
    if (!TakeByte(text)) return pattern;
  }
}

std::optional<PathPattern::Glob> PathPattern::TakeGlob(std::string_view& text) {
  Glob glob;
  while (!text.empty() && !text.starts_with('/') && !text.starts_with("\\/")) {
    const char first = text.front();
    const auto byte = TakeByte(text);
    if (!byte) return std::nullopt;
    if (first == '*') {
      if (glob.empty() || glob.back() != kStar) glob.push_back(kStar);
    } else if (first == '?' || first == '[') {
      const auto set = first == '?' ? ~ByteSet() : TakeByteSet(text, ignore_case_);
      if (!set) return std::nullopt;
      glob.push_back(kFirstSet + static_cast<int>(sets_.size()));
      sets_.push_back(*set);
    } else {
      // Git does not fold the case of an escaped letter.
      glob.push_back(ByteOf(*byte, ignore_case_ && first != '\\'));
    }
  }
  return glob;
}

void PathPattern::AddAnyDirectories() {
  if (parts_.empty() || parts_.back()) parts_.emplace_back();
}

bool PathPattern::MatchesName(const Glob& glob, std::string_view name) const {
  return MatchesSteps(
      glob, name, [](int step) { return step == kStar; },
      [&](int step, char c) {
        const int byte = ByteOf(c, ignore_case_);
        return step < kFirstSet ? step == byte : sets_[step - kFirstSet][byte];
      });
}

bool PathPattern::Matches(std::span<const std::string_view> names) const {
  // Most patterns are one name at any depth, and need not look at the directories.
  if (parts_.size() == 2 && !parts_.front() && !names.empty()) names = names.last(1);
  return MatchesSteps(
      parts_, names, [](const Part& part) { return !part; },
      [&](const Part& part, std::string_view name) { return part && MatchesName(*part, name); });
}

bool PathPattern::LeadsThrough(std::span<const std::string_view> names) const {
  for (size_t at = 0; at < std::min(names.size(), parts_.size()); ++at) {
    const Part& part = parts_[at];
    if (!part) return at > 0;
    if (!MatchesName(*part, names[at])) return false;
  }
  return names.size() < parts_.size();
}

bool PathPattern::EndsInPlainName() const {
  const Part& last = parts_.back();
  return last && std::ranges::all_of(*last, [](int step) { return step != kStar && step < kFirstSet; });
}

}  // namespace muster::trees
