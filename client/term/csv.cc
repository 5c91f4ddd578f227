#include "client/term/csv.h"

#include "common/base/text.h"
#include "common/base/units.h"

namespace muster::cli {

std::string CsvRow(const std::vector<std::string>& cells) {
  std::vector<std::string> written;
  for (const std::string& cell : cells) {
    std::string text = Printable(cell);
    if (Trim(text).find_first_of("=+-@") == 0 && !ParseNumber(text).ok()) text.insert(0, "'");
    written.push_back(
        text.find_first_of("\",;") == std::string::npos ? text : '"' + ReplaceAll(text, "\"", "\"\"") + '"');
  }
  return Join(written, ",") + "\n";
}

}  // namespace muster::cli
