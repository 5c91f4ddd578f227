#include "client/render/job_text.h"

#include <map>

#include "client/render/health_text.h"
#include "client/render/metric_text.h"
#include "common/base/format.h"
#include "common/base/text.h"

#include "common/base/units.h"
#include "jobspec/model/gpus.h"
#include "jobspec/model/spec.h"

namespace muster::cli {
namespace {

using std::to_string;

std::string ReasonName(pb::Reason::Value reason) {
  return reason == pb::Reason::NONE ? "" : pb::Reason::Value_Name(reason);
}

template <typename Job>
std::string RunTime(const Job& job) {
  if (!job.has_started_at()) return "-";
  const int64_t micros =
      (job.has_ended_at() ? ToMicros(job.ended_at()) : WallMicros()) - ToMicros(job.started_at());
  return FormatDuration(Millis(std::max<int64_t>(micros, 0) / 1000));
}

std::string Assignments(const google::protobuf::Map<std::string, std::string>& map) {
  std::vector<std::string> pairs;
  for (const auto& [key, value] : std::map(map.begin(), map.end())) {
    pairs.push_back(key + "=" + ShellQuote(value));
  }
  return Join(pairs, " ");
}

void AddIfSet(Table& table, const std::string& label, const std::string& value) {
  if (!value.empty()) table.Add({{label, Style::kDim}, value});
}

void AddRole(Table& table, const pb::RoleSpec& role, const std::string& indent) {
  std::vector<std::string> words;
  for (const std::string& word : role.command()) words.push_back(ShellQuote(word));
  AddIfSet(table, indent + "command", Join(words, " "));
  AddIfSet(table, indent + "runtime", role.runtime());
  AddIfSet(table, indent + "directory", role.chdir());
  AddIfSet(table, indent + "env", Assignments(role.env()));
  AddIfSet(table, indent + "log copy", role.output());
  AddIfSet(table, indent + "ports", Join(role.ports(), ", "));
  AddIfSet(table, indent + "image", role.image());
  for (const pb::Mount& mount : role.mounts()) {
    AddIfSet(table, indent + "mount",
             (mount.scratch() ? "(empty)" : mount.source()) + ":" + mount.target() +
                 (mount.read_only() ? ":ro" : ""));
  }
  AddIfSet(table, indent + "setup", role.setup());
  AddIfSet(table, indent + "secrets", Join(role.secrets(), ", "));
  AddIfSet(table, indent + "constraint", role.constraint());
  AddIfSet(table, indent + "exclusive", role.exclusive() ? "yes" : "");
}

std::string SpareText(const pb::Spare& spare) {
  std::string text = spare.node() + (spare.prepared() ? ", prepared" : ", not prepared");
  if (!spare.borrowers().empty()) text += ", lent to job " + Join(spare.borrowers(), " and ");
  return spare.error().empty() ? text : text + ": " + spare.error();
}

void AddSpec(Table& table, const pb::JobSpec& spec) {
  AddIfSet(table, "name", spec.name());
  AddIfSet(table, "project", spec.project());
  AddIfSet(table, "queue",
           spec.queue() + (spec.priority() != 0 ? Format(", priority {}", spec.priority()) : "") +
               (spec.preemptible() ? ", preemptible" : ""));
  AddIfSet(table, "reservation", spec.reservation());
  AddIfSet(table, "labels", Assignments(spec.labels()));
  AddIfSet(table, "request", jobspec::DescribeRequest(spec));
  AddIfSet(table, "time limit",
           spec.time_limit_s() > 0 ? FormatDuration(std::chrono::seconds(spec.time_limit_s())) : "none");
  AddIfSet(table, "grace", FormatDuration(std::chrono::seconds(spec.grace_s())));
  AddIfSet(table, "max restarts", to_string(spec.max_restarts()));
  AddIfSet(table, "warm", spec.warm() ? "yes" : "");
  AddIfSet(table, "spares", spec.spares() > 0 ? to_string(spec.spares()) : "");
  if (spec.hang_timeout_s() > 0)
    AddIfSet(table, "hang timeout", FormatDuration(std::chrono::seconds(spec.hang_timeout_s())));
  AddIfSet(table, "on node lost", spec.on_node_lost());
  AddIfSet(table, "array", spec.array());
  AddIfSet(table, "dependency", spec.dependency());
  if (spec.has_begin_at()) AddIfSet(table, "begin", FormatLocal(spec.begin_at()));
  if (spec.begin_after_s() > 0)
    AddIfSet(table, "begin",
             FormatDuration(std::chrono::seconds(spec.begin_after_s())) + " after it is submitted");
  if (spec.has_warning()) {
    AddIfSet(table, "signal",
             Format("{}, {} before the limit", SignalName(static_cast<int>(spec.warning().signal())),
                    FormatDuration(std::chrono::seconds(spec.warning().before_s()))));
  }
  if (spec.idle_timeout_s() > 0)
    AddIfSet(table, "idle timeout", FormatDuration(std::chrono::seconds(spec.idle_timeout_s())));
  AddIfSet(table, "output file", spec.slurm().output());
  AddIfSet(table, "error file", spec.slurm().error());
  AddIfSet(table, "nodelist", Join(spec.nodelist(), ","));
  AddIfSet(table, "exclude", Join(spec.exclude(), ","));
  AddIfSet(table, "snapshot of", spec.snapshot().empty() && spec.sync() != "always" ? "" : spec.dir());
  AddIfSet(table, "requirements", spec.requirements());
  AddIfSet(table, "packages", Join(spec.packages(), ", "));
  AddIfSet(table, "scratch", Join(spec.scratch(), ", "));
  AddIfSet(table, "metrics file", spec.metrics_file());
  for (const std::string& pattern : spec.metrics_patterns()) AddIfSet(table, "metrics pattern", pattern);
  AddIfSet(table, "notify", Join(spec.notify(), ", "));
  AddIfSet(table, "preset", spec.preset());
  AddIfSet(table, "written as", spec.manifest().kind());
  AddIfSet(table, "resumes from", spec.resume_from().empty() ? "" : "job " + spec.resume_from());
  for (const pb::RoleSpec& role : spec.roles()) {
    if (spec.roles_size() > 1) {
      AddIfSet(table, "role",
               role.name() + (role.leader() ? " (leader)" : "") + (role.service() ? " (service)" : ""));
    }
    AddRole(table, role, spec.roles_size() > 1 ? "  " : "");
  }
}

void AddFiles(Table& table, const pb::Job& job) {
  const pb::FilesSummary& files = job.files();
  AddIfSet(table, "checkpoints", job.checkpoint_dir());
  AddIfSet(table, "outputs", job.output_dir());
  if (!job.checkpoint_tree().empty())
    AddIfSet(table, "checkpoint", Format("`muster pull {} --checkpoint` fetches it", job.id()));
  if (files.results().files() > 0) {
    AddIfSet(table, "files",
             Format("{} ({}); `muster pull {}` fetches them", Count(files.results().files(), "file"),
                    FormatBytes(files.results().bytes()), job.id()));
  } else if (!job.output_tree().empty()) {
    AddIfSet(table, "outputs", Format("`muster pull {}` fetches them", job.id()));
  }
  if (files.has_saved_at() && !job.has_ended_at()) {
    const int64_t seconds = std::max<int64_t>(WallMicros() - ToMicros(files.saved_at()), 0) / 1'000'000;
    AddIfSet(table, "last save", FormatDuration(std::chrono::seconds(seconds)) + " ago");
  }
  if (!files.draining_from().empty())
    AddIfSet(table, "copies",
             Join(files.draining_from(), ", ") + " keep its newest files until the file store has them");
  for (const pb::DataSource& data : job.spec().data())
    AddIfSet(table, "data",
             Format("{}={}{}", data.name(), data.source(),
                    data.bytes() == 0 ? "" : " (" + FormatBytes(data.bytes()) + ")"));
  if (files.has_blocked_by()) AddIfSet(table, "next save", "waits for " + files.blocked_by());
  if (files.set_aside())
    AddIfSet(table, "set aside", Format("`muster pull {} --unfinished` fetches those files", job.id()));
  for (const pb::NodeCopy& copy : files.on_nodes())
    AddIfSet(table, "on a node", copy.node() + ":" + copy.dir());
  for (const std::string& warning : files.warnings())
    table.Add({{"warning", Style::kDim}, {warning, Style::kBad}});
}

std::string ExitCodes(const pb::Replica& replica) {
  std::vector<std::string> codes;
  for (const pb::Process& process : replica.processes()) {
    if (process.has_exit_code() && !replica.idle()) codes.push_back(to_string(process.exit_code()));
  }
  return Join(codes, ",");
}

std::string MemoryText(const pb::Replica& replica) {
  if (!replica.has_usage()) return "-";
  const pb::Usage& usage = replica.usage();
  const std::string present = replica.state() == pb::Replica::RUNNING && usage.memory_mib() > 0
                                  ? FormatBytes(usage.memory_mib() << 20) + ", "
                                  : "";
  return present + "peak " +
         (usage.peak_memory_mib() > 0 ? FormatBytes(usage.peak_memory_mib() << 20) : "under 1 MiB");
}

std::string NoteText(const pb::Replica& replica) {
  if (!replica.kept_dir().empty()) return "files kept in " + replica.kept_dir();
  if (replica.state() > pb::Replica::RUNNING) return "";
  std::vector<std::string> parts = {replica.progress().activity(), replica.progress().extent(),
                                    replica.progress().output()};
  std::erase(parts, "");
  return Join(parts, ": ");
}

std::string ReplicasText(const pb::Job& job) {
  if (job.replicas().empty()) return "";
  Table table({"REPLICA", "STATE", "NODE", "ADDRESS", "RANKS", "CPUS", "GPUS", "CPU TIME", "MEMORY", "EXIT"});
  for (const pb::Replica& replica : job.replicas()) {
    const std::string last_rank =
        replica.procs() > 1 ? Format("-{}", replica.first_rank() + replica.procs() - 1) : "";
    table.Add({replica.name(), StateCell(pb::Replica::State_Name(replica.state())), replica.node(),
               replica.address().empty() ? "-" : replica.address(),
               to_string(replica.first_rank()) + last_rank, to_string(replica.cpus()),
               jobspec::FormatGpus(jobspec::InGpus(jobspec::Milligpus(replica))),
               replica.has_usage() ? FormatDuration(Millis(replica.usage().cpu_ms())) : "-",
               MemoryText(replica), ExitCodes(replica), NoteText(replica)});
  }
  return "\n" + table.Text();
}

std::string StepsText(const pb::Job& job) {
  constexpr int kShown = 20;
  if (job.steps().empty()) return "";
  Table table({"STEP", "NAME", "STATE", "TASKS", "STARTED", "EXIT"});
  for (int i = std::max(job.steps_size() - kShown, 0); i < job.steps_size(); ++i) {
    const pb::Step& step = job.steps(i);
    std::string state = step.has_started_at() ? "RUNNING" : "PENDING";
    if (step.has_ended_at())
      state = step.exit_code() == 0 ? "SUCCEEDED" : step.stopping() ? "STOPPED" : "FAILED";
    table.Add({to_string(step.number()), step.name(), StateCell(state), to_string(step.shape().tasks()),
               step.has_started_at() ? FormatLocal(step.started_at()) : "-",
               step.has_exit_code() ? to_string(step.exit_code()) : "", step.error()});
  }
  return "\n" + table.Text();
}

std::string ElementsText(const pb::ArrayProgress& array) {
  std::vector<std::string> parts;
  for (const auto& [count, word] : {std::pair(array.waiting(), "waiting"),
                                    {array.running(), "running"},
                                    {array.succeeded(), "succeeded"},
                                    {array.failed(), "failed"},
                                    {array.cancelled(), "cancelled"}}) {
    if (count > 0) parts.push_back(Format("{} {}", count, word));
  }
  return Join(parts, ", ");
}

std::string AttemptsText(const pb::Job& job) {
  if (job.attempts_size() < 2 && (job.attempts().empty() || !job.attempts(0).logs_incomplete())) return "";
  Table table({"ATTEMPT", "PLACED", "ENDED", "OUTCOME"});
  for (const pb::Attempt& attempt : job.attempts()) {
    table.Add({to_string(attempt.number()), FormatLocal(attempt.placed_at()),
               attempt.has_ended_at() ? FormatLocal(attempt.ended_at()) : "-",
               attempt.message() +
                   (attempt.logs_incomplete() ? " (it ended before all its log had arrived)" : "")});
  }
  return "\n" + table.Text();
}

std::string EventsText(const pb::Job& job) {
  Table table({"TIME", "EVENT", "DETAIL"});
  for (const pb::Event& event : job.events()) {
    table.Add({FormatLocal(event.time()), pb::Event::Kind_Name(event.kind()), event.message()});
  }
  return "\n" + table.Text();
}

void AddProvenance(Table& table, const pb::Provenance& provenance) {
  constexpr size_t kShortCommit = 12;
  const pb::GitState& git = provenance.git();
  AddIfSet(table, "rerun of", provenance.has_rerun_of() ? "job " + provenance.rerun_of() : "");
  AddIfSet(table, "commit",
           git.commit().substr(0, kShortCommit) + (git.has_branch() ? " on " + git.branch() : "") +
               (git.dirty() ? ", with changes" : ""));
  AddIfSet(table, "image digest", provenance.image_digest());
  if (!provenance.packages().empty())
    AddIfSet(table, "ran with", Count(provenance.packages_size(), "package") + "; --json lists them");
}

}  // namespace

Table::Cell StateCell(const std::string& state) {
  if (state == "RUNNING" || state == "SUCCEEDED") return {state, Style::kGood};
  if (state == "FAILED" || state == "LOST" || state == "ABANDONED" || state == "METRIC_MISSING")
    return {state, Style::kBad};
  return {state, state == "CANCELLED" || state.ends_with("STOPPED") ? Style::kDim : Style::kBusy};
}

std::string FromNowText(const Timestamp& time) {
  const int64_t seconds = (ToMicros(time) - WallMicros() + 999'999) / 1'000'000;
  return seconds <= 0 ? "now" : "in " + FormatDuration(std::chrono::seconds(seconds));
}

std::string QueueText(const pb::ListJobsResponse& listing) {
  constexpr size_t kNameWidth = 32;
  Table table({"ID", "NAME", "USER", "STATE", "TIME", "REPLICAS", "GPUS", "START", "REASON"});
  for (const pb::JobLine& job : listing.lines()) {
    table.Add({job.id(), Shorten(job.name(), kNameWidth), job.user(),
               StateCell(pb::JobState::Value_Name(job.state())), RunTime(job), to_string(job.replicas()),
               jobspec::FormatGpus(job.gpus()),
               job.has_expected_start_at() ? FromNowText(job.expected_start_at()) : "-",
               ReasonName(job.reason()) + (job.has_array()
                                               ? Format("{}({})", job.reason() == pb::Reason::NONE ? "" : " ",
                                                        ElementsText(job.array()))
                                               : "")});
  }
  return table.Text();
}

std::string SpecText(const pb::JobSpec& spec) {
  Table table;
  AddSpec(table, spec);
  return table.Text();
}

std::string JobText(const pb::Job& job) {
  Table table;
  AddIfSet(table, "job", job.id());
  table.Add({{"state", Style::kDim}, StateCell(pb::JobState::Value_Name(job.state()))});
  if (job.state() == pb::JobState::STARTING && job.message() != "starting") {
    AddIfSet(table, "progress", job.message());
  }
  if (job.reason() != pb::Reason::NONE) {
    AddIfSet(table, "reason", ReasonName(job.reason()) + ": " + job.message());
  }
  if (job.has_failure() && job.failure().message() != job.message()) {
    AddIfSet(table, "last failure",
             Format("in attempt {}, {}", job.failure().attempt(), job.failure().message()));
  }
  for (const pb::Finding& finding : job.findings()) {
    if (finding.message() != job.message())
      table.Add({{"notice", Style::kDim}, {finding.message(), Style::kBusy}});
  }
  AddIfSet(table, "elements", ElementsText(job.array()));
  if (job.has_exit_code()) AddIfSet(table, "exit code", to_string(job.exit_code()));
  AddIfSet(table, "user", job.user());
  AddIfSet(table, "submitted", FormatLocal(job.submitted_at()));
  if (job.has_expected_start_at()) AddIfSet(table, "expected start", FormatLocal(job.expected_start_at()));
  if (job.has_started_at()) AddIfSet(table, "started", FormatLocal(job.started_at()));
  if (job.has_ended_at()) AddIfSet(table, "ended", FormatLocal(job.ended_at()));
  if (job.has_started_at()) AddIfSet(table, "run time", RunTime(job));
  if (job.has_started_at()) AddIfSet(table, "goodput", GoodputText(job.goodput()));
  if (job.has_save_advice()) AddIfSet(table, "advice", SaveAdviceText(job.save_advice()));
  AddSpec(table, job.spec());
  for (const pb::Spare& spare : job.spares()) AddIfSet(table, "spare", SpareText(spare));
  AddProvenance(table, job.provenance());
  AddFiles(table, job);
  AddIfSet(table, "metrics", job.metrics_damage());
  const std::string verdict = VerdictText(job.failure());
  return table.Text() + ReplicasText(job) + (job.metrics().empty() ? "" : "\n" + MetricsText(job.metrics())) +
         StepsText(job) + AttemptsText(job) + RecoveriesText(job.recoveries()) +
         (verdict.empty() ? "" : "\n" + verdict) + EventsText(job);
}

std::string OutcomeText(const pb::Job& job) {
  const std::string after = job.has_started_at() && job.has_ended_at() ? " after " + RunTime(job) : "";
  if (job.state() == pb::JobState::SUCCEEDED) return Format("job {} succeeded{}", job.id(), after);
  if (job.state() == pb::JobState::CANCELLED)
    return Format("job {} was cancelled{}{}", job.id(), after,
                  job.message() == "cancelled" || job.message().empty() ? "" : ": " + job.message());
  if (job.state() == pb::JobState::FAILED) {
    return Format("job {} failed{}: {}", job.id(), after, job.message());
  }
  if (job.reason() == pb::Reason::HELD) return Format("job {} is held", job.id());
  return Format("job {} is {}", job.id(), Lower(pb::JobState::Value_Name(job.state())));
}

}  // namespace muster::cli
