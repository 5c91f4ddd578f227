// Reads a configuration file: a YAML mapping in which every key is optional and an unknown key is an error.
#pragma once

#include <functional>
#include <span>
#include <string>

#include "common/base/units.h"
#include "common/config/yaml.h"

namespace muster {

// One key that a file may have. The functions below make keys that store the value in `target`, which must
// outlive the key.
struct ConfigKey {
  std::string name;
  // Parses and stores the key's value. ReadKeys adds the file and line to an error that lacks them.
  std::function<Status(const YamlNode&)> read;
};

// A key with a scalar value. `parse` takes the text and returns a Result, whose value goes into `target`.
template <typename T, typename Parse>
ConfigKey ParsedKey(std::string name, T& target, const Parse& parse) {
  return {std::move(name), [&target, parse = std::decay_t<Parse>(parse)](const YamlNode& node) -> Status {
            MUSTER_ASSIGN(const std::string text, node.Text());
            MUSTER_ASSIGN(auto value, parse(text));
            target = static_cast<T>(std::move(value));
            return {};
          }};
}

// A parser for ParsedKey: a whole number from `min` to `max`.
std::function<Result<int64_t>(const std::string&)> Between(int64_t min, int64_t max);
// A parser for ParsedKey: a size of at least `min` MiB. The result is in MiB.
std::function<Result<uint64_t>(const std::string&)> SizeFrom(uint64_t min);

ConfigKey TextKey(std::string name, std::string& target);
// A key whose value must be an absolute path.
ConfigKey PathKey(std::string name, std::string& target);
ConfigKey DurationKey(std::string name, Millis& target, Millis min);
// A key whose value is a list, or a single item. `parse` may expand one item into several values.
ConfigKey ListKey(std::string name, std::vector<std::string>& target,
                  std::function<Result<std::vector<std::string>>(const std::string&)> parse);
// Fails unless `text` is an absolute path. Drops "." parts and needless slashes.
Result<std::string> ParsePath(const std::string& text);

// Reads the mapping `root`, which may be nested in another. Errors name the file and line.
Status ReadKeys(const YamlNode& root, std::span<const ConfigKey> keys);
// Reads the file at `path`, which must exist. The targets of keys that the file lacks keep their values.
Status ReadConfigFile(const std::string& path, std::span<const ConfigKey> keys);
// The same for a file's bytes. Errors name `place`.
Status ReadConfigBytes(std::string_view bytes, const std::string& place, std::span<const ConfigKey> keys);

}  // namespace muster
