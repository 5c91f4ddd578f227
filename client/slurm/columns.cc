#include "client/slurm/columns.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "common/base/text.h"
#include "common/base/units.h"

namespace muster::slurm {
namespace {

constexpr uint64_t kMaxWidth = 1000;

// Takes "[.][WIDTH]" from the start of `rest`.
void TakeWidth(std::string_view& rest, Column& column) {
  column.right = rest.starts_with('.');
  if (column.right || rest.starts_with('-')) rest.remove_prefix(1);
  const size_t digits = std::min(rest.find_first_not_of("0123456789"), rest.size());
  if (digits > 0) column.width = std::min(ParseDigits(rest.substr(0, digits)).value_or(kMaxWidth), kMaxWidth);
  rest.remove_prefix(digits);
}

}  // namespace

Result<std::vector<Column>> ParseLetters(std::string_view format, std::span<const FieldName> fields) {
  std::vector<Column> columns(1);
  if (format == "%all") {
    for (const FieldName& field : fields)
      columns.emplace_back(Column{&field}).suffix = &field == &fields.back() ? "" : "|";
    return columns;
  }
  for (std::string_view rest = format; !rest.empty(); rest.remove_prefix(1)) {
    if (rest[0] != '%' || rest.starts_with("%%")) {
      if (rest[0] == '%') rest.remove_prefix(1);
      columns.back().suffix += rest[0];
    } else {
      rest.remove_prefix(1);
      TakeWidth(rest, columns.emplace_back());
      const auto field = rest.empty() ? fields.end() : std::ranges::find(fields, rest[0], &FieldName::letter);
      if (field == fields.end()) {
        std::string letters;
        for (const FieldName& known : fields)
          letters += known.letter != 0 ? std::string{' ', '%', known.letter} : "";
        return Invalid("--format: there is no field " + Quoted("%" + std::string(rest.substr(0, 1))),
                       "the fields are" + letters);
      }
      columns.back().field = &*field;
    }
  }
  return columns;
}

Result<std::vector<Column>> ParseNames(std::string_view format, std::span<const FieldName> fields) {
  constexpr size_t kUsualWidth = 20;
  std::vector<Column> columns;
  for (const std::string_view item : Split(format, ',')) {
    const size_t colon = item.find(':');
    const std::string name = Lower(Trim(item.substr(0, colon)));
    auto field = std::ranges::find(fields, name, &FieldName::name);
    const auto has_start = [&](const FieldName& known) { return known.name.starts_with(name); };
    if (field == fields.end() && std::ranges::count_if(fields, has_start) == 1)
      field = std::ranges::find_if(fields, has_start);
    if (field == fields.end()) {
      std::vector<std::string> names;
      for (const FieldName& known : fields) names.emplace_back(known.name);
      return Invalid("--Format: there is no field " + Quoted(name),
                     DidYouMean(name, names, "the fields are " + Join(names, ", ")));
    }
    Column& column = columns.emplace_back(Column{&*field, colon == std::string_view::npos ? kUsualWidth : 0});
    std::string_view rest = colon == std::string_view::npos ? "" : item.substr(colon + 1);
    TakeWidth(rest, column);
    column.suffix = rest;
  }
  return columns;
}

std::string FormatRow(std::span<const Column> columns,
                      const std::function<std::string(const FieldName&)>& text_of) {
  std::string row;
  for (const Column& column : columns) {
    if (column.field != nullptr) row += Fit(Printable(text_of(*column.field)), column.width, column.right);
    row += column.suffix;
  }
  return row + "\n";
}

std::string FormatHeadings(std::span<const Column> columns) {
  return FormatRow(columns, [](const FieldName& field) { return std::string(field.heading); });
}

Result<std::vector<size_t>> SortedRows(std::string_view order, std::span<const FieldName> fields, size_t rows,
                                       const std::function<std::string(size_t, const FieldName&)>& text_of) {
  std::vector<size_t> sorted(rows);
  std::iota(sorted.begin(), sorted.end(), 0);
  if (order.empty()) return sorted;
  const auto keys = Split(order, ',');
  for (std::string_view key : std::views::reverse(keys)) {
    const bool falls = key.starts_with('-');
    if (falls || key.starts_with('+') || key.starts_with('#')) key.remove_prefix(1);
    const auto field = key.size() == 1 ? std::ranges::find(fields, key[0], &FieldName::letter) : fields.end();
    if (field == fields.end())
      return Invalid("--sort: there is no field " + Quoted(key), "use the letters of --format, as in u,-i");
    // The longer number is the larger, unless it is below 0.
    std::vector<std::pair<int64_t, std::string>> ranks;
    for (size_t row = 0; row < rows; ++row) {
      std::string text = text_of(row, *field);
      const auto negative = ParseInteger(text, INT32_MIN, -1);
      const bool is_number = text.find_first_not_of("0123456789:-") == std::string::npos;
      const int64_t size = negative.ok() ? *negative : is_number ? std::ssize(text) : INT64_MAX;
      ranks.emplace_back(size, std::move(text));
    }
    std::ranges::stable_sort(
        sorted, [&](size_t a, size_t b) { return falls ? ranks[b] < ranks[a] : ranks[a] < ranks[b]; });
  }
  return sorted;
}

std::string Fit(std::string_view text, size_t width, bool right) {
  if (width == 0) return std::string(text);
  size_t bytes = 0;
  for (; width > 0 && bytes < text.size(); --width)
    bytes += std::max<size_t>(Utf8Length(text.substr(bytes)), 1);
  const std::string kept(text.substr(0, bytes));
  return right ? std::string(width, ' ') + kept : kept + std::string(width, ' ');
}

}  // namespace muster::slurm
