#include "jobspec/formats/begin.h"

#include <algorithm>
#include <array>
#include <ctime>
#include <map>

#include "common/base/text.h"
#include "common/base/units.h"

namespace muster::jobspec {
namespace {

std::optional<int64_t> ParseOffset(std::string_view text) {
  constexpr std::array<std::pair<std::string_view, int64_t>, 5> kUnits = {
      {{"seconds", 1}, {"minutes", 60}, {"hours", 3600}, {"days", 86400}, {"weeks", 604800}}};
  constexpr uint64_t kTenYears = 315'360'000;
  const size_t digits = std::min(text.find_first_not_of("0123456789"), text.size());
  const auto count = ParseDigits(text.substr(0, digits));
  for (const auto& [name, seconds] : kUnits) {
    if (count && *count <= kTenYears / seconds && name.starts_with(Trim(text.substr(digits))))
      return static_cast<int64_t>(*count) * seconds;
  }
  const auto duration = ParseDuration(text);
  return duration.ok() ? std::optional(duration->count() / 1000) : std::nullopt;
}

// On the day of `now`, unless the form has one.
std::optional<int64_t> ParseAs(const std::string& text, const char* form, time_t now) {
  std::tm time{};
  localtime_r(&now, &time);
  time.tm_hour = time.tm_min = time.tm_sec = 0;
  const char* rest = strptime(text.c_str(), form, &time);
  if (rest == nullptr) return std::nullopt;
  time.tm_isdst = -1;
  if (*rest == '\0') {
    const int day = time.tm_mday;
    const time_t moment = std::mktime(&time);
    return day == time.tm_mday ? std::optional(moment) : std::nullopt;
  }
  rest = strptime(rest, "%z", &time);
  const int64_t offset = time.tm_gmtoff;
  return rest != nullptr && *rest == '\0' ? std::optional(timegm(&time) - offset) : std::nullopt;
}

}  // namespace

Result<Moment> ParseMoment(std::string_view text, int64_t now_seconds) {
  constexpr int64_t kDay = 86400;
  static const std::map<std::string, std::string> names = {{"MIDNIGHT", "00:00"},  {"TOMORROW", "00:00"},
                                                           {"ELEVENSES", "11:00"}, {"NOON", "12:00"},
                                                           {"FIKA", "15:00"},      {"TEATIME", "16:00"}};
  std::string word = Upper(Trim(text));
  if (word == "NOW") return Moment{true, 0};
  if (word == "TODAY") return Moment{false, *ParseAs("00:00", "%H:%M", now_seconds)};
  if (word.starts_with("NOW+") || word.starts_with("NOW-")) {
    if (const auto offset = ParseOffset(Lower(word.substr(4))))
      return Moment{true, word[3] == '+' ? *offset : -*offset};
  }
  if (names.contains(word)) word = names.at(word);
  for (const char* form :
       {"%Y-%m-%dT%H:%M:%S", "%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M", "%Y-%m-%d %H:%M", "%Y-%m-%d-%H:%M:%S",
        "%Y-%m-%d-%H:%M", "%Y-%m-%d", "%m/%d/%y-%H:%M:%S", "%m/%d/%y-%H:%M", "%m/%d/%y"}) {
    if (const auto moment = ParseAs(word, form, now_seconds)) return Moment{false, *moment};
  }
  for (const char* form : {"%I:%M:%S %p", "%I:%M %p", "%I %p", "%H:%M:%S", "%H:%M"}) {
    const auto today = ParseAs(word, form, now_seconds);
    if (today)
      return Moment{false, *today > now_seconds
                               ? *today
                               : ParseAs(word, form, now_seconds + kDay).value_or(*today + kDay)};
  }
  return Invalid(Quoted(text) + " is not a time",
                 "write it like now+2hours, 16:00, tomorrow or 2026-01-31T14:05");
}

}  // namespace muster::jobspec
