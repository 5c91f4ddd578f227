// Protobuf messages as JSON. Keys are the fields' own names, and all of them are printed. Unlike in
// protobuf's mapping, 64-bit numbers are numbers. What is unset or not finite, and an enum's zero, is null.
#pragma once

#include <google/protobuf/message.h>

#include <string>
#include <string_view>

#include "common/base/result.h"

namespace muster {

enum class JsonStyle { kOneLine, kIndented };

std::string ToJson(const google::protobuf::Message& message, JsonStyle style);
// The value of one field.
std::string FieldToJson(const google::protobuf::Message& message, const std::string& field, JsonStyle style);
// An unknown key is an error.
Status FromJson(const std::string& json, google::protobuf::Message& message);

}  // namespace muster
