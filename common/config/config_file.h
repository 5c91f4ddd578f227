// A daemon's configuration: a YAML mapping in which every key has a default and no other key may stand.
#pragma once

#include <functional>
#include <span>
#include <string>

#include "common/base/units.h"
#include "common/config/yaml.h"

namespace muster {

struct ConfigKey {
  std::string name;
  // Errors need not name the place.
  std::function<Status(const YamlNode&)> read;
};

// A key with one value, which `parse` turns from text into a Result for `target`.
template <typename T, typename Parse>
ConfigKey ParsedKey(std::string name, T& target, const Parse& parse) {
  return {std::move(name), [&target, parse = std::decay_t<Parse>(parse)](const YamlNode& node) -> Status {
            MUSTER_ASSIGN(const std::string text, node.Text());
            MUSTER_ASSIGN(auto value, parse(text));
            target = static_cast<T>(std::move(value));
            return {};
          }};
}

std::function<Result<int64_t>(const std::string&)> Between(int64_t min, int64_t max);
// In MiB.
std::function<Result<uint64_t>(const std::string&)> SizeFrom(uint64_t min);

ConfigKey TextKey(std::string name, std::string& target);
// The path must be absolute.
ConfigKey PathKey(std::string name, std::string& target);
ConfigKey DurationKey(std::string name, Millis& target, Millis min);
// A list, or one value alone.
ConfigKey ListKey(std::string name, std::vector<std::string>& target,
                  std::function<Result<std::vector<std::string>>(const std::string&)> parse);
Result<std::string> ParsePath(const std::string& text);

// For a mapping at any depth. Errors name the place.
Status ReadKeys(const YamlNode& root, std::span<const ConfigKey> keys);
// Keys that the file does not have keep their values.
Status ReadConfigFile(const std::string& path, std::span<const ConfigKey> keys);

}  // namespace muster
