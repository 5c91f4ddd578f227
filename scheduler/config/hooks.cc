#include "scheduler/config/hooks.h"

#include <algorithm>

#include "common/base/text.h"
#include "common/config/config_file.h"

namespace muster::scheduler {
namespace {

constexpr size_t kMaxHooks = 16;

Result<std::vector<std::string>> ParseEventNames(const std::string& text) {
  static const std::vector<std::string> known = {
      "job_started", "job_restarting", "job_succeeded", "job_failed",   "job_cancelled",
      "job_notice",  "node_down",      "node_up",       "node_drained", "node_notice"};
  std::vector<std::string> names;
  for (const std::string_view part : Split(text, ',')) {
    const std::string& name =
        names.emplace_back(ReplaceAll(ReplaceAll(Lower(Trim(part)), "-", "_"), " ", "_"));
    if (std::ranges::count(known, name) == 0)
      return Invalid("there is no event " + Quoted(name),
                     DidYouMean(name, known, "they are " + Join(known, ", ")));
  }
  return names;
}

Result<std::string> ParseHookUrl(const std::string& text) {
  const bool is_http = Lower(text).starts_with("http://") || Lower(text).starts_with("https://");
  if (is_http && Printable(text) == text && text.find_first_of("\" \\") == std::string::npos) return text;
  return Invalid("that is no web address", "write https://..., without spaces, quotes or backslashes");
}

}  // namespace

Result<std::vector<Hook>> ReadHooks(const YamlNode& node) {
  const char* example = "write, for example: - {events: [job_failed, node_down], url: https://...}";
  if (node.kind == YamlNode::Kind::kScalar || node.kind == YamlNode::Kind::kMap ||
      node.children.size() > kMaxHooks) {
    return Invalid("expected a list of up to 16 hooks", example);
  }
  std::vector<Hook> hooks;
  for (const YamlNode& entry : node.children) {
    Hook& hook = hooks.emplace_back(Hook{.place = entry.place});
    const std::vector<ConfigKey> keys = {ListKey("events", hook.events, ParseEventNames),
                                         TextKey("command", hook.command),
                                         ParsedKey("url", hook.url, ParseHookUrl)};
    MUSTER_TRY(ReadKeys(entry, keys));
    if (hook.events.empty() || hook.command.empty() == hook.url.empty()) {
      return Invalid("a hook needs `events`, and either `command` or `url`", example).At(entry.place);
    }
  }
  return hooks;
}

}  // namespace muster::scheduler
