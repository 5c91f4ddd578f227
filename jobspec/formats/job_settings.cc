#include "jobspec/formats/job_settings.h"

#include <algorithm>
#include <array>
#include <set>

#include "common/base/text.h"
#include "common/base/units.h"
#include "common/os/process.h"
#include "common/proto/json.h"

namespace muster::jobspec {
namespace {

std::string AsShellLine(const auto& words) {
  std::vector<std::string> quoted(words.size());
  std::ranges::transform(words, quoted.begin(), ShellQuote);
  return Join(quoted, " ");
}

void AddFields(const google::protobuf::Message& message, const std::string& prefix, NamedValues& settings) {
  static const std::set<std::string> apart = {"roles",      "snapshot", "code",      "sync",
                                              "image_tree", "env",      "command",   "labels",
                                              "trial",      "document", "variables", "data"};
  std::vector<const google::protobuf::FieldDescriptor*> fields;
  message.GetReflection()->ListFields(message, &fields);
  for (const auto* field : fields) {
    if (apart.contains(field->name())) continue;
    const bool is_single = !field->is_repeated();
    if (is_single && field->message_type() != nullptr &&
        field->message_type()->file()->package() == "muster.pb") {
      AddFields(message.GetReflection()->GetMessage(message, field), prefix + field->name() + ".", settings);
    } else {
      settings[prefix + field->name()] =
          is_single && field->type() == google::protobuf::FieldDescriptor::TYPE_STRING
              ? message.GetReflection()->GetString(message, field)
              : FieldToJson(message, field->name(), JsonStyle::kOneLine);
    }
  }
}

std::string PrefixOf(const pb::JobSpec& spec, const pb::RoleSpec& role) {
  return spec.roles_size() > 1 ? role.name() + "." : "";
}

// "--lr 0.1", "--lr=0.1" and Hydra's "lr=0.1" each give one setting. The other words stay the command.
void AddOptions(const pb::RoleSpec& role, const std::string& prefix, NamedValues& settings) {
  std::vector<std::string> words(role.command().begin(), role.command().end());
  if (words.size() == 3 && words[0] == "/bin/sh" && words[1] == "-c") {
    if (auto inner = SplitWords(words[2]); inner.ok()) words = std::move(*inner);
  }
  const auto is_option = [](const std::string& word) {
    return word.starts_with('-') && !ParseNumber(word).ok();
  };
  std::vector<std::string> rest;
  for (size_t at = 0; at < words.size(); ++at) {
    const size_t equals = words[at].find('=');
    const std::string name = words[at].substr(0, equals);
    if ((!name.starts_with("--") && equals == std::string::npos) ||
        name.find_first_of(" \n") != std::string::npos) {
      rest.push_back(words[at]);
      continue;
    }
    const bool takes_next = equals == std::string::npos && at + 1 < words.size() && !is_option(words[at + 1]);
    std::string& value = settings[prefix + name + (name.starts_with('-') ? "" : "=")];
    value += (value.empty() ? "" : " ") + (equals != std::string::npos ? words[at].substr(equals + 1)
                                           : takes_next                ? words[++at]
                                                                       : "yes");
  }
  settings[prefix + "command"] = AsShellLine(rest);
}

}  // namespace

NamedValues SpecSettings(const pb::Job& job) {
  NamedValues settings;
  AddFields(job.spec(), "", settings);
  for (const auto& [name, value] : job.spec().labels()) settings["label " + name] = value;
  for (const pb::DataSource& data : job.spec().data())
    settings["data " + data.name()] =
        data.source() + (data.trees().empty() ? "" : " (" + data.id().substr(0, 8) + ")");
  for (pb::RoleSpec role : job.spec().roles()) {
    const std::string prefix = PrefixOf(job.spec(), role);
    role.clear_name();
    // A rerun names the same image by its digest.
    if (job.provenance().has_image_digest() && !role.image().starts_with('/'))
      role.set_image(role.image().substr(0, role.image().find_first_of(":@", role.image().rfind('/') + 1)));
    AddFields(role, prefix, settings);
    if (!role.command().empty()) settings[prefix + "command"] = AsShellLine(role.command());
  }
  const pb::GitState& git = job.provenance().git();
  if (!git.commit().empty())
    settings["commit"] = git.commit().substr(0, 12) + (git.dirty() ? " with changes" : "");
  if (job.provenance().has_image_digest()) settings["image_digest"] = job.provenance().image_digest();
  return settings;
}

NamedValues VariablesOf(const pb::JobSpec& spec, NamedValues inherited) {
  for (const pb::RoleSpec& role : spec.roles()) {
    for (const auto& [name, value] : role.env()) inherited[PrefixOf(spec, role) + name] = value;
  }
  return inherited;
}

NamedValues RunSettings(const pb::Job& job) {
  NamedValues settings = SpecSettings(job);
  settings.erase("name");
  for (const pb::RoleSpec& role : job.spec().roles()) AddOptions(role, PrefixOf(job.spec(), role), settings);
  for (const auto& [name, value] : VariablesOf(job.spec(), {})) settings["$" + name] = Masked(name, value);
  return settings;
}

std::string Masked(const std::string& name, const std::string& value) {
  const auto ends_in = [upper = Upper(name)](const char* word) { return upper.ends_with(word); };
  if (std::ranges::none_of(std::array{"TOKEN", "SECRET", "KEY", "PASSWORD", "PASSWD", "CREDENTIALS"},
                           ends_in))
    return value;
  // Different values must look different. Without the salt, the tag would confirm a guess.
  static const std::string salt = RandomBytes(16);
  return Format("(hidden {:06x})", std::hash<std::string>()(salt + value) >> 40);
}

}  // namespace muster::jobspec
