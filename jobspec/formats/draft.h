// A job as some source wrote it, with the place of each value, and how it becomes a spec.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/config/yaml.h"
#include "jobspec/formats/options.h"

namespace muster::jobspec {

struct Setting {
  const Option* option;
  std::string value;
  // "--gpus" or "job.yaml:12: gpus".
  std::string place;
};

using Settings = std::vector<Setting>;

struct RoleDraft {
  std::string name;
  std::string place;
  Settings settings;
  std::vector<std::string> command;
  // What no setting can say. The settings win over it.
  pb::RoleSpec base = {};
};

struct Draft {
  // For all roles, which may override them.
  Settings settings;
  std::vector<std::string> command;
  std::vector<RoleDraft> roles;
  std::vector<std::string> warnings;
  // For a Slurm job, what the settings cannot say.
  std::optional<pb::SlurmSpec> slurm = {};
  std::string gpu_type = {};
  bool alloc = false;
  pb::JobSpec base = {};
  // What would make the job do other work here than where it was written for.
  std::vector<Error> obstacles = {};
  // The keys below `tune:`. Later ones win, also over `base`.
  std::vector<YamlNode> tune = {};
};

// The job options among `flags`. Their places start with `prefix`.
Settings ToSettings(const ParsedFlags& flags, const std::string& prefix);
// `flags` win over the draft. Defaults are not applied.
Result<pb::JobSpec> Assemble(const Draft& draft, const Settings& flags, const Submitter& submitter);

}  // namespace muster::jobspec
