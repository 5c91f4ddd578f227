#include "jobspec/search/template.h"

#include <algorithm>
#include <functional>
#include <map>
#include <set>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/os/files.h"
#include "jobspec/model/limits.h"
#include "jobspec/search/parameters.h"

namespace muster::jobspec {
namespace {

// What stands between a placeholder's braces.
struct Placeholder {
  std::string name;
  std::string inner;
  bool is_escaped;
};

enum class Reader { kProgram, kShell, kPattern };
using Visit = std::function<void(std::string& text, const std::string& place, Reader reader)>;

std::string Rewrite(const std::string& text,
                    const std::function<std::string(const Placeholder&)>& replacement) {
  constexpr size_t kLongestInner = 2 * kMaxIdentifierBytes;
  std::string result;
  size_t done = 0;
  // Past the limit it is refused anyway.
  for (size_t at = text.find("{{"); at != std::string::npos && result.size() <= kMaxScriptBytes;
       at = text.find("{{", std::max(at + 1, done))) {
    const std::string_view rest = std::string_view(text).substr(at + 2, kLongestInner);
    const size_t end = rest.find("}}");
    if (end == std::string_view::npos) continue;
    const std::string_view inner = rest.substr(0, end);
    const size_t marks = std::min(inner.find_first_not_of('!'), inner.size());
    const std::string_view name = Trim(inner.substr(marks));
    if (!CheckParameterName(name).ok()) continue;
    result.append(text, done, at - done)
        .append(replacement({std::string(name), std::string(inner), marks > 0}));
    done = at + end + 4;
  }
  return result.append(text, done);
}

bool IsShell(const std::string& word) {
  const std::string name = BaseName(word.substr(word.rfind(' ') + 1));
  return name == "sh" || name == "bash" || name == "zsh" || name == "dash" || name == "ksh";
}

void VisitRole(pb::RoleSpec& role, const Visit& visit) {
  bool in_shell = false;
  bool is_code = false;
  for (std::string& argument : *role.mutable_command()) {
    const bool takes_code = in_shell && argument.starts_with('-') && !argument.starts_with("--") &&
                            argument.find('c') != std::string::npos;
    in_shell = IsShell(argument) || (in_shell && !is_code);
    visit(argument, "the command", is_code ? Reader::kShell : Reader::kProgram);
    is_code = takes_code;
  }
  for (auto& [name, value] : *role.mutable_env())
    visit(value, "the variable " + Printable(name), Reader::kProgram);
  for (pb::Setting& late : *role.mutable_late_env())
    visit(*late.mutable_value(), "the variable " + Printable(late.name()), Reader::kProgram);
  visit(*role.mutable_setup(), "setup", Reader::kShell);
  visit(*role.mutable_output(), "output", Reader::kPattern);
}

void VisitTexts(pb::JobSpec& spec, pb::Payload& payload, const Visit& visit) {
  // In other languages double braces have meanings of their own.
  const auto& command = spec.roles(0).command();
  if (!spec.script().empty() &&
      std::any_of(command.begin(), std::ranges::find(command, spec.script()), IsShell))
    visit(*payload.mutable_script(), Printable(BaseName(spec.script())), Reader::kShell);
  for (pb::RoleSpec& role : *spec.mutable_roles()) VisitRole(role, visit);
  visit(*spec.mutable_metrics_file(), "metrics_file", Reader::kPattern);
  if (!spec.has_slurm()) return;
  visit(*spec.mutable_slurm()->mutable_output(), "output", Reader::kPattern);
  visit(*spec.mutable_slurm()->mutable_error(), "error", Reader::kPattern);
}

bool IsInertInShell(const std::string& value) {
  const auto is_inert = [](unsigned char c) {
    return c < 0x80 && (std::isalnum(c) != 0 ||
                        std::string_view("_.,:+/@%-").find(static_cast<char>(c)) != std::string_view::npos);
  };
  return !value.empty() && std::ranges::all_of(value, is_inert);
}

Status CheckUse(const pb::Search& search, const std::string& name, const std::string& place, Reader reader) {
  const auto parameter = std::ranges::find(search.parameters(), name, &pb::Parameter::name);
  if (parameter == search.parameters().end()) {
    if (name == "trial" || name == "experiment") return {};
    std::vector<std::string> names(search.parameters_size());
    std::ranges::transform(search.parameters(), names.begin(), &pb::Parameter::name);
    return Invalid(Format("{} has {{{{{}}}}}, which is no parameter", place, name),
                   DidYouMean(name, names,
                              Format("the parameters are {}; for that very text, write {{{{!{}}}}}",
                                     Join(names, ", "), name)));
  }
  if (reader != Reader::kShell || search.katib_rules()) return {};
  const auto active = std::ranges::find_if_not(parameter->values(), IsInertInShell);
  if (active == parameter->values().end()) return {};
  return Invalid(
      Format("{} would pass {} of {{{{{}}}}} through a shell", place, Quoted(*active), name),
      Format(R"(put it in a variable, as in env: {{VALUE: "{{{{{}}}}}"}}, and write "$VALUE" there)", name));
}

}  // namespace

Status CheckPlaceholders(const pb::JobSpec& spec, const pb::Payload& payload) {
  pb::JobSpec own_spec = spec;
  pb::Payload own_payload = payload;
  std::set<std::string> used;
  Status status;
  VisitTexts(own_spec, own_payload, [&](const std::string& text, const std::string& place, Reader reader) {
    Rewrite(text, [&](const Placeholder& found) {
      if (found.is_escaped || !status.ok()) return "";
      used.insert(found.name);
      status = CheckUse(spec.tune(), found.name, place, reader);
      return "";
    });
  });
  MUSTER_TRY(status);
  for (const pb::Parameter& parameter : spec.tune().parameters()) {
    if (used.contains(parameter.name())) continue;
    return Invalid(
        Format("the parameter {} is not used", parameter.name()),
        Format("put {{{{{}}}}} in an argument, a variable or a shell script, or drop it", parameter.name()));
  }
  return {};
}

void FillTemplate(uint64_t experiment, uint32_t trial, std::span<const std::string> values, pb::JobSpec& spec,
                  pb::Payload& payload) {
  std::map<std::string, std::string> known = {{"experiment", std::to_string(experiment)},
                                              {"trial", std::to_string(trial)}};
  const pb::Search& search = spec.tune();
  for (int i = 0; i < search.parameters_size(); ++i) known[search.parameters(i).name()] = values[i];
  VisitTexts(spec, payload, [&](std::string& text, const std::string&, Reader reader) {
    text = Rewrite(text, [&](const Placeholder& found) {
      if (found.is_escaped) return "{{" + found.inner.substr(1) + "}}";
      return reader == Reader::kPattern ? ReplaceAll(known[found.name], "%", "%%") : known[found.name];
    });
  });
  pb::TrialTag& tag = *spec.mutable_trial();
  tag.set_experiment(experiment);
  tag.set_number(trial);
  *tag.mutable_metrics() = search.metrics();
  tag.add_metrics(search.objective());
  spec.mutable_labels()->insert({"experiment", std::to_string(experiment)});
  spec.mutable_labels()->insert({"trial", std::to_string(trial)});
  spec.set_name(Format("{}-{}", spec.name(), trial));
  if (!spec.slurm().name().empty()) spec.mutable_slurm()->set_name(spec.name());
  if (spec.has_manifest()) spec.mutable_manifest()->clear_document();
  spec.clear_tune();
}

std::string EscapePlaceholders(const std::string& text) {
  return Rewrite(text, [](const Placeholder& found) { return "{{!" + found.inner + "}}"; });
}

}  // namespace muster::jobspec
