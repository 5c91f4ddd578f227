#include "jobspec/formats/sbatch.h"

#include "common/base/format.h"
#include "common/base/text.h"

namespace muster::jobspec {
namespace {

constexpr std::string_view kMark = "#SBATCH";

bool EndsHeader(std::string_view line) { return !Trim(line).empty() && !Trim(line).starts_with('#'); }

// Unlike in a shell, a # starts a comment even within a word, and a backslash escapes within any quotes.
Result<std::vector<std::string>> SplitDirective(std::string_view line) {
  std::vector<std::string> words;
  bool in_word = false;
  char quote = 0;
  for (size_t i = 0; i < line.size() && (quote != 0 || line[i] != '#'); ++i) {
    const char c = line[i];
    const bool is_gap = quote == 0 && (c == ' ' || c == '\t');
    if (!std::exchange(in_word, !is_gap) && !is_gap) words.emplace_back();
    if (is_gap) continue;
    if (c == '\\' && i + 1 < line.size()) {
      words.back() += line[++i];
    } else if (quote == 0 ? c == '\'' || c == '"' : c == quote) {
      quote = quote == 0 ? c : '\0';
    } else {
      words.back() += c;
    }
  }
  if (quote != 0) return Invalid(std::string("a ") + quote + " is never closed", "add the closing quote");
  return words;
}

Status ReadLine(std::string_view line, const std::string& place, SlurmOptions& options) {
  const auto words = SplitDirective(line.substr(kMark.size()));
  if (!words.ok()) return words.error().At(place);
  MUSTER_ASSIGN(const std::vector<std::string> rest,
                options.Add(*words, SlurmOptions::Source::kScript, place + ": "));
  if (rest.empty()) return {};
  if (rest.size() == 1 && (Lower(rest[0]) == "hetjob" || Lower(rest[0]) == "packjob")) {
    const Status begun = options.BeginComponent();
    return begun.ok() ? begun : begun.error().At(place);
  }
  return Invalid(place + ": " + Quoted(rest[0]) + " is not an option",
                 "write --option=VALUE, with quotes around a value that has spaces");
}

}  // namespace

bool HasSbatchLines(std::string_view text) {
  for (const std::string_view line : Split(text, '\n')) {
    if (line.starts_with(kMark) || EndsHeader(line)) return line.starts_with(kMark);
  }
  return false;
}

Result<SlurmOptions> ReadSbatchLines(std::string_view text, const std::string& file_name,
                                     std::vector<std::string>& warnings) {
  constexpr int kMaxLines = 1000;
  SlurmOptions options(SlurmCommand::kSbatch);
  bool at_top = true;
  bool warned = false;
  int number = 0;
  int read = 0;
  for (const std::string_view line : Split(text, '\n')) {
    ++number;
    at_top = at_top && !EndsHeader(line);
    if (Upper(Trim(line).substr(0, kMark.size())) != kMark) continue;
    const std::string place = Format("{}:{}", file_name, number);
    if (at_top && line.starts_with(kMark)) {
      if (++read > kMaxLines)
        return Invalid(Format("{}: a script has at most {} #SBATCH lines", place, kMaxLines));
      MUSTER_TRY(ReadLine(line, place, options));
    } else if (!std::exchange(warned, true)) {
      warnings.push_back(
          place +
          (at_top ? ": as in Slurm, this is a comment; write #SBATCH in capitals, at the start of the line"
                  : ": #SBATCH lines after the first command are not read; move them to the top"));
    }
  }
  return options;
}

}  // namespace muster::jobspec
