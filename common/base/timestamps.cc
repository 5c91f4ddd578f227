#include "common/base/timestamps.h"

#include <algorithm>
#include <chrono>
#include <ctime>

#include "common/base/format.h"

namespace muster {
namespace {

constexpr int64_t kMillion = 1'000'000;

std::string Calendar(const Timestamp& time, std::tm* (*split)(const std::time_t*, std::tm*), char separator) {
  const std::time_t seconds = time.seconds();
  std::tm parts{};
  split(&seconds, &parts);
  return Format("{:04}-{:02}-{:02}{}{:02}:{:02}:{:02}", parts.tm_year + 1900, parts.tm_mon + 1, parts.tm_mday,
                separator, parts.tm_hour, parts.tm_min, parts.tm_sec);
}

}  // namespace

int64_t WallMicros() {
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  return std::chrono::duration_cast<std::chrono::microseconds>(now).count();
}

Timestamp ToTimestamp(int64_t micros) {
  Timestamp time;
  time.set_seconds(micros / kMillion);
  time.set_nanos(static_cast<int32_t>(micros % kMillion * 1000));
  return time;
}

int64_t ToMicros(const Timestamp& time) {
  constexpr int64_t kYear10000 = 253'402'300'800;  // Beyond it, a client's value could overflow.
  return std::clamp<int64_t>(time.seconds(), -kYear10000, kYear10000) * kMillion + time.nanos() / 1000;
}

std::string FormatUtc(const Timestamp& time) {
  return Format("{}.{:06}Z", Calendar(time, gmtime_r, 'T'), time.nanos() / 1000);
}

std::string FormatLocal(const Timestamp& time) { return Calendar(time, localtime_r, ' '); }

}  // namespace muster
