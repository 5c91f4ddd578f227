#include "jobspec/formats/manifests/quantity.h"

#include <charconv>
#include <cmath>
#include <map>

#include "common/base/text.h"

namespace muster::jobspec {

Result<uint64_t> ParseQuantity(std::string_view text, uint64_t unit) {
  static const std::map<std::string_view, long double> factors = {
      {"", 1},         {"m", 1e-3L},    {"k", 1e3L},     {"M", 1e6L},     {"G", 1e9L},
      {"T", 1e12L},    {"P", 1e15L},    {"E", 1e18L},    {"Ki", 0x1p10L}, {"Mi", 0x1p20L},
      {"Gi", 0x1p30L}, {"Ti", 0x1p40L}, {"Pi", 0x1p50L}, {"Ei", 0x1p60L}};
  const std::string_view digits = Trim(text).substr(Trim(text).starts_with('+') ? 1 : 0);
  long double number = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), number);
  const auto factor = factors.find(Trim({end, digits.end()}));
  if (error != std::errc() || factor == factors.end() || std::isnan(number) || number < 0) {
    return Invalid(Quoted(text) + " is not a quantity", "write it like 2, 500m or 16Gi");
  }
  // In thousandths, so that 2000m is 2 whatever the rounding.
  const long double count =
      std::ceil(std::round(number * factor->second * 1000) / 1000 / static_cast<long double>(unit));
  if (count > 0x1p62L) return Invalid(Quoted(text) + " is too large");
  return static_cast<uint64_t>(count);
}

}  // namespace muster::jobspec
