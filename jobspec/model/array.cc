#include "jobspec/model/array.h"

#include <algorithm>

#include "common/base/format.h"
#include "common/base/text.h"

namespace muster::jobspec {

std::optional<size_t> Array::PositionOf(uint32_t index) const {
  const auto found = std::ranges::lower_bound(indices, index);
  if (found == indices.end() || *found != index) return std::nullopt;
  return found - indices.begin();
}

Result<Array> ParseArray(std::string_view text) {
  const Error malformed =
      Invalid(Quoted(text) + " is not a list of indices", "write it like 0-9, 1,4,7 or 0-99:2%4");
  const auto halves = Split(Trim(text), '%');
  const auto limit = halves.size() == 1 ? 0 : ParseDigits(Trim(halves[1]));
  if (halves.size() > 2 || !limit) return malformed;
  Array array{.limit = static_cast<uint32_t>(std::min<uint64_t>(*limit, kMaxArraySize))};
  std::string_view list = halves[0];
  if (list.starts_with('[') && list.ends_with(']')) list = list.substr(1, list.size() - 2);
  for (const std::string_view item : Split(list, ',')) {
    const auto parts = Split(Trim(item), ':');
    const auto ends = Split(parts[0], '-');
    const auto first = ParseDigits(ends.front());
    const auto last = ParseDigits(ends.back());
    const auto step = parts.size() == 1 ? 1 : ParseDigits(parts[1]);
    if (parts.size() > 2 || ends.size() > 2 || !first || !last || *last < *first || step.value_or(0) == 0)
      return malformed;
    if (*last > kMaxArrayIndex)
      return Invalid(Format("the index {} is over the limit of {}", *last, kMaxArrayIndex));
    const uint64_t count = (*last - *first) / *step + 1;
    if (array.indices.size() + count > kMaxArraySize) {
      return Invalid(Format("an array has at most {} elements", kMaxArraySize), "submit several");
    }
    for (uint64_t i = 0; i < count; ++i) array.indices.push_back(static_cast<uint32_t>(*first + i * *step));
  }
  if (!std::ranges::is_sorted(array.indices)) std::ranges::sort(array.indices);
  array.indices.erase(std::ranges::unique(array.indices).begin(), array.indices.end());
  return array;
}

std::string FormatIndices(std::span<const uint32_t> indices) {
  std::vector<std::string> ranges;
  for (size_t first = 0, last = 0; first < indices.size(); first = ++last) {
    while (last + 1 < indices.size() && indices[last + 1] == indices[last] + 1) ++last;
    ranges.push_back(first == last ? std::to_string(indices[first])
                                   : Format("{}-{}", indices[first], indices[last]));
  }
  return Join(ranges, ",");
}

std::optional<ElementId> ParseElementId(std::string_view text) {
  const auto halves = Split(text, '_');
  const auto array = ParseDigits(halves.front());
  const auto index = ParseDigits(halves.back());
  if (halves.size() != 2 || !array || !index || *index > UINT32_MAX) return std::nullopt;
  return ElementId{*array, static_cast<uint32_t>(*index)};
}

}  // namespace muster::jobspec
