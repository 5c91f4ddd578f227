#include "joblog/metric_lines.h"

#include <re2/re2.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <optional>

#include "common/base/format.h"
#include "common/base/text.h"

namespace muster {
namespace {

constexpr size_t kMaxPatterns = 8;
constexpr size_t kMaxPatternBytes = 1000;
// RE2 is linear, but its time for each byte grows with the pattern.
constexpr int kMaxPatternSteps = 1000;

constexpr size_t kMaxNesting = 8;

bool IsDigit(char c) { return c >= '0' && c <= '9'; }
bool IsLetter(char c) { return c == '_' || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }
bool IsInName(char c) {
  return IsDigit(c) || IsLetter(c) || std::string_view("./@-").find(c) != std::string_view::npos;
}

void SkipSpaces(std::string_view& text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t"), text.size()));
}

// The length of a whole number with commas between its thousands at the front of `text`, or 0.
size_t GroupedLength(std::string_view text) {
  const auto digits_at = [&](size_t at) {
    return std::min(text.find_first_not_of("0123456789", at), text.size()) - at;
  };
  const size_t sign = text.starts_with('-') ? 1 : 0;
  const size_t first = sign + digits_at(sign);
  size_t end = first;
  while (end < text.size() && text[end] == ',' && digits_at(end + 1) == 3) end += 4;
  return first > sign && first - sign <= 3 && text[sign] != '0' && end > first ? end : 0;
}

// Takes it off the front of `text`. What only starts like one, as 3s, 1.2.3 and 12:30 do, is none.
std::optional<double> TakeNumber(std::string_view& text) {
  std::string_view rest = text;
  for (const std::string_view wrapper : {"tensor(", "Array(", "array(", "np.", "tf.Tensor("}) {
    const size_t opening = rest.substr(0, wrapper.size() + 8).find('(');
    if (rest.starts_with(wrapper) && opening != std::string_view::npos) rest.remove_prefix(opening + 1);
  }
  if (rest.starts_with('+')) rest.remove_prefix(1);
  double value = 0;
  const auto [end, error] = std::from_chars(rest.begin(), rest.end(), value);
  if (error == std::errc::invalid_argument) return std::nullopt;
  if (error != std::errc()) value = std::strtod(std::string(rest.begin(), end).c_str(), nullptr);
  const size_t grouped = GroupedLength(rest);
  if (grouped == 0) {
    rest = {end, rest.end()};
  } else {
    const bool has_fraction = rest.substr(grouped).starts_with('.');
    const size_t size =
        has_fraction ? std::min(rest.find_first_not_of("0123456789", grouped + 1), rest.size()) : grouped;
    value = std::strtod(ReplaceAll(std::string(rest.substr(0, size)), ",", "").c_str(), nullptr);
    rest.remove_prefix(size);
  }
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

void Report(std::string_view name, std::optional<double> value, Reading& reading) {
  if (value && CheckMetricName(name).ok()) reading.values.emplace_back(name, *value);
}

bool Contains(const RE2& pattern, std::string_view text, auto*... groups) {
  return RE2::PartialMatch({text.data(), text.size()}, pattern, groups...);
}

// Warnings, errors and advice quote settings. C++ libraries begin a warning or an error as in "[W102
// 05:28:51".
bool IsProse(std::string_view line) {
  static const RE2 signs(
      R"((^|\[)[WEF]\d{3,8} \d\d:\d\d:\d\d|)"
      R"([a-z](Warning|Error|Exception): |(?i:(^|\s)(you|your|please|consider|should|must|)"
      R"(deprecated|recommended|setting|instead|defaulting|will be) [^=:]))");
  return Contains(signs, line);
}

bool IsVariableName(std::string_view name) {
  return name.find('_') != std::string_view::npos && name.size() > 10 && Upper(name) == name;
}

// `before` is the text up to an equals sign. Options, parts of addresses and environment variables have no
// metric's name.
std::string_view NameAtEndOf(std::string_view before) {
  const size_t end = before.find_last_not_of(" \t") + 1;
  size_t start = end;
  while (start > 0 && IsInName(before[start - 1])) --start;
  if (before.substr(start).starts_with("--") ||
      (start > 0 && std::string_view("?&$").find(before[start - 1]) != std::string_view::npos))
    return "";
  // As after the dots of "training...loss=".
  while (start < end && !IsLetter(before[start]) && !IsDigit(before[start])) ++start;
  std::string_view name = before.substr(start, end - start);
  if (const size_t dots = name.rfind(".."); dots != std::string_view::npos) name.remove_prefix(dots + 2);
  return std::ranges::any_of(name, IsLetter) && !IsVariableName(name) && name != "pid" ? name : "";
}

// Takes it off the front of `text`, which starts with its quote. Escapes stay as they are.
std::string_view TakeString(std::string_view& text) {
  size_t end = 1;
  while (end < text.size() && text[end] != text[0]) end += text[end] == '\\' ? 2 : 1;
  const std::string_view content = text.substr(1, end - 1);
  text.remove_prefix(std::min(end + 1, text.size()));
  return content;
}

// Takes one object off the front of `rest`. No JSON library reads this: Python writes NaN bare, and prints a
// dict with single quotes. A nested member is named outer.inner. Lists are passed over.
Reading TakeMembers(std::string_view& rest) {
  Reading found;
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
    key.clear();
    rest.remove_prefix(1);
    if (next != '}' || lists > 0 || prefixes.size() == 1) continue;
    prefixes.pop_back();
    if (prefixes.size() == 1) return found;
  }
  rest = "";
  return found;
}

bool StartsObject(std::string_view text) {
  if (!text.starts_with('{')) return false;
  text.remove_prefix(1);
  SkipSpaces(text);
  return text.starts_with('"') || text.starts_with('\'');
}

// Passes over code: what stands in backticks, and the arguments in a printed object, as in Linear(in=3).
void ScanText(std::string_view line, Reading& pairs, std::vector<Reading>& objects) {
  int calls = 0;
  bool is_quoted = false;
  for (size_t at = 0; at < line.size(); ++at) {
    std::string_view rest = line.substr(at);
    if (rest[0] == '`' && (is_quoted || rest.find('`', 1) != std::string_view::npos)) is_quoted = !is_quoted;
    if (is_quoted) continue;
    if (rest[0] == '(' && (calls > 0 || (at > 0 && IsLetter(line[at - 1])))) ++calls;
    if (rest[0] == ')' && calls > 0) --calls;
    if (calls > 0) continue;
    if (StartsObject(rest)) {
      objects.push_back(TakeMembers(rest));
      at = line.size() - rest.size() - 1;
    } else if (rest[0] == '=') {
      rest.remove_prefix(1);
      SkipSpaces(rest);
      Report(NameAtEndOf(line.substr(0, at)), TakeNumber(rest), pairs);
    }
  }
}

// A value named like a step or an epoch gives the position. So does `outer`, where there is none.
void Locate(Reading& reading, const Position& outer) {
  constexpr std::array kSteps = {"global_step", "step", "iteration", "iter", "num_updates"};
  const auto* best = kSteps.end();
  reading.position = outer;
  for (const auto& [name, value] : reading.values) {
    if (!std::isfinite(value) || value < 0) continue;
    std::string word = Lower(name);
    for (const std::string_view group : {"train/", "trainer/"}) {
      if (word.starts_with(group)) word.erase(0, group.size());
    }
    if (word == "epoch") reading.position.epoch = value;
    if (const auto* kind = std::ranges::find(kSteps, word); kind < best && value == std::floor(value)) {
      best = kind;
      reading.position.step = value;
    }
  }
}

// XGBoost and LightGBM print the round in brackets, and then "name:value" after each tab.
std::optional<Reading> ReadBoostingRound(std::string_view line) {
  const size_t end = line.starts_with('[') ? line.find("]\t") : std::string_view::npos;
  const auto round = end == std::string_view::npos ? std::nullopt : ParseDigits(line.substr(1, end - 1));
  if (!round) return std::nullopt;
  Reading reading{.position = {static_cast<double>(*round)}};
  for (const std::string_view pair : Split(line.substr(end + 2), '\t')) {
    if (const size_t colon = pair.rfind(':'); colon != std::string_view::npos)
      Report(pair.substr(0, colon), WholeNumber(pair.substr(colon + 1)), reading);
  }
  return reading.values.empty() ? std::nullopt : std::optional(reading);
}

void ScanWith(const RE2& pattern, std::string_view line, Reading& found) {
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

Position PositionIn(std::string_view text) {
  static const RE2 epoch(R"((?i)(?:^|[^\w/])epoch[ :#\[]+(\d{1,9}(?:\.\d+)?)(?:$|[^\w.%]|\.\D|\.$))");
  static const RE2 step(
      R"((?i)(?:^|[^\w/])(?:global_step|step|iter|iteration)[ :#\[]+(\d{1,3}(?:,\d{3}){1,4}|\d{1,15})(?:$|[^\w.%]|\.\D|\.$))");
  Position position;
  if (double number = 0; Contains(epoch, text, &number)) position.epoch = number;
  if (std::string number; Contains(step, text, &number)) position.step = WholeNumber(number);
  return position;
}

Reading ReadKerasValues(std::string_view text) {
  Reading reading;
  for (size_t at = text.find(" - "); at != std::string_view::npos;) {
    const size_t end = text.find(" - ", at + 3);
    const std::string_view pair = text.substr(at + 3, end - at - 3);
    if (const size_t colon = pair.rfind(": "); colon != std::string_view::npos)
      Report(pair.substr(0, colon), WholeNumber(pair.substr(colon + 2)), reading);
    at = end;
  }
  return reading;
}

std::vector<Reading> MetricScanner::Scan(std::string_view line, bool in_file) const {
  if (line.starts_with("\xEF\xBB\xBF")) line.remove_prefix(3);
  if (auto round = patterns_.empty() ? ReadBoostingRound(line) : std::nullopt) return {std::move(*round)};
  Reading pairs;
  std::vector<Reading> readings;
  for (const auto& pattern : patterns_) ScanWith(*pattern, line, pairs);
  if (std::string_view rest = Trim(line); patterns_.empty()) {
    if (in_file && rest.starts_with('"')) pairs = TakeMembers(rest);
    if (rest.find('=') != std::string_view::npos || rest.find('{') != std::string_view::npos)
      ScanText(rest, pairs, readings);
  }
  if (pairs.values.empty() && readings.empty()) return {};
  const std::string_view words = line.substr(0, readings.empty() ? line.size() : line.find('{'));
  if (patterns_.empty() && !in_file && IsProse(words)) return {};
  Locate(pairs, PositionIn(words));
  for (Reading& object : readings) Locate(object, pairs.position);
  if (!pairs.values.empty()) readings.insert(readings.begin(), std::move(pairs));
  return readings;
}

}  // namespace muster
