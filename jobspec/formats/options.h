// The one table of a job's options. It drives flags, #MUSTER lines, YAML keys and help.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "common/config/flags.h"
#include "common/os/process.h"
#include "proto/job.pb.h"

namespace muster::jobspec {

// Where and by whom a job is submitted.
struct Submitter {
  std::string dir;
  Environment environment;
  // The submitting host may be outside the cluster, so by default the job does not inherit `environment`.
  bool is_outside = false;
  // Returns the site's settings, such as its presets, or null without a cluster. A function because few jobs
  // need them and fetching them takes a request.
  std::function<const pb::Site*()> site = [] { return nullptr; };
  // The job is being parsed on a host other than the submitter's, so the files that it names must not be
  // opened.
  bool is_remote = false;
  // The job will only be shown, so Draft::obstacles give warnings instead of an error.
  bool is_dry_run = false;
  // True if the input must be an experiment (with `tune:`), false if it must be a plain job.
  bool wants_experiment = false;
};

// What an option writes to.
struct Target {
  const Submitter& submitter;
  pb::JobSpec& job;
  pb::RoleSpec& role;
  // `procs: gpu` was given. Assemble resolves it after all options, since `gpus` may come later.
  bool procs_follow_gpus = false;
  // The value of --reducers, if given.
  std::optional<uint32_t> reducers = {};
};

struct Option {
  enum class Scope {
    kJob,
    kRole,
    kRoleCount,  // Sets a role's number of replicas, so as a flag it is refused for a job of several roles.
  };

  Flag flag;
  Scope scope;
  // Parses `value` and writes it to `target`. The caller adds the option's place to an error.
  Status (*apply)(const std::string& value, Target& target);
  // The option may be repeated, and its values (plain or KEY=VALUE) add up.
  bool is_map = false;
  // The option is not a flag: it exists only as a key of a role in a spec.
  bool in_role_only = false;
};

std::span<const Option> Options();
// Finds an option by name or alias, spelt as in "max-restarts". Null if there is none.
const Option* FindOption(std::string_view name);
std::vector<Flag> OptionFlags();
// Applies one option to `spec`. The option must exist, have Scope::kJob, and not depend on the submitter.
Status SetJobOption(pb::JobSpec& spec, std::string_view name, const std::string& value);

}  // namespace muster::jobspec
