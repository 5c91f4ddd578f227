// Wall-clock time, as microseconds since 1970 or as a protobuf Timestamp. Use it to record when things
// happened; use the monotonic clock for timeouts.
#pragma once

#include <google/protobuf/timestamp.pb.h>

#include <cstdint>
#include <ctime>
#include <string>

namespace muster {

using google::protobuf::Timestamp;

int64_t WallMicros();
Timestamp ToTimestamp(int64_t micros);
int64_t ToMicros(const Timestamp& time);
inline int64_t NanosOf(const timespec& time) { return time.tv_sec * 1'000'000'000 + time.tv_nsec; }
// RFC 3339 in UTC, to the microsecond.
std::string FormatUtc(const Timestamp& time);
// "2026-01-31 14:05:09" in the local time zone.
std::string FormatLocal(const Timestamp& time);

}  // namespace muster
