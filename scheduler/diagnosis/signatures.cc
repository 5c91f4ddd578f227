#include "scheduler/diagnosis/signatures.h"

#include <re2/re2.h>

#include "common/base/text.h"
#include "common/config/config_file.h"

namespace muster::diagnosis {
namespace {

constexpr size_t kMaxSignatures = 100;
constexpr size_t kMaxSignatureBytes = 1000;

Result<std::shared_ptr<const RE2>> ParsePattern(const std::string& text) {
  if (text.size() > kMaxSignatureBytes) return Invalid("it is over the limit of 1,000 bytes");
  const auto pattern = std::make_shared<const RE2>("(?m)" + text, RE2::Quiet);
  if (!pattern->ok())
    return Invalid("that is no regular expression: " + Printable(pattern->error()), "RE2's syntax applies");
  if (RE2::FullMatch("", *pattern)) return Invalid("it matches any output");
  return pattern;
}

Result<pb::Fault::Value> ParseFault(const std::string& text) {
  pb::Fault::Value fault = pb::Fault::UNKNOWN;
  if (pb::Fault::Value_Parse(Upper(Trim(text)), &fault) && fault != pb::Fault::UNKNOWN) return fault;
  return Invalid(Quoted(text) + " is none of code, memory, gpu, node and network");
}

Result<std::string> ParseSentence(const std::string& text) {
  if (text.size() > kMaxSignatureBytes) return Invalid("it is over the limit of 1,000 bytes");
  return Printable(Trim(ReplaceAll(text, "\n", " ")));
}

const std::vector<Signature>& OwnSignatures() {
  static const std::vector<Signature> own = [] {
    const std::pair<const char*, const char*> file[] = {
#include "scheduler/diagnosis/signatures.inc"
    };
    return *ReadSignatures(*ParseYaml(file[0].second, file[0].first));
  }();
  return own;
}

}  // namespace

Result<std::vector<Signature>> ReadSignatures(const YamlNode& list) {
  const char* example =
      "write, for example: - {name: licence, pattern: 'no licence', fault: node, advice: Ask IT.}";
  if (list.kind == YamlNode::Kind::kScalar || list.kind == YamlNode::Kind::kMap ||
      list.children.size() > kMaxSignatures)
    return Invalid("expected a list of up to 100 signatures", example);
  std::vector<Signature> signatures;
  for (const YamlNode& entry : list.children) {
    Signature& signature = signatures.emplace_back();
    const std::vector<ConfigKey> keys = {ParsedKey("name", signature.name, ParseSentence),
                                         ParsedKey("pattern", signature.pattern, ParsePattern),
                                         ParsedKey("fault", signature.fault, ParseFault),
                                         ParsedKey("follows", signature.follows, ParseBool),
                                         ParsedKey("advice", signature.advice, ParseSentence)};
    MUSTER_TRY(ReadKeys(entry, keys));
    if (signature.name.empty() || !signature.pattern)
      return Invalid("a signature needs `name` and `pattern`", example).At(entry.place);
  }
  return signatures;
}

const Signature* Match(std::string_view text, std::span<const Signature> site) {
  if (text.empty()) return nullptr;
  for (const std::span<const Signature> signatures : {site, std::span<const Signature>(OwnSignatures())}) {
    for (const Signature& signature : signatures) {
      if (RE2::PartialMatch({text.data(), text.size()}, *signature.pattern)) return &signature;
    }
  }
  return nullptr;
}

std::optional<std::string> PeerIn(std::string_view text, const Signature& signature) {
  const RE2& pattern = *signature.pattern;
  const auto group = pattern.NamedCapturingGroups().find("peer");
  if (group == pattern.NamedCapturingGroups().end()) return std::nullopt;
  std::vector<re2::StringPiece> groups(group->second + 1);
  pattern.Match({text.data(), text.size()}, 0, text.size(), RE2::UNANCHORED, groups.data(),
                group->second + 1);
  return std::string(groups.back());
}

}  // namespace muster::diagnosis
