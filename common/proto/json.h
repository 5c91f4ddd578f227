// Converts protobuf messages to and from JSON. Every field is printed, under its name in the .proto file.
// Unlike in protobuf's own mapping, 64-bit integers are JSON numbers. An unset field that has presence, a
// number that is not finite, and an enum's zero value are null.
#pragma once

#include <google/protobuf/message.h>

#include <string>
#include <string_view>

#include "common/base/result.h"

namespace muster {

enum class JsonStyle { kOneLine, kIndented };

std::string ToJson(const google::protobuf::Message& message, JsonStyle style);
// The value of the field named `field`, which `message` must have.
std::string FieldToJson(const google::protobuf::Message& message, const std::string& field, JsonStyle style);
// Parses `json` into `message`. An unknown key is an error, unless it is to be skipped.
enum class UnknownKeys { kRefused, kSkipped };
Status FromJson(const std::string& json, google::protobuf::Message& message,
                UnknownKeys unknown = UnknownKeys::kRefused);

}  // namespace muster
