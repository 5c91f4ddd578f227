#include "common/config/yaml.h"

#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <charconv>
#include <set>
#include <sstream>
#include <utility>

#include "common/base/format.h"
#include "common/base/text.h"

namespace muster {
namespace {

constexpr size_t kMaxValues = 100'000;
constexpr int kMaxDepth = 32;

// Copies yaml-cpp's graph into a tree. Aliases can make a small file describe a huge or endless one.
class Converter {
 public:
  explicit Converter(std::string file_name) : file_name_(std::move(file_name)) {}

  Result<YamlNode> Convert(const YAML::Node& source, int depth) {
    YamlNode node;
    node.place = Place(source);
    if (source.IsScalar()) bytes_ += source.Scalar().size();
    if (++values_ > kMaxValues || depth > kMaxDepth || bytes_ > 4 * kMaxYamlBytes) {
      return Invalid(
          Format("{}: too much once aliases are expanded: the limits are {} values, {} levels and 4 MiB",
                 node.place, kMaxValues, kMaxDepth));
    }
    if (source.IsScalar()) {
      node.kind = YamlNode::Kind::kScalar;
      node.scalar = source.Scalar();
    } else if (source.IsSequence()) {
      node.kind = YamlNode::Kind::kList;
      for (const YAML::Node& item : source) {
        MUSTER_ASSIGN(node.children.emplace_back(), Convert(item, depth + 1));
      }
    } else if (source.IsMap()) {
      node.kind = YamlNode::Kind::kMap;
      MUSTER_TRY(ConvertMap(source, depth, node));
    }
    return node;
  }

 private:
  [[nodiscard]] std::string Place(const YAML::Node& node) const {
    return Format("{}:{}", file_name_, std::max(node.Mark().line, 0) + 1);
  }

  Status ConvertMap(const YAML::Node& source, int depth, YamlNode& map) {
    std::set<std::string> keys;
    std::vector<YamlNode> merged;
    for (const auto& entry : source) {
      if (!entry.first.IsScalar()) {
        return Invalid(Place(entry.first) + ": a key must be a word", "put quotes around text with braces");
      }
      bytes_ += entry.first.Scalar().size();
      MUSTER_ASSIGN(YamlNode value, Convert(entry.second, depth + 1));
      value.key = entry.first.Scalar();
      value.place = Place(entry.first);
      if (value.key == "<<") {
        std::vector<YamlNode> sources =
            value.kind == YamlNode::Kind::kList ? value.children : std::vector{value};
        for (YamlNode& from : sources) {
          if (from.kind != YamlNode::Kind::kMap) {
            return Invalid(value.place + ": << needs a mapping to merge");
          }
          std::ranges::move(from.children, std::back_inserter(merged));
        }
      } else if (keys.insert(value.key).second) {
        map.children.push_back(std::move(value));
      } else {
        return Invalid(Format("{}: the key {} is given twice", value.place, Quoted(value.key)), "remove one");
      }
    }
    for (YamlNode& value : merged) {
      if (keys.insert(value.key).second) map.children.push_back(std::move(value));
    }
    return {};
  }

  std::string file_name_;
  size_t values_ = 0;
  size_t bytes_ = 0;
};

// JSON writes a character beyond U+FFFF as two escapes, which yaml-cpp refuses.
std::string JoinSurrogates(std::string_view json) {
  constexpr size_t kEscapeBytes = 6;
  const auto code_at = [&](size_t at) {
    uint32_t code = 0;
    const std::string_view escape = json.substr(std::min(at, json.size()), kEscapeBytes);
    if (escape.starts_with("\\u")) std::from_chars(escape.begin() + 2, escape.end(), code, 16);
    return code;
  };
  std::string joined;
  for (size_t at = 0; at < json.size();) {
    const uint32_t high = code_at(at) - 0xD800;
    const uint32_t low = code_at(at + kEscapeBytes) - 0xDC00;
    const bool is_pair = high < 0x400 && low < 0x400;
    const size_t size = is_pair ? 2 * kEscapeBytes : json[at] == '\\' ? 2 : 1;
    joined +=
        is_pair ? Format("\\U{:08x}", 0x10000 + (high << 10) + low) : std::string(json.substr(at, size));
    at += size;
  }
  return joined;
}

// YAML forbids tabs in indentation. Those after a line's leading spaces are content, as in a here-document.
std::string ExpandLeadingTabs(const std::string& text) {
  std::vector<std::string> lines;
  for (const std::string_view line : Split(text, '\n')) {
    const size_t tabs = std::min(line.find_first_not_of('\t'), line.size());
    std::string rest(line.substr(tabs));
    // What follows a dash and a tab lines up with the next level.
    if (rest.starts_with("-\t")) rest.replace(1, 1, 3, ' ');
    lines.push_back(std::string(tabs * 4, ' ') + rest);
  }
  return Join(lines, "\n");
}

// At a comma outside any brackets, yaml-cpp finds empty documents without end. This throws instead.
class ProgressCheck : public YAML::EventHandler {
 public:
  static void Run(const std::string& text) {
    std::istringstream stream(text);
    YAML::Parser parser(stream);
    ProgressCheck check;
    while (parser.HandleNextDocument(check)) {
    }
  }

