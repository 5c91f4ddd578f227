#include "jobspec/model/dependency.h"

#include <algorithm>

#include "common/base/format.h"
#include "common/base/text.h"

namespace muster::jobspec {
namespace {

Result<Dependency::Term> ParseTerm(const std::string& type, std::string_view text) {
  constexpr uint64_t kMaxDelayMinutes = 3650 * 24 * 60;
  const auto halves = Split(Trim(text), '+');
  const auto minutes = halves.size() == 1 ? 0 : ParseDigits(halves[1]);
  std::string_view job = halves[0];
  if (job.ends_with("_*")) job.remove_suffix(2);
  if (job.empty()) return Invalid(type + " names no job", "write " + type + ":ID; is a variable unset?");
  if (halves.size() > 2 || !minutes || *minutes > kMaxDelayMinutes || (*minutes > 0 && type != "after")) {
    return Invalid(Quoted(text) + " is not a job",
                   "only `after` takes a delay, as in after:17+30 for 30 minutes");
  }
  return Dependency::Term{type, std::string(job), static_cast<uint32_t>(*minutes * 60)};
}

}  // namespace

Result<Dependency> ParseDependency(std::string_view text) {
  static const std::vector<std::string> types = {"after",      "afterany",  "afterok",
                                                 "afternotok", "aftercorr", "singleton"};
  Dependency dependency{.any = text.find('?') != std::string_view::npos};
  if (Trim(text).empty()) return dependency;
  if (dependency.any && text.find(',') != std::string_view::npos) {
    return Invalid(Quoted(text) + " has both , and ?", "use , if all must hold, or ? if one will do");
  }
  for (const std::string_view item : Split(text, dependency.any ? '?' : ',')) {
    auto parts = Split(Trim(item), ':');
    if (!parts[0].empty() && parts[0][0] >= '0' && parts[0][0] <= '9')
      parts.insert(parts.begin(), "afterany");
    const std::string type = Lower(parts[0]);
    if (std::ranges::count(types, type) == 0) {
      return Invalid("there is no dependency " + Quoted(parts[0]),
                     DidYouMean(type, types, "the types are " + Join(types, ", ")));
    }
    if (type == "singleton") {
      if (parts.size() > 1) return Invalid("singleton names no job", "it goes by the job's name");
      dependency.terms.push_back({type});
      continue;
    }
    if (parts.size() == 1) parts.emplace_back();
    for (const std::string_view job : std::span(parts).subspan(1)) {
      MUSTER_ASSIGN(dependency.terms.emplace_back(), ParseTerm(type, job));
    }
  }
  if (dependency.terms.size() <= kMaxDependencies) return dependency;
  return Invalid(Format("a job depends on at most {} others", kMaxDependencies), "depend on an array");
}

}  // namespace muster::jobspec
