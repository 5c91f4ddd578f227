#include "jobspec/model/output_pattern.h"

#include <algorithm>
#include <optional>

#include "common/base/text.h"

namespace muster::jobspec {
namespace {

std::optional<std::string> Field(char letter, const OutputFacts& facts) {
  switch (letter) {
    case 'j':
      return std::to_string(facts.job);
    case 'A':
      return std::to_string(facts.array != 0 ? facts.array : facts.job);
    case 'a':
      return std::to_string(facts.array_index);
    case 'x':
      return facts.name;
    case 'u':
      return facts.user;
    case 'N':
      return facts.node;
    case 'r':
      return facts.replica;
    case 'n':
      return std::to_string(facts.node_rank);
    case 't':
      return std::to_string(facts.rank);
    case '%':
      return "%";
    default:
      return std::nullopt;
  }
}

std::optional<std::string> SlurmField(char letter, const OutputFacts& facts) {
  // Slurm's mark for "no value".
  const uint32_t index = facts.array != 0 ? facts.array_index : UINT32_MAX - 1;
  switch (letter) {
    case 'a':
      return std::to_string(index);
    case 'b':
      return std::to_string(index % 10);
    case 'r':
      return std::to_string(facts.attempt);
    case 's':
      return facts.step;
    case 'J':
      return std::to_string(facts.job) + (facts.step == "batch" ? "" : "." + facts.step);
    default:
      return Field(letter, facts);
  }
}

Result<std::string> Expand(std::string_view pattern, const OutputFacts& facts) {
  std::string path;
  for (size_t i = 0; i < pattern.size(); ++i) {
    if (pattern[i] != '%') {
      path += pattern[i];
      continue;
    }
    auto field = ++i < pattern.size() ? Field(pattern[i], facts) : std::nullopt;
    if (!field) {
      return Invalid(Quoted(pattern.substr(i - 1, 2)) + " is not a placeholder",
                     "use %j (job), %x (name), %u (user), %N (node), %r (replica), %n (node rank), %t "
                     "(rank), %A (array), %a (index) or %%");
    }
    // A job's name must not choose the directory.
    std::ranges::replace(*field, '/', '_');
    path += *field;
  }
  return path;
}

}  // namespace

Status CheckOutputPattern(std::string_view pattern) {
  MUSTER_TRY(Expand(pattern, {}));
  if (pattern.ends_with('/')) {
    return Invalid(Quoted(pattern) + " is a directory", "add a file name, such as %j.log");
  }
  return {};
}

std::string ExpandOutputPattern(std::string_view pattern, const OutputFacts& facts) {
  return *Expand(pattern, facts);
}

std::string ExpandSlurmPattern(std::string_view pattern, const OutputFacts& facts) {
  constexpr uint64_t kMaxWidth = 10;
  if (pattern.find('\\') != std::string_view::npos) return ReplaceAll(std::string(pattern), "\\", "");
  std::string path;
  for (size_t i = 0; i < pattern.size(); ++i) {
    const size_t letter =
        pattern[i] == '%' ? pattern.find_first_not_of("0123456789", i + 1) : std::string_view::npos;
    const auto field = letter == std::string_view::npos ? std::nullopt : SlurmField(pattern[letter], facts);
    if (!field) {
      path += pattern[i];
      continue;
    }
    const uint64_t width =
        std::min(ParseDigits(pattern.substr(i + 1, letter - i - 1)).value_or(0), kMaxWidth);
    const size_t digits = std::min(field->find_first_not_of("0123456789"), field->size());
    if (digits > 0 && digits < width) path.append(width - digits, '0');
    path += *field;
    i = letter;
  }
  return path;
}

bool SeparatesProcesses(std::string_view pattern, uint32_t procs) {
  const OutputFacts other =
      procs > 1 ? OutputFacts{.rank = 1} : OutputFacts{.replica = "x", .node_rank = 1, .rank = 1};
  return ExpandOutputPattern(pattern, {}) != ExpandOutputPattern(pattern, other);
}

}  // namespace muster::jobspec
