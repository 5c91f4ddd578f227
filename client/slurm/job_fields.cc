#include "client/slurm/job_fields.h"

#include <grp.h>

#include <algorithm>
#include <map>
#include <set>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/os/process.h"
#include "jobspec/model/gpus.h"
#include "jobspec/model/hostlist.h"
#include "jobspec/model/output_pattern.h"
#include "jobspec/model/spec.h"

namespace muster::slurm {
namespace {

using pb::JobState;
using pb::Reason;

bool IsPlaced(const pb::Job& job) { return job.state() != JobState::PENDING && !job.replicas().empty(); }

std::string FileOf(const pb::Job& job, const std::string& pattern) {
  if (pattern.empty()) return "/dev/null";
  const std::string host = job.replicas().empty() ? "%N" : job.replicas(0).host();
  const jobspec::OutputFacts facts{job.number() - OffsetOf(job).value_or(0),
                                   OffsetOf(job) ? job.spec().name() : JobName(job),
                                   job.user(),
                                   host,
                                   "",
                                   0,
                                   0,
                                   ParseDigits(job.array_id()).value_or(0),
                                   job.array_index(),
                                   job.attempt(),
                                   "batch"};
  return Resolve(job.spec().roles(0).chdir(), job.has_array() || job.number() == 0
                                                  ? pattern
                                                  : jobspec::ExpandSlurmPattern(pattern, facts));
}

}  // namespace

std::string OrNull(const std::string& text) { return text.empty() ? "(null)" : text; }

std::string RawId(const pb::Job& job) {
  return job.number() != 0 ? std::to_string(job.number()) : job.array_id();
}

std::string WholeJobId(const std::string& id) { return id.substr(0, id.find('+')); }

std::optional<uint32_t> OffsetOf(const pb::Job& job) {
  const size_t plus = job.id().find('+');
  return plus == std::string::npos ? std::nullopt
                                   : std::optional<uint32_t>(ParseDigits(job.id().substr(plus + 1)));
}

std::string HetIdSet(const pb::Job& job) {
  const uint64_t first = job.number() - OffsetOf(job).value_or(0);
  return Format("{}-{}", first, first + job.spec().slurm().components_size());
}

std::string JobId(const pb::Job& job) {
  if (!job.has_array()) return job.id();
  const bool is_over = job.state() == JobState::CANCELLED;
  const size_t limit = is_over ? std::string::npos : job.spec().array().find('%');
  return Format("{}_[{}{}]", job.id(), is_over ? job.array().skipped() : job.array().unstarted(),
                limit == std::string::npos ? "" : job.spec().array().substr(limit));
}

std::string JobName(const pb::Job& job) {
  return job.spec().slurm().name().empty() ? job.name() : job.spec().slurm().name();
}

std::string StateName(const pb::Job& job) {
  static const std::map<Reason::Value, std::string> failures = {{Reason::TIME_LIMIT, "TIMEOUT"},
                                                                {Reason::NODE_LOST, "NODE_FAIL"},
                                                                {Reason::GPU_FAULT, "NODE_FAIL"},
                                                                {Reason::PREEMPTED, "PREEMPTED"},
                                                                {Reason::OVER_GPU_SHARE, "OUT_OF_MEMORY"},
                                                                {Reason::OOM, "OUT_OF_MEMORY"},
                                                                {Reason::REQUEUED, "REQUEUED"}};
  static const std::map<JobState::Value, std::string> others = {{JobState::STARTING, "RUNNING"},
                                                                {JobState::STOPPING, "COMPLETING"},
                                                                {JobState::SUCCEEDED, "COMPLETED"}};
  if (job.state() == JobState::FAILED && failures.contains(job.reason())) return failures.at(job.reason());
  return others.contains(job.state()) ? others.at(job.state()) : JobState::Value_Name(job.state());
}

std::string ShortState(const std::string& name) {
  static const std::map<std::string, std::string> names = {
      {"PENDING", "PD"},        {"RUNNING", "R"},    {"COMPLETING", "CG"}, {"COMPLETED", "CD"},
      {"FAILED", "F"},          {"CANCELLED", "CA"}, {"TIMEOUT", "TO"},    {"NODE_FAIL", "NF"},
      {"OUT_OF_MEMORY", "OOM"}, {"PREEMPTED", "PR"}, {"REQUEUED", "RQ"}};
  return names.contains(name) ? names.at(name) : name;
}

std::string ReasonName(const pb::Job& job) {
  static const std::map<Reason::Value, std::string> names = {
      {Reason::RESOURCES, "Resources"},
      {Reason::PRIORITY, "Priority"},
      {Reason::QUOTA, "AssocGrpGRES"},
      {Reason::PREEMPTED, "Preempted"},
      {Reason::RESERVATION, "Reservation"},
      {Reason::WAITING_FOR_NODES, "ReqNodeNotAvail"},
      {Reason::BACKOFF, "BeginTime"},
      {Reason::BEGIN_TIME, "BeginTime"},
      {Reason::HELD, "JobHeldUser"},
      {Reason::DEPENDENCY, "Dependency"},
      {Reason::DEPENDENCY_FAILED, "DependencyNeverSatisfied"},
      {Reason::ARRAY_LIMIT, "JobArrayTaskLimit"},
      {Reason::EXIT_CODE, "NonZeroExitCode"},
      {Reason::SIGNAL, "RaisedSignal"},
      {Reason::TIME_LIMIT, "TimeLimit"},
      {Reason::NODE_LOST, "NodeDown"},
      {Reason::GPU_FAULT, "NodeDown"},
      {Reason::LAUNCH_FAILED, "JobLaunchFailure"},
      {Reason::OOM, "OutOfMemory"},
      {Reason::OVER_GPU_SHARE, "OutOfMemory"},
      {Reason::HANG, "InactiveLimit"},
      {Reason::IDLE, "InactiveLimit"}};
  return names.contains(job.reason()) ? names.at(job.reason()) : "None";
}

std::string ExitText(const pb::Job& job) {
  if (job.state() != JobState::FAILED) return "0:0";
  if (job.reason() == Reason::TIME_LIMIT || job.reason() == Reason::SIGNAL)
    return Format("0:{}", job.exit_code() - 128);
  return Format("{}:0", job.exit_code());
}

std::string ExitText(const pb::Step& step) {
  const auto was_killed = [&](const pb::Step::Part& part) {
    return std::ranges::any_of(part.processes(), [&](const pb::Process& process) {
      return process.signal() != 0 && process.exit_code() == step.exit_code();
    });
  };
  return std::ranges::any_of(step.parts(), was_killed) ? Format("0:{}", step.exit_code() - 128)
                                                       : Format("{}:0", step.exit_code());
}

std::string NodeList(const pb::Job& job) {
  std::vector<std::string> hosts;
  for (const pb::Replica& replica : job.replicas()) {
    const std::string& host = replica.host().empty() ? replica.node() : replica.host();
    if (IsPlaced(job) && std::ranges::count(hosts, host) == 0) hosts.push_back(host);
  }
  return CompressHostList(hosts);
}

std::string Command(const pb::Job& job) {
  const auto& words = job.spec().roles(0).command();
  const auto script = std::ranges::find(words, job.spec().script());
  return words.empty()
             ? "(null)"
             : Join(std::ranges::subrange(script == words.end() ? words.begin() : script, words.end()), " ");
}

int WaitStatus(const pb::Job& job) {
  if (job.state() != JobState::FAILED) return 0;
  return ExitText(job).starts_with("0:") ? std::max(job.exit_code() - 128, 0) : job.exit_code() << 8;
}

pb::Usage UsageOf(const google::protobuf::RepeatedPtrField<pb::Replica>& replicas) {
  pb::Usage total;
  for (const pb::Replica& replica : replicas) {
    total.set_cpu_ms(total.cpu_ms() + replica.usage().cpu_ms());
    total.set_peak_memory_mib(std::max(total.peak_memory_mib(), replica.usage().peak_memory_mib()));
  }
  return total;
}

const Owner& OwnerOf(const pb::Job& job) {
  static std::map<std::string, Owner> known;
  const auto [entry, is_new] = known.try_emplace(job.user());
  if (!is_new) return entry->second;
  const auto account = FindAccount(job.user());
  if (!account.ok()) return entry->second;
  const group* const own = getgrgid(account->gid);
  return entry->second = {std::to_string(account->uid), std::to_string(account->gid),
                          own != nullptr ? own->gr_name : ""};
}

ScriptFiles FilesOf(const pb::Job& job) {
  const pb::SlurmSpec& slurm = job.spec().slurm();
  if (!job.spec().has_slurm() || job.spec().alloc()) return {};
  return {FileOf(job, slurm.input()), FileOf(job, slurm.output()),
          FileOf(job, slurm.error().empty() ? slurm.output() : slurm.error())};
}

Totals TotalsOf(const pb::Job& job) {
  Totals totals;
  // Slurm counts shards in place of their GPUs.
  totals.shards = job.spec().slurm().shards() * jobspec::CountReplicas(job.spec());
  for (const pb::RoleSpec& role : job.spec().roles()) {
    totals.nodes += role.replicas();
    totals.tasks += uint64_t{role.replicas()} * jobspec::SlotsOf(role);
    if (IsPlaced(job)) continue;
    totals.cpus += uint64_t{role.replicas()} * role.cpus();
    totals.memory_mib += role.replicas() * role.memory_mib();
    totals.milligpus += role.replicas() * jobspec::Milligpus(role);
  }
  if (!IsPlaced(job)) return totals;
  std::set<std::string_view> nodes;
  for (const pb::Replica& replica : job.replicas()) {
    nodes.insert(replica.node());
    totals.cpus += replica.cpus();
    totals.memory_mib += replica.memory_mib();
    totals.milligpus += jobspec::Milligpus(replica);
  }
  totals.nodes = nodes.size();
  return totals;
}

std::string Tres(const Totals& totals) {
  return Format("cpu={}{},node={}{}", totals.cpus,
                totals.memory_mib > 0 ? ",mem=" + MemoryText(totals.memory_mib) : "", totals.nodes,
                totals.shards > 0      ? Format(",gres/shard={}", totals.shards)
                : totals.milligpus > 0 ? ",gres/gpu=" + jobspec::FormatGpus(jobspec::InGpus(totals.milligpus))
                                       : "");
}

std::string GpusPerNode(const pb::Job& job) {
  const pb::RoleSpec& role = job.spec().roles(0);
  const uint32_t shards = job.spec().slurm().shards();
  // A make is no type to Slurm.
  const bool has_type = !role.gpu_type().empty() && role.gpu_type() != "nvidia" && role.gpu_type() != "amd";
  return role.gpus() == 0
             ? "N/A"
             : Format("gres:{}:{}{}", shards > 0 ? "shard" : "gpu", has_type ? role.gpu_type() + ":" : "",
                      jobspec::FormatGpus(shards > 0 ? shards : jobspec::InGpus(jobspec::Milligpus(role))));
}

std::string MemoryText(uint64_t mib) {
  if (mib == 0) return "0";
  if (mib % (1 << 20) == 0) return Format("{}T", mib >> 20);
  return mib % 1024 == 0 ? Format("{}G", mib >> 10) : Format("{}M", mib);
}

int64_t ElapsedSeconds(const pb::Job& job) {
  if (!job.has_started_at() || !IsPlaced(job)) return 0;
  return std::max<int64_t>(
      (job.has_ended_at() ? job.ended_at().seconds() : WallMicros() / 1'000'000) - job.started_at().seconds(),
      0);
}

int64_t PendingSeconds(const pb::Job& job) {
  const int64_t until = job.has_started_at() ? job.started_at().seconds()
                        : job.has_ended_at() ? job.ended_at().seconds()
                                             : WallMicros() / 1'000'000;
  return std::max<int64_t>(until - job.submitted_at().seconds(), 0);
}

uint32_t LimitMinutes(const pb::Job& job) { return (job.spec().time_limit_s() + 59) / 60; }

std::string DurationText(int64_t seconds, bool padded) {
  const int64_t days = seconds / 86400;
  const int64_t hours = seconds / 3600 % 24;
  const std::string rest = Format("{:02}:{:02}", seconds / 60 % 60, seconds % 60);
  if (days > 0) return Format("{}-{:02}:{}", days, hours, rest);
  if (padded) return Format("{:02}:{}", hours, rest);
  return hours > 0 ? Format("{}:{}", hours, rest) : Format("{}:{:02}", seconds / 60, seconds % 60);
}

std::string LimitText(const pb::Job& job, bool padded) {
  return job.spec().time_limit_s() == 0 ? "UNLIMITED" : DurationText(job.spec().time_limit_s(), padded);
}

std::string TimeText(const Timestamp& time, const char* otherwise) {
  return time.seconds() == 0 ? otherwise : ReplaceAll(FormatLocal(time), " ", "T");
}

Timestamp EligibleTime(const pb::Job& job) {
  if (job.state() == JobState::PENDING &&
      (job.reason() == Reason::HELD || job.reason() == Reason::DEPENDENCY))
    return {};
  return job.spec().begin_at().seconds() > job.submitted_at().seconds() ? job.spec().begin_at()
                                                                        : job.submitted_at();
}

Timestamp StartTime(const pb::Job& job) {
  if (job.has_expected_start_at()) return job.expected_start_at();
  return job.has_started_at() ? job.started_at() : job.spec().begin_at();
}

Timestamp EndTime(const pb::Job& job) {
  if (job.has_ended_at() || !job.has_started_at() || !IsPlaced(job) || job.spec().time_limit_s() == 0)
    return job.ended_at();
  return ToTimestamp((job.started_at().seconds() + job.spec().time_limit_s()) * 1'000'000);
}

}  // namespace muster::slurm
