#include "jobspec/model/gpus.h"

#include <algorithm>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/base/units.h"

namespace muster::jobspec {
namespace {

bool IsDigit(char c) { return c >= '0' && c <= '9'; }
bool IsLetter(char c) { return c >= 'a' && c <= 'z'; }

std::string Plain(std::string_view text) {
  std::string plain = Lower(text);
  std::ranges::replace_if(plain, [](char c) { return c == '-' || c == '_'; }, ' ');
  return plain;
}

}  // namespace

int64_t TotalMilligpus(const pb::JobSpec& spec) {
  int64_t total = 0;
  for (const pb::RoleSpec& role : spec.roles()) total += role.replicas() * Milligpus(role);
  return total;
}

Result<int64_t> ParseMilligpus(std::string_view text, int64_t most) {
  if (text.find('.') == std::string_view::npos) {
    MUSTER_ASSIGN(const int64_t count, ParseInteger(text, 0, most));
    return count * kWholeGpu;
  }
  MUSTER_ASSIGN(const double number, ParseNumber(text));
  if (number < 0 || number > static_cast<double>(most))
    return Invalid(Format("{} is not between 0 and {}", Quoted(text), most));
  if (number > 0 && number < kLeastGpuShare)
    return Invalid(
        Format("{} is less than the smallest part of a GPU, which is {}", Quoted(text), kLeastGpuShare));
  constexpr double kRoundingError = 1e-6;
  return static_cast<int64_t>(number * kWholeGpu + kRoundingError);
}

std::string FormatGpus(double gpus) { return Format("{:.12g}", gpus); }

std::string CountGpus(int64_t milligpus, const std::string& type) {
  const std::string noun = type.empty() ? "GPU" : type + " GPU";
  return milligpus % kWholeGpu == 0 ? Count(milligpus / kWholeGpu, noun)
                                    : Format("{} {}s", FormatGpus(InGpus(milligpus)), noun);
}

bool MatchesGpuType(std::string_view model, std::string_view type) {
  if (type.empty()) return true;
  const std::string text = Plain(model);
  const std::string wanted = Plain(type);
  for (size_t at = text.find(wanted); at != std::string::npos; at = text.find(wanted, at + 1)) {
    const bool starts_within = at > 0 && IsLetter(wanted.front()) && IsLetter(text[at - 1]);
    const bool ends_within = IsDigit(wanted.back()) && IsDigit(text[at + wanted.size()]);
    if (!starts_within && !ends_within) return true;
  }
  return false;
}

bool NamesMigDevice(std::string_view type) {
  const std::string lower = Lower(type);
  return lower.find("mig") != std::string::npos || lower.find("g.") != std::string::npos;
}

}  // namespace muster::jobspec
