#include "jobspec/formats/yaml_spec.h"

#include <algorithm>
#include <array>
#include <set>

#include "common/base/text.h"
#include "common/config/yaml.h"
#include "jobspec/formats/manifests/manifest.h"
#include "jobspec/formats/tune_keys.h"
#include "jobspec/formats/whole_spec.h"
#include "jobspec/model/limits.h"
#include "jobspec/model/runtimes.h"
#include "jobspec/model/validation.h"

namespace muster::jobspec {
namespace {

using Kind = YamlNode::Kind;

std::string PlaceOf(const YamlNode& entry) { return entry.place + ": " + Printable(entry.key); }

Result<std::string> TextAt(const YamlNode& node, const std::string& place) {
  auto text = node.Text();
  return text.ok() ? text : text.error().At(place);
}

Error UnknownKey(const YamlNode& entry, bool in_role) {
  std::vector<std::string> keys = {"command"};
  if (!in_role) keys.insert(keys.end(), {"roles", "tune"});
  for (const Option& option : Options()) {
    std::ranges::replace(keys.emplace_back(option.flag.name), '-', '_');
  }
  const YamlNode alone{.kind = Kind::kMap, .children = {entry}};
  if (TuneKeysOf(alone).ok())
    return Invalid(PlaceOf(entry) + " belongs to an experiment", "move it below `tune:`");
  return Invalid(entry.place + ": unknown key " + Quoted(entry.key),
                 DidYouMean(entry.NormalKey(), keys, "the keys are " + Join(keys, ", ")));
}

Result<std::vector<std::string>> ReadCommand(const YamlNode& entry) {
  std::vector<std::string> command;
  if (entry.kind != Kind::kList) {
    MUSTER_ASSIGN(const std::string line, TextAt(entry, PlaceOf(entry)));
    if (!Trim(line).empty()) command = {"/bin/sh", "-c", line};
  }
  for (const YamlNode& argument : entry.children) {
    MUSTER_ASSIGN(command.emplace_back(), TextAt(argument, argument.place + ": command"));
  }
  if (command.empty()) {
    return Invalid(PlaceOf(entry) + " is empty", "give a list of arguments, or a string for the shell");
  }
  for (const std::string& argument : command) {
    if (const Status valid = CheckText(argument, kMaxArgumentBytes); !valid.ok()) {
      return valid.error().At(PlaceOf(entry));
    }
  }
  return command;
}

// A mapping, a list of KEY=VALUE, or one of those alone.
Status ReadPairs(const Option& option, const YamlNode& entry, Settings& settings) {
  if (entry.kind == Kind::kScalar) settings.push_back({&option, entry.scalar, PlaceOf(entry)});
  for (const YamlNode& pair : entry.children) {
    const std::string place = pair.place + ": " + option.flag.name;
    const bool keyed = entry.kind == Kind::kMap;
    if (keyed && pair.kind == Kind::kNull) {
      settings.push_back({&option, pair.key, place});
      continue;
    }
    if (pair.key.find('=') != std::string::npos) {
      return Invalid(place + ": " + Quoted(pair.key) + " has a '='");
    }
    MUSTER_ASSIGN(const std::string text, TextAt(pair, place));
    settings.push_back({&option, keyed ? pair.key + "=" + text : text, place});
  }
  return {};
}

Status ReadOption(const YamlNode& entry, bool in_role, Settings& settings) {
  std::string name = entry.NormalKey();
  std::ranges::replace(name, '_', '-');
  if (name == "labels" || name == "mounts" || name == "secrets" || name == "packages" || name == "ports" ||
      name == "metrics-patterns")
    name.pop_back();
  const Option* option = FindOption(name);
  if (option == nullptr) return UnknownKey(entry, in_role);
  if (option->in_role_only && !in_role) {
    return Invalid(PlaceOf(entry) + " belongs to a role", "move it into `roles:`");
  }
  if (name == "mount" && entry.kind == Kind::kMap) {
    return Invalid(PlaceOf(entry) + " must be a list",
                   "write [SOURCE:TARGET], with no space after the colon");
  }
  if (option->is_map) return ReadPairs(*option, entry, settings);
  if ((name == "nodelist" || name == "exclude" || name == "notify") && entry.kind == Kind::kList) {
    std::vector<std::string> nodes;
    for (const YamlNode& node : entry.children) {
      MUSTER_ASSIGN(nodes.emplace_back(), TextAt(node, PlaceOf(entry)));
    }
    if (!nodes.empty()) settings.push_back({option, Join(nodes, ","), PlaceOf(entry)});
    return {};
  }
  MUSTER_ASSIGN(const std::string value, TextAt(entry, PlaceOf(entry)));
  settings.push_back({option, value, PlaceOf(entry)});
  return {};
}

// The parser refuses keys that are written alike; these only mean the same.
Status CheckDistinctKeys(const YamlNode& map) {
  std::set<std::string> keys;
  for (const YamlNode& entry : map.children) {
    if (!keys.insert(entry.NormalKey()).second) {
      return Invalid(PlaceOf(entry) + " is given twice", "keep one");
    }
  }
  return {};
}

Result<RoleDraft> ReadRole(const YamlNode& node) {
  if (node.kind != Kind::kMap) {
    return Invalid(node.place + ": expected a role", "write, for example: - {name: worker, replicas: 2}");
  }
  MUSTER_TRY(CheckDistinctKeys(node));
  RoleDraft role{.place = node.place};
  for (const YamlNode& entry : node.children) {
    if (entry.NormalKey() == "name") {
      MUSTER_ASSIGN(role.name, TextAt(entry, PlaceOf(entry)));
      if (const Status valid = CheckIdentifier(role.name); !valid.ok()) {
        return valid.error().At(PlaceOf(entry));
      }
    } else if (entry.NormalKey() == "command") {
      MUSTER_ASSIGN(role.command, ReadCommand(entry));
    } else {
      MUSTER_TRY(ReadOption(entry, true, role.settings));
    }
  }
  return role;
}

Status ReadRoles(const YamlNode& entry, std::vector<RoleDraft>& roles) {
  if (entry.kind != Kind::kList || entry.children.empty()) {
    return Invalid(PlaceOf(entry) + " must be a list", "start each role with `- name: NAME`");
  }
  for (const YamlNode& node : entry.children) {
    MUSTER_ASSIGN(RoleDraft role, ReadRole(node));
    if (role.name.empty() && entry.children.size() > 1) {
      return Invalid(node.place + ": this role has no name", "add `name:`");
    }
    if (std::ranges::count(roles, role.name, &RoleDraft::name) != 0) {
      return Invalid(node.place + ": there is already a role " + Quoted(role.name),
                     "give each role a name of its own");
    }
    roles.push_back(std::move(role));
  }
  return {};
}

}  // namespace

Result<Draft> ReadSpecKeys(const YamlNode& root) {
  MUSTER_TRY(CheckDistinctKeys(root));
  Draft draft;
  for (const YamlNode& entry : root.children) {
    if (entry.NormalKey() == "roles") {
      MUSTER_TRY(ReadRoles(entry, draft.roles));
    } else if (entry.NormalKey() == "tune") {
      MUSTER_ASSIGN(draft.tune, TuneKeysOf(entry));
    } else if (entry.NormalKey() == "command") {
      MUSTER_ASSIGN(draft.command, ReadCommand(entry));
    } else {
      MUSTER_TRY(ReadOption(entry, false, draft.settings));
    }
  }
  return draft;
}

Result<Draft> ReadYamlSpec(const std::string& text, const std::string& file_name,
                           const Submitter& submitter) {
  MUSTER_ASSIGN(const std::vector<YamlNode> documents, ParseYamlDocuments(text, file_name));
  if (std::ranges::any_of(documents, IsManifest)) return ReadManifest(documents, submitter);
  if (documents.size() > 1)
    return Invalid(file_name + ": the file has several documents", "put each in a file of its own");
  if (documents[0].kind != Kind::kMap) {
    return Invalid(file_name + " is not a spec",
                   "write lines of the form 'key: value', or pass --format script");
  }
  if (IsWholeSpec(documents[0])) return ReadWholeSpec(documents[0]);
  MUSTER_ASSIGN(Draft draft, ReadSpecKeys(documents[0]));
  const auto may_have_command = [](const Setting& setting) {
    return setting.option->flag.name == "image" ||
           (setting.option->flag.name == "runtime" && !CheckRuntime(setting.value).ok());
  };
  if (draft.roles.empty() && draft.command.empty() &&
      std::ranges::none_of(draft.settings, may_have_command)) {
    return Invalid(file_name + " has no command", "add, for example, `command: [python, train.py]`");
  }
  return draft;
}

bool LooksLikeYaml(std::string_view text) {
  for (const std::string_view raw : Split(text, '\n')) {
    const std::string_view line = Trim(raw);
    if (line.empty() || line.starts_with('#')) continue;
    // The parser has words for a Markdown fence, a comment of JavaScript's and a no-break space.
    const auto starts = [&](std::string_view prefix) { return line.starts_with(prefix); };
    if (std::ranges::any_of(std::array{"---", "%YAML", "{", "```", "// "}, starts) ||
        line.find(":\xC2\xA0") != std::string_view::npos)
      return true;
    const std::string_view key = line.substr(0, line.find(": "));
    return (key.size() < line.size() || line.ends_with(':')) && Trim(key).find(' ') == std::string_view::npos;
  }
  return false;
}

}  // namespace muster::jobspec
