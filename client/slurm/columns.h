// Parses and applies the output formats of squeue and sinfo: "%.10i %j" for --format, and "JobID:10,Name" for
// --Format.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "common/base/result.h"

namespace muster::slurm {

struct FieldName {
  // The field's letter in --format. 0 if it has none.
  char letter;
  std::string_view name;
  std::string_view heading;
};

struct Column {
  // Null for a column that is only `suffix`.
  const FieldName* field = nullptr;
  // In characters. 0 means as wide as the text.
  size_t width = 0;
  bool right = false;
  // Literal text that follows the field.
  std::string suffix = {};
};

// ParseLetters parses --format, and ParseNames parses --Format. The columns point into `fields`.
Result<std::vector<Column>> ParseLetters(std::string_view format, std::span<const FieldName> fields);
Result<std::vector<Column>> ParseNames(std::string_view format, std::span<const FieldName> fields);
// One row, ending in a newline. Each field's text is made printable.
std::string FormatRow(std::span<const Column> columns,
                      const std::function<std::string(const FieldName&)>& text_of);
std::string FormatHeadings(std::span<const Column> columns);
// The numbers of `rows` rows in the order of --sort, such as "u,-i". Numbers and durations sort by their
// size.
Result<std::vector<size_t>> SortedRows(std::string_view order, std::span<const FieldName> fields, size_t rows,
                                       const std::function<std::string(size_t, const FieldName&)>& text_of);
// `text`, cut or padded to `width` characters, unless `width` is 0. `right` aligns it to the right.
std::string Fit(std::string_view text, size_t width, bool right);

}  // namespace muster::slurm
