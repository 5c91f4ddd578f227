#include "jobspec/model/hostlist.h"

#include <set>

#include "common/base/format.h"
#include "common/base/text.h"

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
    const size_t stop = std::min(rest.find_first_of("[], \t\n"), rest.size());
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

// All of the name, unless it ends in a number that may go in brackets.
std::string_view StemOf(std::string_view name) {
  constexpr size_t kMaxDigits = 18;
  const size_t size = name.find_last_not_of("0123456789") + 1;
  const bool is_address = name.find(':') != std::string_view::npos ||
                          name.find_first_not_of("0123456789.") == std::string_view::npos;
  return is_address || name.size() - size > kMaxDigits ? name : name.substr(0, size);
}

std::string Ranges(std::span<const std::string> names, size_t stem_size) {
  Names ranges;
  for (size_t first = 0, last = 0; first < names.size(); first = ++last) {
    const std::string start = names[first].substr(stem_size);
    const auto next = [&] { return Format("{:0{}}", *ParseDigits(start) + last + 1 - first, start.size()); };
    while (last + 1 < names.size() && names[last + 1].substr(stem_size) == next()) ++last;
    ranges.push_back(last == first ? start : start + "-" + names[last].substr(stem_size));
  }
  return Join(ranges, ",");
}

}  // namespace

Result<Names> ExpandHostListAsIs(std::string_view list) {
  constexpr size_t kMaxListBytes = 131072;
  if (list.size() > kMaxListBytes) {
    return Invalid("the list of nodes is over 128 KiB", "use ranges, as in gpu[01-64]");
  }
  Names all;
  for (std::string_view rest = list; !rest.empty(); rest.remove_prefix(rest.empty() ? 0 : 1)) {
    MUSTER_ASSIGN(const Names names, ExpandOne(rest, list));
    if (!names[0].empty()) all.insert(all.end(), names.begin(), names.end());
    if (all.size() > kMaxHosts) return TooMany(list);
  }
  return all;
}

Result<Names> ExpandHostList(std::string_view list) {
  MUSTER_ASSIGN(Names all, ExpandHostListAsIs(list));
  std::set<std::string> seen;
  std::erase_if(all, [&](const std::string& name) { return !seen.insert(name).second; });
  if (all.empty()) return Malformed(list);
  return all;
}

std::string CompressHostList(std::span<const std::string> names) {
  Names groups;
  while (!names.empty()) {
    const std::string_view stem = StemOf(names[0]);
    size_t count = 1;
    while (stem != names[0] && count < names.size() && StemOf(names[count]) == stem && stem != names[count])
      ++count;
    groups.push_back(count == 1 ? names[0] : Format("{}[{}]", stem, Ranges(names.first(count), stem.size())));
    names = names.subspan(count);
  }
  return Join(groups, ",");
}

}  // namespace muster
