// String formatting with fmt's "{}" patterns.
#pragma once

#include <fmt/core.h>

#include <string>

namespace muster {

// The part of Format that is not a template. Call Format instead.
std::string VFormat(fmt::string_view pattern, fmt::format_args args);

// fmt::format, with fmt's implementation compiled once instead of in every file.
template <typename... Args>
std::string Format(fmt::format_string<const Args&...> pattern, const Args&... args) {
  return VFormat(pattern, fmt::make_format_args(args...));
}

}  // namespace muster
