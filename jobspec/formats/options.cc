#include "jobspec/formats/options.h"

#include <algorithm>

#include "common/base/text.h"
#include "common/base/timestamps.h"
#include "jobspec/formats/begin.h"
#include "jobspec/model/array.h"
#include "jobspec/model/data.h"
#include "jobspec/model/dependency.h"
#include "jobspec/model/gpus.h"
#include "jobspec/model/hostlist.h"
#include "jobspec/model/limits.h"
#include "jobspec/model/notify.h"
#include "jobspec/model/output_pattern.h"
#include "jobspec/model/runtimes.h"
#include "jobspec/model/validation.h"

namespace muster::jobspec {
namespace {

using Scope = Option::Scope;
using Job = pb::JobSpec;
using Role = pb::RoleSpec;
using Value = const std::string&;

Result<uint32_t> ParseCount(std::string_view text, uint32_t min, uint32_t max) {
  MUSTER_ASSIGN(const int64_t count, ParseInteger(text, min, max));
  return static_cast<uint32_t>(count);
}

Result<uint32_t> ParseSeconds(Value text, Millis bare) {
  MUSTER_ASSIGN(const Millis duration, ParseDuration(text, bare));
  return static_cast<uint32_t>(std::chrono::ceil<std::chrono::seconds>(duration).count());
}

template <typename Message, typename Field, typename Parsed>
Status Set(Message& message, void (Message::*setter)(Field), const Result<Parsed>& parsed) {
  if (!parsed.ok()) return parsed.error();
  (message.*setter)(static_cast<Field>(*parsed));
  return {};
}

Status SetText(std::string* field, Value text, const Status& check) {
  if (check.ok()) *field = text;
  return check;
}

Status SetReplicas(Value text, Target& target, bool spread) {
  const size_t colon = text.find(':');
  MUSTER_ASSIGN(const uint32_t min, ParseCount(text.substr(0, colon), 1, kMaxReplicas));
  MUSTER_ASSIGN(const uint32_t max, ParseCount(text.substr(colon + 1), 1, kMaxReplicas));
  if (max < min) return Invalid(Quoted(text) + " is not a range", "write MIN:MAX");
  target.role.set_spread(spread);
  target.role.set_replicas(min);
  target.role.set_min_replicas(min < max ? min : 0);
  target.role.set_max_replicas(min < max ? max : 0);
  return {};
}

Status SetGpus(Value text, Target& target) {
  const size_t colon = text.rfind(':');
  const auto count = ParseMilligpus(text.substr(colon + 1), kMaxGpus);
  if (!count.ok()) return Invalid(count.error().message, "write N or TYPE:N, such as 8, a100:8 or 0.25");
  const bool is_part = *count % kWholeGpu != 0;
  if (is_part && *count > kWholeGpu)
    return Invalid(Quoted(text) + " is neither a whole number of GPUs nor a part of one", "round it up");
  target.role.set_gpus(is_part ? 1 : *count / kWholeGpu);
  target.role.set_gpu_share(is_part ? InGpus(*count) : 0);
  target.role.set_gpu_type(
      colon == std::string::npos || *count == 0 ? "" : std::string(Trim(text.substr(0, colon))));
  return CheckText(text, kMaxNameBytes);
}

Status SetProcs(Value text, Target& target) {
  target.procs_follow_gpus = Lower(Trim(text)) == "gpu";
  if (target.procs_follow_gpus) return {};
  const Status set = Set(target.role, &Role::set_procs, ParseCount(text, 1, kMaxProcsPerReplica));
  return set.ok() ? set
                  : Invalid(set.error().message, "give a number of processes, or 'gpu' for one per GPU");
}

Status SetRuntime(Value text, Target& target) {
  const std::string name = Lower(Trim(text));
  return SetText(target.role.mutable_runtime(), name, CheckRuntime(name));
}

Status SetTime(Value text, Target& target) {
  const std::string word = Lower(Trim(text));
  const bool none = word == "unlimited" || word == "infinite" || word == "none";
  return Set(target.job, &Job::set_time_limit_s, ParseSeconds(none ? "0" : text, std::chrono::minutes(1)));
}

Status SetLabel(Value text, Target& target) {
  const size_t equals = text.find('=');
  if (equals == std::string::npos) return Invalid(Quoted(text) + " has no value", "write KEY=VALUE");
  const std::string key = text.substr(0, equals);
  MUSTER_TRY(CheckIdentifier(key));
  const std::string value = text.substr(equals + 1);
  return SetText(&(*target.job.mutable_labels())[key], value, CheckText(value, kMaxNameBytes));
}

Status SetVariable(Value text, Target& target) {
  const size_t equals = text.find('=');
  const std::string name = text.substr(0, equals);
  const auto own = target.submitter.environment.find(name);
  if (equals == std::string::npos && own == target.submitter.environment.end()) {
    return Invalid(Quoted(name) + " is not set in your environment", "export it, or write NAME=VALUE");
  }
  const std::string value = equals == std::string::npos ? own->second : text.substr(equals + 1);
  return SetText(&(*target.role.mutable_env())[name], value, CheckVariable(name, value));
}

Status SetExport(Value text, Target& target) {
  target.job.set_export_(Lower(Trim(text)));
  if (target.job.export_() == "all" || target.job.export_() == "none") return {};
  return Invalid(Quoted(text) + " is neither all nor none", "pass single variables with --env NAME[=VALUE]");
}

// No shell has seen a path that stands in a file.
std::string WithHome(Value path, const Submitter& submitter) {
  const auto home = submitter.environment.find("HOME");
  const bool from_home = home != submitter.environment.end() && (path == "~" || path.starts_with("~/"));
  return from_home ? home->second + path.substr(1) : path;
}

std::string PathOf(Value text, const Target& target) {
  return Resolve(target.submitter.dir, WithHome(text, target.submitter));
}

Status SetImage(Value text, Target& target) {
  std::string image(Trim(text));
  if (image.starts_with("docker://")) image.erase(0, std::string_view("docker://").size());
  const bool is_file = image.starts_with('/') || image.starts_with('.') || image.starts_with('~') ||
                       image.ends_with(".tar") || image.ends_with(".tar.gz") || image.ends_with(".tgz") ||
                       image.ends_with(".sqsh");
  if (is_file) image = Normalize(PathOf(image, target));
  return SetText(target.role.mutable_image(), image, CheckImage(image));
}

// A source replaces one of its name from a file, a preset or the job that is run again.
Status AddData(Value text, Target& target) {
  MUSTER_ASSIGN(pb::DataSource data, ParseData(text));
  if (IsPathSource(data.source())) data.set_source(Normalize(PathOf(data.source(), target)));
  const bool is_named = !data.name().empty();
  if (!is_named) data.set_name(NameForData(data.source()));
  auto& all = *target.job.mutable_data();
  const auto same = std::ranges::find_if(all, [&](const pb::DataSource& each) {
    return Upper(each.name()) == Upper(data.name()) && (is_named || each.source() == data.source());
  });
  *(same == all.end() ? all.Add() : &*same) = std::move(data);
  return {};
}

Status AddMount(Value text, Target& target) {
  auto parts = Split(Trim(text), ':');
  const std::string mode = Lower(parts.back());
  if (parts.size() > 1 && (mode == "ro" || mode == "rw")) parts.pop_back();
  if (parts.size() > 2 || parts[0].empty()) {
    return Invalid(Quoted(text) + " is not a mount", "write SOURCE:TARGET[:ro]");
  }
  pb::Mount mount;
  mount.set_source(Normalize(PathOf(std::string(parts[0]), target)));
  mount.set_target(parts.size() == 2 ? std::string(parts[1]) : mount.source());
  mount.set_read_only(mode == "ro");
  MUSTER_TRY(CheckMount(mount));
  mount.set_target(Normalize(mount.target()));
  auto& mounts = *target.role.mutable_mounts();
  const auto same = std::ranges::find(mounts, mount.target(), &pb::Mount::target);
  (same == mounts.end() ? *mounts.Add() : *same) = mount;
  return {};
}

Status AddSecret(Value text, Target& target) {
  for (const std::string_view part : Split(text, ',')) {
    const std::string name(Trim(part));
    // What follows an = is likely the secret itself, and must not be echoed.
    if (name.find('=') != std::string::npos) {
      return Invalid("give only the secret's name", "`muster secret set NAME` takes its value");
    }
    MUSTER_TRY(CheckSecretName(name));
    if (std::ranges::count(target.role.secrets(), name) == 0) target.role.add_secrets(name);
  }
  return {};
}

Status SetNodes(Value text, google::protobuf::RepeatedPtrField<std::string>& nodes) {
  MUSTER_ASSIGN(const std::vector<std::string> names, ExpandHostList(text));
  for (const std::string& name : names) MUSTER_TRY(CheckIdentifier(name));
  nodes.Assign(names.begin(), names.end());
  return {};
}

// In a file, `sync: true` and `sync: false` are natural too.
Status SetSync(Value text, Target& target) {
  const auto wanted = ParseBool(text);
  target.job.set_sync(wanted.ok() && !*wanted ? "never" : "always");
  if (target.job.sync() == "never") return {};
  const std::string dir = Normalize(PathOf(wanted.ok() ? "." : text, target));
  return SetText(target.job.mutable_dir(), dir, CheckText(dir, kMaxPathBytes));
}

Status SetNoSync(Value text, Target& target) {
  MUSTER_ASSIGN(const bool never, ParseBool(text));
  if (never) target.job.set_sync("never");
  return {};
}

Status SetChdir(Value text, Target& target) {
  const std::string dir = PathOf(text, target);
  return SetText(target.role.mutable_chdir(), dir, CheckText(dir, kMaxPathBytes));
}

Status SetOutput(Value text, Target& target) {
  MUSTER_TRY(CheckText(text, kMaxPathBytes));
  return SetText(target.role.mutable_output(), WithHome(text, target.submitter), CheckOutputPattern(text));
}

Status SetArray(Value text, Target& target) {
  MUSTER_TRY(ParseArray(text));
  target.job.set_array(std::string(Trim(text)));
  return {};
}

Status SetDependency(Value text, Target& target) {
  MUSTER_TRY(ParseDependency(text));
  return SetText(target.job.mutable_dependency(), std::string(Trim(text)),
                 CheckText(text, kMaxArgumentBytes));
}

Status SetBegin(Value text, Target& target) {
  MUSTER_ASSIGN(const Moment moment, ParseMoment(text, WallMicros() / 1'000'000));
  target.job.clear_begin_at();
  target.job.set_begin_after_s(
      moment.is_relative ? static_cast<uint32_t>(std::max<int64_t>(moment.seconds, 0)) : 0);
  if (!moment.is_relative) target.job.mutable_begin_at()->set_seconds(moment.seconds);
  return {};
}

Status SetWarning(Value text, Target& target) {
  constexpr uint32_t kUsualSeconds = 60;
  const auto halves = Split(Trim(text), '@');
  const size_t colon = halves[0].find(':');
  const std::string prefix = colon == std::string_view::npos ? "" : Upper(halves[0].substr(0, colon));
  if (halves.size() > 2 || prefix.find_first_not_of("BR") != std::string::npos) {
    return Invalid(Quoted(text) + " is not a signal and a time", "write it like USR1@120");
  }
  pb::Warning& warning = *target.job.mutable_warning();
  warning.set_audience(prefix.find('B') != std::string::npos ? pb::Audience::SCRIPT : pb::Audience::COMMAND);
  MUSTER_TRY(Set(warning, &pb::Warning::set_signal, ParseSignal(halves[0].substr(colon + 1))));
  return Set(
      warning, &pb::Warning::set_before_s,
      halves.size() == 1 ? kUsualSeconds : ParseSeconds(std::string(halves[1]), std::chrono::seconds(1)));
}

Status AddPort(Value text, Target& target) {
  for (const std::string_view part : Split(text, ',')) {
    const std::string name(Trim(part));
    if (ParseDigits(name))
      return Invalid(Quoted(name) + " is a number, but Muster picks that",
                     "give a name, as in --port jupyter for $MUSTER_PORT_JUPYTER");
    MUSTER_TRY(CheckIdentifier(name));
    if (std::ranges::count(target.role.ports(), name) == 0) target.role.add_ports(name);
  }
  return {};
}

template <void (Role::*Setter)(bool)>
Option RoleSwitch(const char* name) {
  return {.flag = {.name = name},
          .scope = Scope::kRole,
          .apply = [](Value v, Target& t) { return Set(t.role, Setter, ParseBool(v)); },
          .in_role_only = true};
}

std::vector<Option> MakeOptions() {
  return {
      {{"name", 'J', "", "NAME", "The job's name (default: that of its script or program)"},
       Scope::kJob,
       [](Value v, Target& t) { return SetText(t.job.mutable_name(), v, CheckJobName(v)); }},
      {{"project", 0, "", "NAME", "The project that the job belongs to (default: default)"},
       Scope::kJob,
       [](Value v, Target& t) { return SetText(t.job.mutable_project(), v, CheckIdentifier(v)); }},
      {{"queue", 'p', "", "NAME", "The queue (default: default)"},
       Scope::kJob,
       [](Value v, Target& t) { return SetText(t.job.mutable_queue(), v, CheckIdentifier(v)); }},
      {{"reservation", 0, "", "NAME", "Run in this reservation; `muster reserve list` shows them"},
       Scope::kJob,
       [](Value v, Target& t) { return SetText(t.job.mutable_reservation(), v, CheckIdentifier(v)); }},
      {{"priority", 0, "", "N", "Higher goes first (default: 0)"},
       Scope::kJob,
       [](Value v, Target& t) {
         return Set(t.job, &Job::set_priority, ParseInteger(v, -kMaxPriority, kMaxPriority));
       }},
      {{"preemptible", 0, "", "",
        "It may borrow beyond its quota, and is stopped and requeued when others need the room"},
       Scope::kJob,
       [](Value v, Target& t) { return Set(t.job, &Job::set_preemptible, ParseBool(v)); }},
      {{"label", 0, "", "KEY=VALUE", "A note to keep with the job; may be repeated"},
       Scope::kJob,
       SetLabel,
       true},
      {{"nodes", 'N', "", "N|MIN:MAX",
        "Replicas, each on a node of its own; a range is elastic (default: 1)"},
       Scope::kRoleCount,
       [](Value v, Target& t) { return SetReplicas(v, t, true); }},
      {{"replicas", 0, "", "N", "Replicas that may share nodes"},
       Scope::kRoleCount,
       [](Value v, Target& t) { return SetReplicas(v, t, false); }},
      {{"gpus", 0, "gpus-per-node", "[TYPE:]N",
        "GPUs per replica, or a part of one such as 0.25 (default: none)"},
       Scope::kRole,
       SetGpus},
      {{"cpus", 'c', "", "N",
        "CPUs per replica (default: the node's share for its GPUs, else one per process)"},
       Scope::kRole,
       [](Value v, Target& t) { return Set(t.role, &Role::set_cpus, ParseCount(v, 1, kMaxCpus)); }},
      {{"mem", 0, "", "SIZE",
        "Memory per replica, and its limit, such as 16G; a bare number is MiB (default: none)"},
       Scope::kRole,
       [](Value v, Target& t) { return Set(t.role, &Role::set_memory_mib, ParseMebibytes(v)); }},
      {{"procs", 0, "", "N|gpu", "Processes per replica; gpu starts one per GPU (default: 1)"},
       Scope::kRole,
       SetProcs},
      {{"runtime", 0, "", "NAME",
        "Whose variables the processes get, or a preset; `muster runtimes` lists them (default: torch)"},
       Scope::kRole,
       SetRuntime},
      {{"time", 't', "", "DURATION",
        "Time limit of each attempt, such as 90s, 2h30m or 1-12:00:00; a bare number is minutes"},
       Scope::kJob,
       SetTime},
      {{"grace", 0, "", "DURATION", "Time between TERM and KILL (default: 30s)"},
       Scope::kJob,
       [](Value v, Target& t) {
         return Set(t.job, &Job::set_grace_s, ParseSeconds(v, std::chrono::seconds(1)));
       }},
      {{"max-restarts", 0, "", "N", "How often to restart the gang after a process fails (default: 0)"},
       Scope::kJob,
       [](Value v, Target& t) { return Set(t.job, &Job::set_max_restarts, ParseCount(v, 0, kMaxRestarts)); }},
      {{"warm", 0, "", "", "Keep Python waiting with the job's libraries imported, for a quick restart"},
       Scope::kJob,
       [](Value v, Target& t) { return Set(t.job, &Job::set_warm, ParseBool(v)); }},
      {{"spares", 0, "", "N", "Hold this many more nodes, prepared to replace one that is lost (default: 0)"},
       Scope::kJob,
       [](Value v, Target& t) { return Set(t.job, &Job::set_spares, ParseCount(v, 0, kMaxSpares)); }},
      {{"hang-timeout", 0, "", "DURATION",
        "Fail an attempt that stands still for this long (default: only report it)"},
       Scope::kJob,
       [](Value v, Target& t) {
         return Set(t.job, &Job::set_hang_timeout_s, ParseSeconds(v, std::chrono::seconds(1)));
       }},
      {{"on-node-lost", 0, "", "restart|wait|fail",
        "When a node falls silent: restart elsewhere at once, restart only when its processes are known to "
        "be gone, or fail (default: restart)"},
       Scope::kJob,
       [](Value v, Target& t) {
         return SetText(t.job.mutable_on_node_lost(), Lower(v), CheckOnNodeLost(Lower(v)));
       }},
      {{"hold", 0, "", "", "Do not start it until `muster release`"},
       Scope::kJob,
       [](Value v, Target& t) { return Set(t.job, &Job::set_hold, ParseBool(v)); }},
      {{"signal", 0, "", "SIG[@SECONDS]", "Send this signal so long before the time limit (default: 60 s)"},
       Scope::kJob,
       SetWarning},
      {{"array", 'a', "", "INDICES[%LIMIT]", "Run it once for each index, as in 0-99%4 for four at a time"},
       Scope::kJob,
       SetArray},
      {{"dependency", 'd', "", "TYPE:JOB",
        "Wait for other jobs: after, afterany, afterok, afternotok, aftercorr or singleton"},
       Scope::kJob,
       SetDependency},
      {{"kill-on-invalid-dep", 0, "", "", "Cancel it once its dependency cannot be met, instead of waiting"},
       Scope::kJob,
       [](Value v, Target& t) { return Set(t.job, &Job::set_cancel_if_dependency_fails, ParseBool(v)); }},
      {{"begin", 'b', "", "WHEN", "Start no earlier than this, as in now+2hours, 16:00 or 2026-01-31T14:05"},
       Scope::kJob,
       SetBegin},
      {{"port", 0, "", "NAME", "Put a free port in $MUSTER_PORT_NAME; may be repeated"},
       Scope::kRole,
       AddPort,
       true},
      {{"chdir", 'D', "", "DIR", "The working directory (default: the current one)"}, Scope::kRole, SetChdir},
      {{"sync", 0, "", "DIR", "Send a snapshot of the current directory, or of DIR, even from a shared path",
        "."},
       Scope::kJob,
       SetSync},
      {{"no-sync", 0, "", "",
        "Send no snapshot: run at the same path on each node, or in the image's WORKDIR"},
       Scope::kJob,
       SetNoSync},
      {{"requirements", 0, "", "FILE",
        "Run in the Python environment of this file: pip's requirements, uv.lock, pyproject.toml or "
        "environment.yml"},
       Scope::kJob,
       [](Value v, Target& t) {
         return SetText(t.job.mutable_requirements(), Normalize(PathOf(v, t)), CheckText(v, kMaxPathBytes));
       }},
      {{"package", 0, "", "NAME", "Add this to the job's Python, with pip; may be repeated"},
       Scope::kJob,
       [](Value v, Target& t) {
         if (std::ranges::count(t.job.packages(), v) == 0) t.job.add_packages(v);
         return CheckPackage(v);
       },
       true},
      {{"store-files", 0, "", "",
        "Keep checkpoints and outputs on the scheduler, even where a path is shared"},
       Scope::kJob,
       [](Value v, Target& t) { return Set(t.job, &Job::set_store_files, ParseBool(v)); }},
      {{"data", 0, "", "[NAME=]SOURCE",
        "Put a directory, s3://BUCKET/PREFIX, job:JOB[/PATH] or data:NAME on every node, at "
        "$MUSTER_DATA_NAME; may be repeated"},
       Scope::kJob,
       AddData,
       true},
      {{"scratch", 0, "", "PATTERN",
        "Do not keep the job's files that match this, as in .gitignore; may be repeated"},
       Scope::kJob,
       [](Value v, Target& t) {
         if (std::ranges::count(t.job.scratch(), v) == 0) t.job.add_scratch(v);
         return CheckScratchPattern(v);
       },
       true},
      {{"setup", 0, "", "COMMAND", "A command for the shell, run on each node before the start"},
       Scope::kRole,
       [](Value v, Target& t) {
         return SetText(t.role.mutable_setup(), v, CheckText(v, kMaxArgumentBytes));
       }},
      {{"resume-from", 0, "", "JOB",
        "Start from the checkpoint and the changed files of another job of yours"},
       Scope::kJob,
       [](Value v, Target& t) {
         return v.empty() ? Invalid("no job is named")
                          : SetText(t.job.mutable_resume_from(), v, CheckText(v, kMaxNameBytes));
       }},
      {{"image", 0, "", "REF|FILE.tar", "Run in a container; the command is then optional"},
       Scope::kRole,
       SetImage},
      {{"mount", 0, "", "SRC:DST[:ro]", "Show a path of the node in the container; may be repeated"},
       Scope::kRole,
       AddMount,
       true},
      {{"keep-entrypoint", 0, "", "", "Pass the command to the image's ENTRYPOINT, instead of replacing it"},
       Scope::kRole,
       [](Value v, Target& t) { return Set(t.role, &Role::set_keep_entrypoint, ParseBool(v)); }},
      {{"registry-auth", 0, "", "SECRET",
        "The secret that has USER:PASSWORD, or an auth.json, for the image's registry"},
       Scope::kRole,
       [](Value v, Target& t) {
         // Not echoed, as it may be the password.
         if (!CheckSecretName(v).ok()) {
           return Status(
               Invalid("this is not a secret's name", "`muster secret set NAME` takes the credentials"));
         }
         return SetText(t.role.mutable_registry_auth(), v, {});
       }},
      {{"secret", 0, "", "NAME", "Pass this secret of yours as $NAME; may be repeated"},
       Scope::kRole,
       AddSecret,
       true},
      {{"constraint", 'C', "", "LABELS", "Only nodes with these labels, as in 'ib&(a100|h100)' or rack=2"},
       Scope::kRole,
       [](Value v, Target& t) { return SetText(t.role.mutable_constraint(), v, CheckConstraint(v)); }},
      {{"nodelist", 'w', "", "NODES", "Run on these nodes, as in gpu[01-04]"},
       Scope::kJob,
       [](Value v, Target& t) { return SetNodes(v, *t.job.mutable_nodelist()); }},
      {{"exclude", 'x', "", "NODES", "Keep off these nodes"},
       Scope::kJob,
       [](Value v, Target& t) { return SetNodes(v, *t.job.mutable_exclude()); }},
      {{"exclusive", 0, "", "", "Share no node with another job"},
       Scope::kRole,
       [](Value v, Target& t) { return Set(t.role, &Role::set_exclusive, ParseBool(v)); }},
      {{"env", 'e', "", "NAME[=VALUE]", "Set a variable, or pass one of yours; may be repeated"},
       Scope::kRole,
       SetVariable,
       true},
      {{"export", 0, "", "all|none",
        "Whether your environment goes along (default: all; none from outside the cluster)"},
       Scope::kJob,
       SetExport},
      {{"output", 'o', "", "PATTERN",
        "Also append the log to this file: %j is the job, %x its name, %r the replica, %t the rank, %a the "
        "array index"},
       Scope::kRole,
       SetOutput},
      {{"metrics-file", 0, "", "PATTERN",
        "Read metrics from this file, which the job finds in $MUSTER_METRICS_FILE, instead of from its "
        "output"},
       Scope::kJob,
       [](Value v, Target& t) {
         return SetText(t.job.mutable_metrics_file(), WithHome(v, t.submitter), CheckOutputPattern(v));
       }},
      {{"metrics-pattern", 0, "", "REGEX",
        "Find metrics with this, as in 'Loss: (?P<loss>\\S+)', instead of as name=value; may be repeated"},
       Scope::kJob,
       [](Value v, Target& t) -> Status {
         MUSTER_TRY(CheckText(v, kMaxPathBytes));
         if (std::ranges::count(t.job.metrics_patterns(), v) == 0) t.job.add_metrics_patterns(v);
         return CheckMetricsPatterns(t.job);
       },
       true},
      {{"notify", 0, "", "EVENTS",
        "Tell you of these, as `muster notify set` says how: start, end, fail, restart, notice, all or none"},
       Scope::kJob,
       [](Value v, Target& t) -> Status {
         MUSTER_ASSIGN(const std::vector<std::string> events, ParseNotifyEvents(v));
         t.job.mutable_notify()->Assign(events.begin(), events.end());
         return {};
       }},
      {{"notify-to", 0, "", "ADDRESS", "Send the mail about it there, instead of to your own address"},
       Scope::kJob,
       [](Value v, Target& t) { return SetText(t.job.mutable_notify_to(), v, CheckMailAddress(v)); }},
      {{"reducers", 0, "", "N", "Add N reduction servers, each on a node of its own, to sum the gradients"},
       Scope::kJob,
       [](Value v, Target& t) -> Status {
         MUSTER_ASSIGN(t.reducers, ParseCount(v, 0, kMaxReducers));
         return {};
       }},
      {{"wait-for-nodes", 0, "", "",
        "Queue a request that no present node could satisfy, instead of refusing it"},
       Scope::kJob,
       [](Value v, Target& t) { return Set(t.job, &Job::set_wait_for_nodes, ParseBool(v)); }},
      RoleSwitch<&Role::set_spread>("spread"),
      RoleSwitch<&Role::set_leader>("leader"),
      RoleSwitch<&Role::set_service>("service"),
  };
}

}  // namespace

std::span<const Option> Options() {
  static const std::vector<Option> options = MakeOptions();
  return options;
}

const Option* FindOption(std::string_view name) {
  const auto option = std::ranges::find_if(Options(), [&](const Option& candidate) {
    return candidate.flag.name == name || (!name.empty() && candidate.flag.alias == name);
  });
  return option == Options().end() ? nullptr : &*option;
}

Status SetJobOption(pb::JobSpec& spec, std::string_view name, const std::string& value) {
  const Submitter nobody;
  pb::RoleSpec role;
  Target target{nobody, spec, role};
  return FindOption(name)->apply(value, target);
}

std::vector<Flag> OptionFlags() {
  std::vector<Flag> flags;
  for (const Option& option : Options()) {
    if (!option.in_role_only) flags.push_back(option.flag);
  }
  return flags;
}

}  // namespace muster::jobspec
