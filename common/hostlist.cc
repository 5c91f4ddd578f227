#include "common/hostlist.h"

#include <set>

#include "common/format.h"
#include "common/text.h"

namespace muster {
namespace {

using Names = std::vector<std::string>;

Error Malformed(std::string_view list) {
  return Invalid(Quoted(list) + " is not a list of nodes", "write it as gpu1,gpu2 or gpu[01-06,09]");
}

Error TooMany(std::string_view list) {
  return Invalid(Format("{} names more than {} nodes", Quoted(list), kMaxHosts));
}

Result<Names> ExpandRanges(std::string_view ranges, std::string_view list) {
  Names numbers;
  for (const std::string_view range : Split(ranges, ',')) {
    const auto ends = Split(Trim(range), '-');
    const auto first = ParseDigits(ends.front());
    const auto last = ParseDigits(ends.back());
    if (ends.size() > 2 || !first || !last || *last < *first) return Malformed(list);
    if (*last - *first >= kMaxHosts - numbers.size()) return TooMany(list);
    for (uint64_t step = 0; step <= *last - *first; ++step) {
      numbers.push_back(Format("{:0{}}", *first + step, ends.front().size()));
    }
  }
  return numbers;
}

// Consumes one name, with any brackets, from the start of `rest`.
Result<Names> ExpandOne(std::string_view& rest, std::string_view list) {
  Names names = {""};
  while (true) {
    const size_t stop = std::min(rest.find_first_of("[], \t"), rest.size());
    for (std::string& name : names) name += rest.substr(0, stop);
    rest.remove_prefix(stop);
    if (!rest.starts_with('[') && !rest.starts_with(']')) return names;
    const size_t close = rest.find(']');
    if (close == 0 || close == std::string_view::npos) return Malformed(list);
    MUSTER_ASSIGN(const Names numbers, ExpandRanges(rest.substr(1, close - 1), list));
    if (names.size() * numbers.size() > kMaxHosts) return TooMany(list);
    for (const std::string& stem : std::exchange(names, {})) {
      for (const std::string& number : numbers) names.push_back(stem + number);
    }
    rest.remove_prefix(close + 1);
  }
}

}  // namespace

Result<Names> ExpandHostList(std::string_view list) {
  constexpr size_t kMaxListBytes = 16384;
  if (list.size() > kMaxListBytes) {
    return Invalid("the list of nodes is over 16 KiB", "use ranges, as in gpu[01-64]");
  }
  Names all;
  std::set<std::string> seen = {""};
  for (std::string_view rest = list; !rest.empty(); rest.remove_prefix(rest.empty() ? 0 : 1)) {
    MUSTER_ASSIGN(const Names names, ExpandOne(rest, list));
    for (const std::string& name : names) {
      if (seen.insert(name).second) all.push_back(name);
    }
    if (all.size() > kMaxHosts) return TooMany(list);
  }
  if (all.empty()) return Malformed(list);
  return all;
}

}  // namespace muster
