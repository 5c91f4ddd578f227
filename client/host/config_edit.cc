#include "client/host/config_edit.h"

#include <algorithm>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/config/yaml.h"
#include "common/os/files.h"

namespace muster::host {
namespace {

// From 0.
size_t LineOf(const YamlNode& node) { return ParseDigits(Split(node.place, ':').back()).value_or(1) - 1; }

std::string AsScalar(const std::string& value) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 ||
           std::string_view("._/:-").find(static_cast<char>(c)) != std::string_view::npos;
  };
  const bool plain = !value.empty() && std::ranges::all_of(value, is_plain) && value[0] != '-' &&
                     value[0] != ':' && value.back() != ':' && Lower(value) != "null";
  return plain ? value : YamlQuote(value);
}

std::string WithLine(const std::string& text, const YamlNode& root, const std::string& key,
                     const std::string& line) {
  std::vector<std::string_view> lines = Split(text, '\n');
  if (lines.back().empty()) lines.pop_back();
  const auto set = std::ranges::find(root.children, key, &YamlNode::NormalKey);
  const auto example =
      std::ranges::find_if(lines, [&](std::string_view other) { return other.starts_with("#" + key + ":"); });
  if (set != root.children.end() && LineOf(*set) < lines.size()) {
    const auto first = lines.begin() + static_cast<ptrdiff_t>(LineOf(*set));
    const size_t end = set + 1 == root.children.end()
                           ? lines.size()
                           : std::clamp(LineOf(set[1]), LineOf(*set) + 1, lines.size());
    const auto last = lines.begin() + static_cast<ptrdiff_t>(end);
    const auto is_value = [](std::string_view other) {
      return !Trim(other).empty() && !Trim(other).starts_with('#');
    };
    *first = line;
    lines.erase(std::remove_if(first + 1, last, is_value), last);
  } else if (example != lines.end()) {
    *example = line;
  } else {
    lines.emplace_back(line);
  }
  return Join(lines, "\n") + "\n";
}

}  // namespace

Result<ConfigText> ConfigText::Load(const std::string& path, const std::string& fresh) {
  ConfigText config;
  config.path_ = path;
  config.text_ = fresh;
  if (!Exists(path)) return config;
  MUSTER_ASSIGN(const std::string bytes, ReadFile(path, kMaxYamlBytes));
  const auto text = NormalizeTextFile(bytes);
  if (!text.ok()) return text.error().At(path);
  MUSTER_TRY(ParseYaml(*text, path));
  config.saved_ = config.text_ = *text;
  return config;
}

std::vector<std::string> ConfigText::Get(const std::string& key) const {
  std::vector<std::string> values;
  const auto root = ParseYaml(text_, path_);
  if (!root.ok()) return values;
  const auto node = std::ranges::find(root->children, key, &YamlNode::NormalKey);
  if (node == root->children.end()) return values;
  if (node->kind == YamlNode::Kind::kScalar) return {node->scalar};
  for (const YamlNode& item : node->children) values.push_back(item.scalar);
  return values;
}

Status ConfigText::Set(const std::string& key, const std::string& value) {
  return Put(key, {value}, AsScalar(value));
}

Status ConfigText::SetList(const std::string& key, const std::vector<std::string>& values) {
  std::vector<std::string> items(values.size());
  std::ranges::transform(values, items.begin(), AsScalar);
  return Put(key, values, "[" + Join(items, ", ") + "]");
}

Status ConfigText::Put(const std::string& key, const std::vector<std::string>& values,
                       const std::string& written) {
  if (Get(key) == values) return {};
  MUSTER_ASSIGN(const YamlNode root, ParseYaml(text_, path_));
  const std::string line = key + ": " + written;
  ConfigText edited = *this;
  edited.text_ = WithLine(text_, root, key, line);
  // A file in braces, or one that is indented, has no line to replace.
  const auto is_kept = [&](const YamlNode& entry) {
    return entry.NormalKey() == key || edited.Get(entry.NormalKey()) == Get(entry.NormalKey());
  };
  if (edited.Get(key) != values || !std::ranges::all_of(root.children, is_kept)) {
    return Invalid(Format("cannot change {} in {}, as it is laid out", key, path_),
                   "set " + Quoted(line) + " there yourself");
  }
  *this = std::move(edited);
  return {};
}

}  // namespace muster::host
