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
  // The host is not one of the cluster's, so its environment would mean nothing there.
  bool is_outside = false;
  // Null without a cluster. Few jobs need it, so it is fetched on demand.
  std::function<const pb::Site*()> site = [] { return nullptr; };
  // The job is read on another host, so no file may be opened.
  bool is_remote = false;
  // It is only to be shown, so what Muster cannot run is a warning.
  bool is_dry_run = false;
  // Else it must be a job.
  bool wants_experiment = false;
};

// What an option writes to.
struct Target {
  const Submitter& submitter;
  pb::JobSpec& job;
  pb::RoleSpec& role;
  // The GPUs may be named later.
  bool procs_follow_gpus = false;
  std::optional<uint32_t> reducers = {};
};

struct Option {
  enum class Scope {
    kJob,
    kRole,
    kRoleCount,  // Of one role, so it is ambiguous beside several.
  };

  Flag flag;
  Scope scope;
  // Errors need not name the place.
  Status (*apply)(const std::string& value, Target& target);
  // It takes a value, or KEY=VALUE, any number of times.
  bool is_map = false;
  // It exists only as a key of a role in a spec.
  bool in_role_only = false;
};

std::span<const Option> Options();
// By its name or alias, with dashes. Null if there is none.
const Option* FindOption(std::string_view name);
std::vector<Flag> OptionFlags();
// One of the job's own that needs no submitter.
Status SetJobOption(pb::JobSpec& spec, std::string_view name, const std::string& value);

}  // namespace muster::jobspec
