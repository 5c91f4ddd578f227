#include "jobspec/model/output_pattern.h"

#include <algorithm>
#include <optional>

#include "common/text.h"

namespace muster::jobspec {
namespace {

std::optional<std::string> Field(char letter, const OutputFacts& facts) {
  switch (letter) {
    case 'j':
      return std::to_string(facts.job);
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

Result<std::string> Expand(std::string_view pattern, const OutputFacts& facts) {
  std::string path;
  for (size_t i = 0; i < pattern.size(); ++i) {
    if (pattern[i] != '%') {
      path += pattern[i];
      continue;
    }
    auto field = ++i < pattern.size() ? Field(pattern[i], facts) : std::nullopt;
    if (!field) {
      return Invalid(
          Quoted(pattern.substr(i - 1, 2)) + " is not a placeholder",
          "use %j (job), %x (name), %u (user), %N (node), %r (replica), %n (node rank), %t (rank) or %%");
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

bool SeparatesProcesses(std::string_view pattern, uint32_t procs) {
  const OutputFacts other =
      procs > 1 ? OutputFacts{.rank = 1} : OutputFacts{.replica = "x", .node_rank = 1, .rank = 1};
  return ExpandOutputPattern(pattern, {}) != ExpandOutputPattern(pattern, other);
}

}  // namespace muster::jobspec
