// Writes CSV that is safe to open in a spreadsheet.
#pragma once

#include <string>
#include <vector>

namespace muster::cli {

// One row, ending in a newline. A cell that a spreadsheet would take for a formula gets an apostrophe in
// front.
std::string CsvRow(const std::vector<std::string>& cells);

}  // namespace muster::cli
