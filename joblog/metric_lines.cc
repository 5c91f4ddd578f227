#include "joblog/metric_lines.h"

#include <re2/re2.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <optional>

#include "common/base/format.h"
#include "common/base/text.h"
#include "joblog/log_lines.h"

namespace muster {
namespace {

constexpr size_t kMaxPatterns = 8;
constexpr size_t kMaxPatternBytes = 1000;
// RE2 is linear, but its time for each byte grows with the pattern.
constexpr int kMaxPatternSteps = 1000;
constexpr size_t kMaxScannedBytes = size_t{64} << 10;
constexpr size_t kMaxNesting = 8;

using Found = MetricScanner::Found;

bool IsDigit(char c) { return c >= '0' && c <= '9'; }
bool IsLetter(char c) { return c == '_' || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }
bool IsInName(char c) {
  return IsDigit(c) || IsLetter(c) || std::string_view("./@-").find(c) != std::string_view::npos;
}

void SkipSpaces(std::string_view& text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t"), text.size()));
}

// Takes it off the front of `text`. What only starts like one, as 3s, 1.2.3 and 12:30 do, is none.
std::optional<double> TakeNumber(std::string_view& text) {
  std::string_view rest = text;
  for (const std::string_view wrapper : {"tensor(", "np.float32(", "np.float64("}) {
    if (rest.starts_with(wrapper)) rest.remove_prefix(wrapper.size());
  }
  if (rest.starts_with('+')) rest.remove_prefix(1);
  double value = 0;
  const auto [end, error] = std::from_chars(rest.begin(), rest.end(), value);
  if (error == std::errc::invalid_argument) return std::nullopt;
  if (error != std::errc()) value = std::strtod(std::string(rest.begin(), end).c_str(), nullptr);
  rest = {end, rest.end()};
  if (!rest.empty() && IsLetter(rest[0])) return std::nullopt;
  if (rest.size() > 1 && (rest[0] == '.' || rest[0] == ':' || rest[0] == '-') && IsDigit(rest[1]))
    return std::nullopt;
  text = rest;
  return value;
}

std::optional<double> WholeNumber(std::string_view text) {
  text = Trim(text);
  const auto value = TakeNumber(text);
  return text.empty() || text == "%" ? value : std::nullopt;
}

void Report(std::string_view name, std::optional<double> value, const Found& found) {
  if (value && CheckMetricName(name).ok()) found(name, *value);
}

void ScanAssignments(std::string_view line, const Found& found) {
  for (size_t at = line.find('='); at != std::string_view::npos; at = line.find('=', at + 1)) {
    const size_t end = line.substr(0, at).find_last_not_of(" \t") + 1;
    size_t start = end;
    while (start > 0 && IsInName(line[start - 1])) --start;
    // As after the dashes of an option, or the dots of "training...loss=".
    while (start < end && !IsLetter(line[start]) && !IsDigit(line[start])) ++start;
    std::string_view name = line.substr(start, end - start);
    if (const size_t dots = name.rfind(".."); dots != std::string_view::npos) name.remove_prefix(dots + 2);
    std::string_view rest = line.substr(at + 1);
    SkipSpaces(rest);
    if (std::ranges::any_of(name, IsLetter)) Report(name, TakeNumber(rest), found);
  }
}

// Takes it off the front of `text`, which starts with its quote. Escapes stay as they are.
std::string_view TakeString(std::string_view& text) {
  size_t end = 1;
  while (end < text.size() && text[end] != text[0]) end += text[end] == '\\' ? 2 : 1;
  const std::string_view content = text.substr(1, end - 1);
  text.remove_prefix(std::min(end + 1, text.size()));
  return content;
}

// No JSON library reads this: Python writes NaN bare, and prints a dict with single quotes.
// A nested member is named outer.inner. Lists are passed over.
void ScanMembers(std::string_view rest, const Found& found) {
  std::vector<std::string> prefixes = {""};
  std::string key;
  int lists = 0;
  for (SkipSpaces(rest); !rest.empty() && prefixes.size() <= kMaxNesting; SkipSpaces(rest)) {
    const char next = rest[0];
    if (next == '"' || next == '\'') {
      const std::string_view text = TakeString(rest);
      SkipSpaces(rest);
      if (lists > 0) continue;
      if (!key.empty()) Report(std::exchange(key, ""), WholeNumber(text), found);
      if (!rest.starts_with(':')) continue;
      rest.remove_prefix(1);
      key = prefixes.back() + std::string(text.substr(0, kMaxMetricNameBytes + 1));
      continue;
    }
    if (const auto value = key.empty() ? std::nullopt : TakeNumber(rest)) {
      Report(std::exchange(key, ""), value, found);
      continue;
    }
    lists += next == '[' ? 1 : next == ']' && lists > 0 ? -1 : 0;
    if (next == '{' && lists == 0) prefixes.push_back(key.empty() ? "" : key + ".");
    if (next == '}' && lists == 0 && prefixes.size() > 1) prefixes.pop_back();
    key.clear();
    rest.remove_prefix(1);
  }
}

void ScanWith(const RE2& pattern, std::string_view line, const Found& found) {
  // Each search may read to the line's end.
  constexpr int kMaxMatches = 100;
  std::vector<re2::StringPiece> groups(pattern.NumberOfCapturingGroups() + 1);
  const auto group = [&](int number) {
    return std::string_view(groups[number].data(), groups[number].size());
  };
  size_t at = 0;
  for (int matches = 0; matches < kMaxMatches && at < line.size(); ++matches) {
    if (!pattern.Match({line.data(), line.size()}, at, line.size(), RE2::UNANCHORED, groups.data(),
                       static_cast<int>(groups.size())))
      return;
    for (const auto& [number, name] : pattern.CapturingGroupNames())
      Report(name, WholeNumber(group(number)), found);
    if (pattern.CapturingGroupNames().empty()) Report(Trim(group(1)), WholeNumber(group(2)), found);
    at = std::max<size_t>(at + 1, group(0).end() - line.data());
  }
}

}  // namespace

Status CheckMetricName(std::string_view name) {
  const bool is_plain = std::ranges::all_of(name, IsInName);
  if (!name.empty() && name.size() <= kMaxMetricNameBytes && (is_plain || Printable(name) == name)) return {};
  return Invalid(Quoted(name) + " cannot name a metric",
                 Format("use 1 to {} bytes of printable text", kMaxMetricNameBytes));
}

Result<MetricScanner> MetricScanner::Make(const std::vector<std::string>& patterns) {
  if (patterns.size() > kMaxPatterns) return Invalid(Format("there are over {} patterns", kMaxPatterns));
  RE2::Options options;
  options.set_log_errors(false);
  options.set_max_mem(1 << 20);
  MetricScanner scanner;
  for (const std::string& text : patterns) {
    if (text.size() > kMaxPatternBytes)
      return Invalid(Format("a pattern has at most {} bytes", kMaxPatternBytes));
    const RE2& pattern = *scanner.patterns_.emplace_back(std::make_shared<const RE2>(text, options));
    if (!pattern.ok()) {
      return Invalid(Quoted(text) + " is no regular expression: " + Shorten(Printable(pattern.error()), 100),
                     "the syntax is RE2's, which has no lookaround or back references");
    }
    if (pattern.ProgramSize() > kMaxPatternSteps)
      return Invalid(Quoted(text) + " is too complex", "repeat with + instead of a large count");
    if (pattern.NamedCapturingGroups().empty() && pattern.NumberOfCapturingGroups() < 2) {
      return Invalid(Quoted(text) + " does not say what the metric is called",
                     R"(name the group, as in 'Loss: (?P<loss>\S+)', or capture both, as in '(\w+): (\S+)')");
    }
  }
  return scanner;
}

bool MetricScanner::MayFindIn(std::string_view text) const {
  return !patterns_.empty() || text.find('=') != std::string_view::npos ||
         text.find('{') != std::string_view::npos;
}

void MetricScanner::Scan(std::string_view line, bool in_file, const Found& found) const {
  // Cut, it might end in half a number.
  if (line.size() > kMaxScannedBytes || (!in_file && !MayFindIn(line))) return;
  std::string clean;
  if (line.find('\x1b') != std::string_view::npos) line = clean = CleanLine(line, Colour::kDrop);
  if (line.starts_with("\xEF\xBB\xBF")) line.remove_prefix(3);
  for (const auto& pattern : patterns_) ScanWith(*pattern, line, found);
  if (!patterns_.empty()) return;
  line = Trim(line);
  const bool is_object = line.starts_with("{\"") || line.starts_with("{'") || line.starts_with("{ \"");
  is_object || (in_file && line.starts_with('"')) ? ScanMembers(line, found) : ScanAssignments(line, found);
}

}  // namespace muster
