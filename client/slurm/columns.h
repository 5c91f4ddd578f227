#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "common/base/result.h"

namespace muster::slurm {

// The formats of squeue and sinfo: "%.10i %j" for --format, and "JobID:10,Name" for --Format.

struct FieldName {
  // 0 if it has none.
  char letter;
  std::string_view name;
  std::string_view heading;
};

struct Column {
  // Null for text alone.
  const FieldName* field = nullptr;
  // 0: as wide as its text.
  size_t width = 0;
  bool right = false;
  std::string suffix = {};
};

Result<std::vector<Column>> ParseLetters(std::string_view format, std::span<const FieldName> fields);
Result<std::vector<Column>> ParseNames(std::string_view format, std::span<const FieldName> fields);
// With its line end. Each text is made printable.
std::string FormatRow(std::span<const Column> columns,
                      const std::function<std::string(const FieldName&)>& text_of);
std::string FormatHeadings(std::span<const Column> columns);
// Cut or padded to `width`, unless that is 0.
std::string Fit(std::string_view text, size_t width, bool right);

}  // namespace muster::slurm
