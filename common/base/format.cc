#include "common/base/format.h"

#include <fmt/format.h>

namespace muster {

std::string VFormat(fmt::string_view pattern, fmt::format_args args) { return fmt::vformat(pattern, args); }

}  // namespace muster
