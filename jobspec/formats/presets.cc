#include "jobspec/formats/presets.h"

#include <algorithm>
#include <set>

#include "common/base/text.h"
#include "jobspec/formats/yaml_spec.h"
#include "jobspec/model/runtimes.h"
#include "jobspec/model/validation.h"

namespace muster::jobspec {
namespace {

// Two settings of one subject would contradict each other.
std::string SubjectOf(const Setting& setting) {
  const std::string& name = setting.option->flag.name;
  if (name == "replicas") return "nodes";
  if (name == "no-sync") return "sync";
  return setting.option->is_map ? name + " " + setting.value.substr(0, setting.value.find('=')) : name;
}

// Takes it out of `named`, and puts its options at the front of `into`.
Status Expand(Settings& named, Settings& into, Draft& draft, const Submitter& submitter) {
  const auto runtime = std::find_if(named.rbegin(), named.rend(), [](const Setting& setting) {
    return setting.option->flag.name == "runtime";
  });
  if (runtime == named.rend() || CheckRuntime(Lower(Trim(runtime->value))).ok()) return {};
  // A copy, as it is about to be erased.
  const Setting naming{runtime->option, runtime->value, runtime->place};
  const auto preset = FindPreset(naming.value, submitter);
  if (!preset) {
    std::vector<std::string> names;
    for (const Runtime& known : Runtimes()) names.emplace_back(known.name);
    for (const pb::Preset& known : AllPresets(submitter.site())) names.push_back(known.name());
    return Invalid(naming.place + ": there is no runtime " + Quoted(naming.value),
                   DidYouMean(naming.value, names, "they are " + Join(names, ", ")));
  }
  std::erase_if(named, [&](const Setting& setting) { return setting.option == naming.option; });
  std::set<std::string> said;
  for (const Settings* settings : {&into, &draft.settings}) {
    for (const Setting& setting : *settings) said.insert(SubjectOf(setting));
  }
  Settings defaults;
  for (const pb::Setting& option : preset->options()) {
    const Setting setting{FindOption(option.name()), option.value(), "the preset " + preset->name()};
    if (setting.option == nullptr)
      return Invalid(setting.place + " has the option " + Quoted(option.name()),
                     "upgrade muster to the scheduler's version");
    if (setting.option != naming.option && !said.contains(SubjectOf(setting))) defaults.push_back(setting);
  }
  into.insert(into.begin(), defaults.begin(), defaults.end());
  if (const std::string base = OptionOf(*preset, "runtime"); !base.empty())
    named.push_back({naming.option, base, naming.place});
  draft.base.set_preset(preset->name());
  return {};
}

}  // namespace

Result<pb::Preset> ReadPreset(const YamlNode& entry) {
  pb::Preset preset;
  preset.set_name(Lower(entry.key));
  if (const Status valid = CheckIdentifier(preset.name()); !valid.ok()) return valid.error().At(entry.place);
  if (CheckRuntime(preset.name()).ok() || entry.kind != YamlNode::Kind::kMap) {
    return Invalid(entry.place + ": " + Quoted(entry.key) +
                       (entry.kind == YamlNode::Kind::kMap ? " is a runtime's name" : " has no options"),
                   "write, for example: torch-cuda: {runtime: torch, image: IMAGE, gpus: 1}");
  }
  YamlNode options = entry;
  std::erase_if(options.children, [&](const YamlNode& option) {
    if (option.NormalKey() == "description") preset.set_description(Printable(Trim(option.scalar)));
    return option.NormalKey() == "description";
  });
  MUSTER_ASSIGN(const Draft draft, ReadSpecKeys(options));
  if (!draft.command.empty() || !draft.roles.empty())
    return Invalid(entry.place + ": a preset has only options", "drop `command` and `roles`");
  MUSTER_TRY(Assemble(draft, {}, {.dir = "/"}));
  for (const Setting& setting : draft.settings) {
    pb::Setting& option = *preset.add_options();
    option.set_name(setting.option->flag.name);
    option.set_value(setting.value);
  }
  return preset;
}

std::vector<pb::Preset> AllPresets(const pb::Site* site) {
  std::vector<pb::Preset> presets;
  if (site != nullptr) presets.assign(site->presets().begin(), site->presets().end());
  for (const auto& [name, runtime] : {std::pair("torch-distributed", "torch"),
                                      {"jax-distributed", "jax"},
                                      {"xgboost-distributed", "xgboost"},
                                      {"deepspeed-distributed", "mpi"}}) {
    if (std::ranges::count(presets, name, &pb::Preset::name) != 0) continue;
    pb::Preset& preset = presets.emplace_back();
    preset.set_name(name);
    preset.set_description("Kubeflow Trainer's runtime of this name, without its image");
    preset.add_options()->set_name("runtime");
    preset.mutable_options(0)->set_value(runtime);
  }
  return presets;
}

std::optional<pb::Preset> FindPreset(const std::string& name, const Submitter& submitter) {
  const std::vector<pb::Preset> presets = AllPresets(submitter.site());
  const auto found = std::ranges::find(presets, Lower(Trim(name)), &pb::Preset::name);
  return found == presets.end() ? std::nullopt : std::optional(*found);
}

std::string OptionOf(const pb::Preset& preset, std::string_view name) {
  const auto found = std::ranges::find(preset.options(), name, &pb::Setting::name);
  return found == preset.options().end() ? "" : found->value();
}

Status ExpandPresets(Draft& draft, Settings& flags, const Submitter& submitter) {
  for (RoleDraft& role : draft.roles) MUSTER_TRY(Expand(role.settings, role.settings, draft, submitter));
  // The one that a flag names takes the place of the file's.
  const auto is_runtime = [](const Setting& setting) { return setting.option->flag.name == "runtime"; };
  if (std::ranges::none_of(flags, is_runtime))
    return Expand(draft.settings, draft.settings, draft, submitter);
  std::erase_if(draft.settings, is_runtime);
  return Expand(flags, draft.settings, draft, submitter);
}

}  // namespace muster::jobspec
