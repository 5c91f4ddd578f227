#include "common/config/config_file.h"

#include <algorithm>

#include "common/base/text.h"
#include "common/os/files.h"

namespace muster {

std::function<Result<int64_t>(const std::string&)> Between(int64_t min, int64_t max) {
  return [min, max](const std::string& text) { return ParseInteger(text, min, max); };
}

std::function<Result<uint64_t>(const std::string&)> SizeFrom(uint64_t min) {
  return [min](const std::string& text) -> Result<uint64_t> {
    MUSTER_ASSIGN(const uint64_t size, ParseMebibytes(text));
    if (size < min) return Invalid(Quoted(text) + " is less than the minimum of " + FormatMebibytes(min));
    return size;
  };
}

ConfigKey TextKey(std::string name, std::string& target) {
  return ParsedKey(std::move(name), target,
                   [](const std::string& text) { return Result<std::string>(text); });
}

Result<std::string> ParsePath(const std::string& text) {
  if (!text.starts_with('/')) return Invalid(Quoted(text) + " is not an absolute path", "start it with /");
  return Resolve("/", text);
}

ConfigKey PathKey(std::string name, std::string& target) {
  return ParsedKey(std::move(name), target, ParsePath);
}

ConfigKey ListKey(std::string name, std::vector<std::string>& target,
                  std::function<Result<std::vector<std::string>>(const std::string&)> parse) {
  return {
      std::move(name), [&target, parse = std::move(parse)](const YamlNode& node) -> Status {
        target.clear();
        if (node.kind == YamlNode::Kind::kNull) return {};
        for (const YamlNode& item : node.kind == YamlNode::Kind::kList ? node.children : std::vector{node}) {
          MUSTER_ASSIGN(const std::string text, item.Text());
          MUSTER_ASSIGN(const std::vector<std::string> values, parse(text));
          target.insert(target.end(), values.begin(), values.end());
        }
        return {};
      }};
}

ConfigKey DurationKey(std::string name, Millis& target, Millis min) {
  return ParsedKey(std::move(name), target, [min](const std::string& text) -> Result<Millis> {
    MUSTER_ASSIGN(const Millis duration, ParseDuration(text));
    if (duration < min) return Invalid(Quoted(text) + " is less than the minimum of " + FormatDuration(min));
    return duration;
  });
}

Status ReadConfigFile(const std::string& path, std::span<const ConfigKey> keys) {
  const auto bytes = ReadFile(path, kMaxYamlBytes);
  if (!bytes.ok()) return Invalid(bytes.error().message);
  return ReadConfigBytes(*bytes, path, keys);
}

Status ReadConfigBytes(std::string_view bytes, const std::string& place, std::span<const ConfigKey> keys) {
  const auto text = NormalizeTextFile(bytes);
  if (!text.ok()) return text.error().At(place);
  MUSTER_ASSIGN(const YamlNode root, ParseYaml(*text, place));
  return ReadKeys(root, keys);
}

Status ReadKeys(const YamlNode& root, std::span<const ConfigKey> keys) {
  if (root.kind == YamlNode::Kind::kNull) return {};
  if (root.kind != YamlNode::Kind::kMap) {
    return Invalid(root.place + ": expected lines of the form 'key: value'");
  }
  for (const YamlNode& entry : root.children) {
    const auto key = std::ranges::find(keys, entry.NormalKey(), &ConfigKey::name);
    if (key == keys.end()) {
      std::vector<std::string> names;
      for (const ConfigKey& known : keys) names.push_back(known.name);
      return Invalid(entry.place + ": unknown key " + Quoted(entry.key),
                     DidYouMean(entry.key, names, "the keys are " + Join(names, ", ")));
    }
    const Status read = key->read(entry);
    if (read.ok()) continue;
    const bool has_place =
        read.error().message.starts_with(entry.place.substr(0, entry.place.rfind(':') + 1));
    return has_place ? read.error() : read.error().At(key->name).At(entry.place);
  }
  return {};
}

}  // namespace muster
