#include "common/base/units.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <csignal>
#include <cstring>
#include <optional>

#include "common/base/format.h"
#include "common/base/text.h"

namespace muster {
namespace {

constexpr double kSecond = 1000;
constexpr double kMinute = 60 * kSecond;
constexpr double kHour = 60 * kMinute;
constexpr double kDay = 24 * kHour;

// Removes a leading run of characters that are in `set`, and the spaces after it.
std::string_view Take(std::string_view& text, std::string_view set) {
  const std::string_view taken = text.substr(0, text.find_first_not_of(set));
  text = Trim(text.substr(taken.size()));
  return taken;
}

std::optional<double> TakeNumber(std::string_view& text) {
  const std::string_view digits = Take(text, "0123456789.");
  double value = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
  if (error != std::errc() || end != digits.data() + digits.size()) return std::nullopt;
  return value;
}

std::optional<double> TimeUnit(std::string_view unit) {
  if (unit == "ms") return 1;
  if (unit.size() > 2 && unit.ends_with('s')) unit.remove_suffix(1);
  if (unit == "s" || unit == "sec" || unit == "second") return kSecond;
  if (unit == "m" || unit == "min" || unit == "minute") return kMinute;
  if (unit == "h" || unit == "hr" || unit == "hour") return kHour;
  if (unit == "d" || unit == "day") return kDay;
  return std::nullopt;
}

std::optional<double> ParseWithUnits(std::string_view text, double bare) {
  double total = 0;
  for (bool first = true; first || !text.empty(); first = false) {
    const auto number = TakeNumber(text);
    if (!number) return std::nullopt;
    if (first && text.empty()) return *number * bare;
    const auto unit = TimeUnit(Take(text, "abcdefghijklmnopqrstuvwxyz"));
    if (!unit) return std::nullopt;
    total += *number * *unit;
  }
  return total;
}

std::optional<double> ParseClockForm(std::string_view text) {
  double total = 0;
  const size_t dash = text.find('-');
  if (dash != std::string_view::npos) {
    const auto days = ParseDigits(text.substr(0, dash));
    if (!days) return std::nullopt;
    total = static_cast<double>(*days) * kDay;
    text.remove_prefix(dash + 1);
  }
  const auto parts = Split(text, ':');
  if (parts.size() > 3) return std::nullopt;
  double unit = dash != std::string_view::npos || parts.size() == 3 ? kHour : kMinute;
  for (const std::string_view part : parts) {
    const auto number = ParseDigits(part);
    if (!number) return std::nullopt;
    total += static_cast<double>(*number) * unit;
    unit /= 60;
  }
  return total;
}

}  // namespace

Result<int64_t> ParseInteger(std::string_view text, int64_t min, int64_t max) {
  std::string_view digits = Trim(text);
  if (digits.starts_with('+')) digits.remove_prefix(1);
  // As programs that know only floats write it.
  if (digits.ends_with(".0")) digits.remove_suffix(2);
  int64_t value = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
  if (error != std::errc() || end != digits.data() + digits.size() || value < min || value > max) {
    return Invalid(Format("{} is not a whole number from {} to {}", Quoted(text), min, max));
  }
  return value;
}

Result<double> ParseNumber(std::string_view text) {
  std::string_view digits = Trim(text);
  if (digits.starts_with('+') && !digits.starts_with("+-")) digits.remove_prefix(1);
  double value = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), value);
  if (error == std::errc() && end == digits.end() && std::isfinite(value)) return value;
  return Invalid(Quoted(text) + " is not a number", "write it like 0.01 or 1e-2");
}

Result<bool> ParseBool(std::string_view text) {
  const std::string word = Lower(Trim(text));
  if (word == "true" || word == "yes" || word == "on" || word == "1") return true;
  if (word == "false" || word == "no" || word == "off" || word == "0") return false;
  return Invalid(Quoted(text) + " is neither true nor false");
}

Result<uint64_t> ParseMebibytes(std::string_view text) {
  const std::string lower = Lower(Trim(text));
  std::string_view rest = lower;
  const auto number = TakeNumber(rest);
  const size_t power = rest.empty() ? 1 : std::string_view("kmgt").find(rest[0]);
  const std::string_view suffix = rest.empty() ? rest : rest.substr(1);
  if (!number || power == std::string_view::npos ||
      !(suffix.empty() || suffix == "b" || suffix == "i" || suffix == "ib")) {
    return Invalid(Quoted(text) + " is not a size", "write it like 512M, 16G or 1.5T; a bare number is MiB");
  }
  const double mib = std::ceil(*number * std::pow(1024.0, static_cast<double>(power) - 1));
  if (mib > 1024.0 * 1024 * 1024) {
    return Invalid(Quoted(text) + " is more than the limit of 1024 TiB", "a bare number is MiB");
  }
  return static_cast<uint64_t>(mib);
}

std::string FormatBytes(uint64_t bytes) {
  if (bytes < 1024) return Format("{} B", bytes);
  auto size = static_cast<double>(bytes) / 1024;
  const char* unit = "KMGT";
  for (; size >= 1024 && *unit != 'T'; ++unit) size /= 1024;
  return Format("{:.1f} {}iB", size, *unit);
}

std::string FormatMebibytes(uint64_t mib) {
  if (mib < 1024) return Format("{} MiB", mib);
  const bool tera = mib >= uint64_t{1024} * 1024;
  const double value = static_cast<double>(mib) / (tera ? 1024.0 * 1024 : 1024.0);
  return Format("{:g} {}", std::round(value * 10) / 10, tera ? "TiB" : "GiB");
}

Result<Millis> ParseDuration(std::string_view text, Millis bare) {
  const std::string lower = Lower(Trim(text));
  const auto total = lower.find_first_of(":-") == std::string::npos
                         ? ParseWithUnits(lower, static_cast<double>(bare.count()))
                         : ParseClockForm(lower);
  if (!total) return Invalid(Quoted(text) + " is not a duration", "write it like 90s, 2h30m, 1d or 02:30:00");
  if (*total > 3650 * kDay) return Invalid(Quoted(text) + " is more than the limit of 3650 days");
  return Millis(std::llround(*total));
}

std::string FormatDuration(Millis duration) {
  if (duration.count() > 0 && duration.count() < 1000) return Format("{}ms", duration.count());
  constexpr std::array<std::pair<int64_t, char>, 4> kUnits = {
      {{86400, 'd'}, {3600, 'h'}, {60, 'm'}, {1, 's'}}};
  const int64_t seconds = std::max<int64_t>(0, duration.count() / 1000);
  for (size_t i = 0; i + 1 < kUnits.size(); ++i) {
    const auto [size, letter] = kUnits[i];
    if (seconds < size) continue;
    const int64_t rest = seconds % size / kUnits[i + 1].first;
    return Format("{}{}", seconds / size, letter) +
           (rest == 0 ? "" : Format("{}{}", rest, kUnits[i + 1].second));
  }
  return Format("{}s", seconds);
}

Result<int> ParseSignal(std::string_view text) {
  const std::string upper = Upper(Trim(text));
  for (int number = 1; number < NSIG; ++number) {
    const std::string name = SignalName(number);
    if (upper == std::to_string(number) || upper == name || "SIG" + upper == name) return number;
  }
  return Invalid(Quoted(text) + " is not a signal", "use a name such as USR1 or TERM, or a number");
}

std::string SignalName(int number) {
  const char* name = sigabbrev_np(number);
  return name != nullptr ? std::string("SIG") + name : Format("signal {}", number);
}

}  // namespace muster
