// A Draft is a job as read from a script, spec or manifest, before its options are applied. Each option
// remembers where it was written, for error messages. Assemble turns a Draft into a pb::JobSpec.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/config/yaml.h"
#include "jobspec/formats/options.h"

namespace muster::jobspec {

// One option, with its value as text.
struct Setting {
  const Option* option;
  std::string value;
  // Where the option was written: "--gpus" or "job.yaml:12: gpus".
  std::string place;
};

using Settings = std::vector<Setting>;

struct RoleDraft {
  std::string name;
  std::string place;
  Settings settings;
  std::vector<std::string> command;
  // Fields that the reader sets directly, not through options. `settings` override them.
  pb::RoleSpec base = {};
};

// A component of a heterogeneous Slurm job, other than the first.
struct ComponentDraft {
  pb::SlurmSpec slurm;
  std::string gpu_type;
  // Of Muster's options, it has only its own `constraint` and `exclusive`.
  Settings settings;
};

struct Draft {
  // The top-level options and command. A role's own override them.
  Settings settings;
  std::vector<std::string> command;
  std::vector<RoleDraft> roles;
  std::vector<std::string> warnings;
  // For a Slurm job: the Slurm options that Muster has no option for, and the GPU type that they name.
  std::optional<pb::SlurmSpec> slurm = {};
  std::string gpu_type = {};
  std::vector<ComponentDraft> components = {};
  // The job is an allocation: it holds resources, and has no command.
  bool alloc = false;
  // Fields that the reader sets directly, not through options. `settings` override them.
  pb::JobSpec base = {};
  // Features of a manifest that Muster lacks, and without which the job would behave differently. They make a
  // submission fail, and a dry run warn.
  std::vector<Error> obstacles = {};
  // The keys below `tune:`. A later key overrides an earlier one, and all override `base`.
  std::vector<YamlNode> tune = {};
};

// Picks the job options out of `flags`. Each setting's place is `prefix` followed by the flag.
Settings ToSettings(const ParsedFlags& flags, const std::string& prefix);
// Builds the spec. `flags`, from the command line, override the draft's settings. Does not call ApplyDefaults
// or Validate.
Result<pb::JobSpec> Assemble(const Draft& draft, const Settings& flags, const Submitter& submitter);

}  // namespace muster::jobspec
