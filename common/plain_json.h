// A quick reader for JSON as programs write it. Protobuf's own describes every type anew for each message.
#pragma once

#include <google/protobuf/message.h>

#include <string_view>

namespace muster {

// True if it has filled the empty `message` just as FromJson would. It leaves errors and the rarer forms,
// such as fractions, times and keys in camel case, to FromJson: it then returns false, with `message` empty.
[[nodiscard]] bool TryPlainJson(std::string_view json, google::protobuf::Message& message);

}  // namespace muster