 private:
  using Mark = const YAML::Mark&;
  using Text = const std::string&;

  void OnDocumentStart(Mark mark) override {
    if (std::exchange(position_, mark.pos) == mark.pos)
      throw YAML::ParserException(mark, "a stray comma or other sign");
  }
  void OnDocumentEnd() override {}
  void OnNull(Mark, YAML::anchor_t) override {}
  void OnAlias(Mark, YAML::anchor_t) override {}
  void OnScalar(Mark, Text, YAML::anchor_t, Text) override {}
  void OnSequenceStart(Mark, Text, YAML::anchor_t, YAML::EmitterStyle::value) override {}
  void OnSequenceEnd() override {}
  void OnMapStart(Mark, Text, YAML::anchor_t, YAML::EmitterStyle::value) override {}
  void OnMapEnd() override {}

  int position_ = -1;
};

// The parser's own words do not help with what an editor or a web page slips in.
std::string SyntaxHint(const std::string& text, int failed_line) {
  int number = 0;
  for (const std::string_view line : Split(text, '\n')) {
    if (++number > failed_line) break;
    if (line.starts_with("```")) return Format("line {} is a Markdown fence; remove both", number);
    if (Trim(line).starts_with("//")) return Format("line {}: comments start with #", number);
    if (line.find("\xC2\xA0") != std::string_view::npos) {
      return Format("line {} has a no-break space; type a plain one", number);
    }
    if (number == failed_line && line.find("{{") != std::string_view::npos)
      return "put quotes around text with braces";
    if (line.starts_with('\t') && text.find("\n ") != std::string::npos) {
      return Format("line {} is indented with a tab and others with spaces; use one kind", number);
    }
  }
  return "check the indentation, brackets and quotes on and above that line";
}

}  // namespace

std::string YamlNode::NormalKey() const {
  std::string normal = Lower(Trim(key));
  std::ranges::replace_if(normal, [](char c) { return c == '-' || c == ' '; }, '_');
  return normal;
}

Result<std::string> YamlNode::Text() const {
  if (kind == Kind::kScalar) return scalar;
  if (kind == Kind::kNull) {
    return Invalid("the value is missing", "give one; to mean the word null or ~, put it in quotes");
  }
  return Invalid(Format("expected one value, found {}", kind == Kind::kList ? "a list" : "a mapping"),
                 "put quotes around text that has brackets, braces or ': ' in it");
}

Result<std::vector<YamlNode>> ParseYamlDocuments(const std::string& text, const std::string& file_name) {
  int line_number = 0;
  for (const std::string_view line : Split(text, '\n')) {
    ++line_number;
    const bool comment = Trim(line).starts_with('#');
    if (line.find('\0') != std::string_view::npos || (!comment && !IsUtf8(line))) {
      return Invalid(Format("{}:{}: this is not UTF-8 text", file_name, line_number),
                     "save the file as UTF-8");
    }
  }
  try {
    const std::string expanded = ExpandLeadingTabs(Trim(text).starts_with('{') ? JoinSurrogates(text) : text);
    ProgressCheck::Run(expanded);
    Converter converter(file_name);
    std::vector<YamlNode> documents;
    for (const YAML::Node& document : YAML::LoadAll(expanded)) {
      if (document.IsNull()) continue;
      MUSTER_ASSIGN(documents.emplace_back(), converter.Convert(document, 0));
    }
    if (documents.empty()) documents.push_back({.place = file_name + ":1"});
    return documents;
  } catch (const YAML::Exception& error) {
    return Invalid(Format("{}:{}: not valid YAML: {}", file_name, error.mark.line + 1, Printable(error.msg)),
                   SyntaxHint(text, error.mark.line + 1));
  }
}

Result<YamlNode> ParseYaml(const std::string& text, const std::string& file_name) {
  MUSTER_ASSIGN(std::vector<YamlNode> documents, ParseYamlDocuments(text, file_name));
  if (documents.size() == 1) return std::move(documents[0]);
  return Invalid(file_name + ": the file has several documents", "put each in a file of its own");
}

std::string YamlQuote(std::string_view text) {
  YAML::Emitter emitter;
  emitter << YAML::DoubleQuoted << std::string(text);
  return emitter.c_str();
}

}  // namespace muster
