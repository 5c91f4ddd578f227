#include "jobspec/model/constraint.h"

#include <algorithm>

#include "common/base/format.h"
#include "common/base/text.h"
#include "jobspec/model/limits.h"

namespace muster::jobspec {
namespace {

// The limit on a constraint's length bounds the recursion.
class Evaluation {
 public:
  Evaluation(const Labels& labels, std::string_view text) : labels_(labels), rest_(text) {}

  std::optional<bool> Whole() {
    const bool met = Any();
    return failed_ || !Trim(rest_).empty() ? std::nullopt : std::optional(met);
  }

 private:
  bool Take(char symbol) {
    rest_ = Trim(rest_);
    if (!rest_.starts_with(symbol)) return false;
    rest_.remove_prefix(1);
    return true;
  }

  bool Any() {
    bool met = All();
    while (Take('|')) met = All() || met;
    return met;
  }

  bool All() {
    bool met = One();
    while (Take('&') || Take(',')) met = One() && met;
    return met;
  }

  bool One() {
    if (Take('!')) return !One();
    if (Take('(')) {
      const bool met = Any();
      failed_ |= !Take(')');
      return met;
    }
    const std::string term = Lower(rest_.substr(0, rest_.find_first_of("&|,!()[]* \t")));
    rest_.remove_prefix(term.size());
    failed_ |= term.empty();
    return std::ranges::any_of(labels_, [&](const auto& label) {
      const std::string key = Lower(label.first);
      const std::string value = Lower(label.second);
      return term == key || term == value || term == key + "=" + value;
    });
  }

  const Labels& labels_;
  std::string_view rest_;
  bool failed_ = false;
};

}  // namespace

Result<bool> Meets(const Labels& labels, std::string_view constraint) {
  if (constraint.empty()) return true;
  if (constraint.size() > kMaxConstraintBytes) {
    return Invalid(Format("the constraint is over the limit of {} bytes", kMaxConstraintBytes));
  }
  if (const auto met = Evaluation(labels, constraint).Whole()) return *met;
  if (constraint.find_first_of("[*") != std::string_view::npos) {
    return Invalid(Quoted(constraint) + " has brackets or counts", "give each role a constraint of its own");
  }
  return Invalid(Quoted(constraint) + " is not a constraint",
                 "join labels with &, | and !, as in 'ib&(a100|h100)'");
}

}  // namespace muster::jobspec
