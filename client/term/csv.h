#pragma once

#include <string>
#include <vector>

namespace muster::cli {

// With its line end. A cell that a spreadsheet would take for a formula gets an apostrophe in front.
std::string CsvRow(const std::vector<std::string>& cells);

}  // namespace muster::cli
