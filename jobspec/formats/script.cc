#include "jobspec/formats/script.h"

#include <algorithm>
#include <optional>

#include "common/base/format.h"
#include "common/base/text.h"
#include "jobspec/formats/tune_keys.h"

namespace muster::jobspec {
namespace {

// What follows `#WORD`. "# MUSTER --flag" counts too, but not a comment that merely starts with the word.
std::optional<std::string_view> Directive(std::string_view line, std::string_view word) {
  line = Trim(line);
  if (!line.starts_with('#')) return std::nullopt;
  const std::string_view body = Trim(line.substr(1));
  if (Upper(body.substr(0, word.size())) != word) return std::nullopt;
  const std::string_view rest = body.substr(word.size());
  if (!rest.empty() && rest[0] != ' ' && rest[0] != '\t') return std::nullopt;
  if (line.substr(1).starts_with(word) || Trim(rest).starts_with('-')) return rest;
  return std::nullopt;
}

bool HasDirective(std::string_view text, std::string_view word) {
  return std::ranges::any_of(Split(text, '\n'),
                             [&](std::string_view line) { return Directive(line, word).has_value(); });
}

// As Linux reads it: a program and at most one argument.
std::vector<std::string> Interpreter(std::string_view text, const std::string& file_name) {
  std::string_view line;
  // A blank line or a comment may have slipped in above it.
  for (const std::string_view raw : Split(text, '\n')) {
    if (Trim(raw).starts_with("#!")) line = Trim(Trim(raw).substr(2));
    if (!line.empty() || (!Trim(raw).empty() && !Trim(raw).starts_with('#'))) break;
  }
  if (line.empty()) return {Lower(file_name).ends_with(".py") ? "python3" : "bash"};
  const size_t gap = line.find_first_of(" \t");
  if (gap == std::string_view::npos) return {std::string(line)};
  return {std::string(line.substr(0, gap)), std::string(Trim(line.substr(gap)))};
}

Result<ParsedFlags> ParseDirective(std::string_view text) {
  MUSTER_ASSIGN(std::vector<std::string> words, SplitWords(text));
  std::vector<Flag> known = OptionFlags();
  std::ranges::move(TuneFlags(), std::back_inserter(known));
  MUSTER_ASSIGN(ParsedFlags flags, ParseFlags(known, std::move(words), FlagOrder::kAnywhere));
  if (flags.words.empty()) return flags;
  return Invalid(Quoted(flags.words[0]) + " is not an option",
                 "write --option VALUE, with quotes around a value that has spaces");
}

}  // namespace

Result<Draft> ReadScript(std::string_view text, const std::string& file_name) {
  if (Trim(text).empty()) return Invalid(file_name + " is empty");
  Draft draft{.command = Interpreter(text, file_name)};
  bool at_top = true;
  int number = 0;
  for (const std::string_view line : Split(text, '\n')) {
    ++number;
    at_top = at_top && (Trim(line).empty() || Trim(line).starts_with('#'));
    const auto directive = Directive(line, "MUSTER");
    if (!directive) continue;
    const std::string place = Format("{}:{}", file_name, number);
    if (!at_top) {
      draft.warnings.push_back(place +
                               ": #MUSTER lines after the first command are not read; move them to the top");
      break;
    }
    const auto flags = ParseDirective(*directive);
    if (!flags.ok()) return flags.error().At(place);
    std::ranges::move(ToSettings(*flags, place + ": "), std::back_inserter(draft.settings));
    MUSTER_ASSIGN(std::vector<YamlNode> keys, ToTuneKeys(*flags, place + ": "));
    std::ranges::move(keys, std::back_inserter(draft.tune));
  }
  return draft;
}

bool HasDirectives(std::string_view text) { return HasDirective(text, "MUSTER"); }

}  // namespace muster::jobspec
