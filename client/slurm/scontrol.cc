#include <algorithm>
#include <csignal>

#include "client/requests/jobs.h"
#include "client/session/connect.h"
#include "client/slurm/commands.h"
#include "client/slurm/job_fields.h"
#include "client/slurm/node_fields.h"
#include "client/slurm/partitions.h"
#include "client/slurm/selection.h"
#include "client/term/terminal.h"
#include "common/base/format.h"
#include "common/base/text.h"
#include "common/config/flags.h"
#include "common/os/files.h"
#include "common/os/process.h"
#include "jobspec/formats/options.h"
#include "jobspec/model/gpus.h"
#include "jobspec/model/hostlist.h"
#include "jobspec/model/output_pattern.h"
#include "jobspec/model/spec.h"
#include "proto/files_api.pb.h"

namespace muster::slurm {
namespace {

using Lines = std::vector<std::string>;

std::string Record(Lines lines, const ParsedFlags& given) {
  std::erase(lines, "");
  for (std::string& line : lines) line = Printable(line);
  return given.Has("oneliner") ? Join(lines, " ") + "\n" : Join(lines, "\n   ") + "\n\n";
}

std::string FileOf(const pb::Job& job, const std::string& pattern) {
  if (pattern.empty()) return "/dev/null";
  const std::string host = job.replicas().empty() ? "%N" : job.replicas(0).host();
  const jobspec::OutputFacts facts{
      job.number(),      JobName(job),  job.user(), host, "", 0, 0, ParseDigits(job.array_id()).value_or(0),
      job.array_index(), job.attempt(), "batch"};
  return Resolve(job.spec().roles(0).chdir(), job.has_array() || job.number() == 0
                                                  ? pattern
                                                  : jobspec::ExpandSlurmPattern(pattern, facts));
}

Lines Describe(const pb::Job& job) {
  const pb::JobSpec& spec = job.spec();
  const pb::SlurmSpec& slurm = spec.slurm();
  const Totals totals = TotalsOf(job);
  const auto or_null = [](const std::string& text) { return text.empty() ? "(null)" : text; };
  std::string array;
  if (job.has_array_id()) array = Format(" ArrayJobId={} ArrayTaskId={}", job.array_id(), job.array_index());
  if (job.has_array())
    array = Format(" ArrayJobId={} ArrayTaskId={}", job.id(),
                   job.state() == pb::JobState::PENDING ? job.array().unstarted() : job.array().skipped());
  const bool is_batch = spec.has_slurm() && !spec.alloc();
  return {
      Format("JobId={}{} JobName={}", job.number() != 0 ? std::to_string(job.number()) : job.array_id(),
             array, JobName(job)),
      Format("UserId={}", job.user()),
      Format("Priority={} Nice={} Account={} QOS=(null)", spec.priority(), -spec.priority(), spec.project()),
      Format("JobState={} Reason={} Dependency={}", StateName(job), ReasonName(job),
             or_null(job.state() == pb::JobState::PENDING ? spec.dependency() : "")),
      Format("Requeue={:d} Restarts={} BatchFlag={:d} ExitCode={}", !slurm.no_requeue(), job.attempt(),
             !spec.alloc(), ExitText(job)),
      Format("RunTime={} TimeLimit={}", DurationText(ElapsedSeconds(job), true), LimitText(job, true)),
      Format("SubmitTime={}", TimeText(job.submitted_at(), "Unknown")),
      Format("StartTime={} EndTime={}", TimeText(StartTime(job), "Unknown"),
             TimeText(EndTime(job), "Unknown")),
      Format("Partition={}", spec.queue()),
      Format("ReqNodeList={} ExcNodeList={}", or_null(Join(spec.nodelist(), ",")),
             or_null(Join(spec.exclude(), ","))),
      Format("NodeList={}", or_null(NodeList(job))),
      NodeList(job).empty() ? "" : "BatchHost=" + job.replicas(0).host(),
      Format("NumNodes={} NumCPUs={} NumTasks={} CPUs/Task={}", totals.nodes, totals.cpus, totals.tasks,
             std::max(slurm.cpus_per_task(), 1U)),
      Format("TRES={}", Tres(totals)),
      Format("MinCPUsNode={} MinMemoryNode={}", spec.roles(0).cpus(), MemoryText(spec.roles(0).memory_mib())),
      Format("Features={}", or_null(spec.roles(0).constraint())),
      spec.reservation().empty() ? "" : "Reservation=" + spec.reservation(),
      Format("Command={}", Command(job)),
      Format("WorkDir={}", spec.roles(0).chdir()),
      slurm.comment().empty() ? "" : "Comment=" + slurm.comment(),
      is_batch ? "StdErr=" + FileOf(job, slurm.error().empty() ? slurm.output() : slurm.error()) : "",
      is_batch ? "StdIn=" + FileOf(job, slurm.input()) : "",
      is_batch ? "StdOut=" + FileOf(job, slurm.output()) : "",
      totals.milligpus > 0 ? "TresPerNode=" + GpusPerNode(job) : ""};
}

Lines Describe(const pb::Node& node, const Partitions& partitions) {
  return {Format("NodeName={}", node.host()),
          Format("CPUAlloc={} CPUTot={}", node.cpus_allocated(), node.cpus()),
          Format("AvailableFeatures={}", NodeFeatures(node)),
          Format("ActiveFeatures={}", NodeFeatures(node)),
          Format("Gres={} GresUsed={}", NodeGres(node), NodeGres(node, true)),
          Format("NodeAddr={} NodeHostName={} Version={}", node.address(), node.name(), node.version()),
          Format("RealMemory={} AllocMem={}", node.memory_mib(), node.memory_allocated_mib()),
          Format("State={}", Upper(NodeState(node))),
          Format("Partitions={}", partitions.NamesOf(node)),
          node.reason().empty() ? "" : "Reason=" + node.reason()};
}

Status ShowJobs(const ParsedFlags& given, const std::string& id) {
  MUSTER_ASSIGN(client::Client client, cli::Connect());
  const auto rows = id.empty() ? AllRows(client, false) : RowsOf(client, id);
  if (IsMissing(rows)) return Invalid("Invalid job id specified");
  MUSTER_TRY(rows);
  if (rows->empty()) cli::Print("No jobs in the system\n");
  for (const pb::Job& job : *rows) cli::Print(Record(Describe(job), given));
  return {};
}

Status ShowNodes(const ParsedFlags& given, const std::string& list) {
  MUSTER_ASSIGN(const Lines names, ExpandHostListAsIs(list));
  MUSTER_ASSIGN(client::Client client, cli::Connect());
  MUSTER_ASSIGN(const Partitions partitions, Partitions::List(client));
  for (const pb::Node& node : partitions.nodes()) {
    if (names.empty()) cli::Print(Record(Describe(node, partitions), given));
  }
  for (const std::string& name : names) {
    const auto node = std::ranges::find_if(partitions.nodes(), [&](const pb::Node& known) {
      return known.name() == name || known.host() == name;
    });
    if (node == partitions.nodes().end())
      return Invalid("Node " + Printable(name) + " not found", "`sinfo` lists them");
    cli::Print(Record(Describe(*node, partitions), given));
  }
  return {};
}

Status ShowPartitions(const ParsedFlags& given, const std::string& name) {
  MUSTER_ASSIGN(client::Client client, cli::Connect());
  MUSTER_ASSIGN(const Partitions partitions, Partitions::List(client));
  std::string text;
  for (const pb::Queue& queue : partitions.queues()) {
    if (!name.empty() && name != queue.name()) continue;
    Lines hosts;
    Totals totals;
    for (const pb::Node* node : partitions.NodesOf(queue)) {
      hosts.push_back(node->host());
      ++totals.nodes;
      totals.cpus += node->cpus();
      totals.memory_mib += node->memory_mib();
      totals.milligpus += node->gpus_size() * jobspec::kWholeGpu;
    }
    text += Record(
        {"PartitionName=" + queue.name(),
         Format("Default={} DefaultTime={} MaxTime={}", queue.name() == jobspec::kDefaultQueue ? "YES" : "NO",
                queue.default_time_s() > 0 ? DurationText(queue.default_time_s(), true) : "NONE",
                queue.max_time_s() > 0 ? DurationText(queue.max_time_s(), true) : "UNLIMITED"),
         "Nodes=" + CompressHostList(hosts),
         Format("State=UP TotalCPUs={} TotalNodes={}", totals.cpus, totals.nodes), "TRES=" + Tres(totals)},
        given);
  }
  if (text.empty()) return Invalid("Partition " + Printable(name) + " not found", "`sinfo` lists them");
  cli::Print(text);
  return {};
}

Status ShowHosts(const std::string& what, std::string list) {
  const bool expands = what.starts_with("hostn");
  if (expands && list.empty()) list = GetEnv("SLURM_JOB_NODELIST");
  if (!expands && list.starts_with('/')) {
    MUSTER_ASSIGN(list, ReadFile(list, size_t{1} << 20));
    std::erase(list, '\r');
  }
  MUSTER_ASSIGN(Lines names, ExpandHostListAsIs(list));
  if (names.empty()) return Invalid("the host list is empty", "outside a job, give one, as in gpu[01-04]");
  if (what == "hostlistsorted") {
    std::ranges::sort(names, {}, [](const std::string& name) {
      return std::tuple(name.substr(0, name.find_last_not_of("0123456789") + 1), name.size(), name);
    });
  }
  for (std::string& name : names) name = Printable(name);
  cli::Print((expands ? Join(names, "\n") : CompressHostList(names)) + "\n");
  return {};
}

Status Show(const ParsedFlags& given) {
  const std::string entity = given.words.size() > 1 ? given.words[1] : "";
  const size_t equals = entity.find('=');
  const std::string what = Lower(entity.substr(0, equals));
  const std::string which =
      equals != std::string::npos
          ? entity.substr(equals + 1)
          : Join(std::span(given.words).subspan(std::min<size_t>(2, given.words.size())), ",");
  if (what == "job" || what == "jobs" || what == "jobid") return ShowJobs(given, which);
  if (what == "node" || what == "nodes" || what == "nodename") return ShowNodes(given, which);
  if (what.starts_with("part")) return ShowPartitions(given, which);
  if (what == "hostname" || what == "hostnames" || what == "hostlist" || what == "hostlistsorted")
    return ShowHosts(what, which);
  if (what.starts_with("res")) return Invalid("cannot show reservations", "use `muster reserve list`");
  return Invalid("cannot show " + Quoted(what),
                 "it shows job, node, partition, hostnames, hostlist and hostlistsorted");
}

Result<int> WriteScript(const ParsedFlags& given) {
  if (given.words.size() < 3 || given.words.size() > 4 || !Lower(given.words[1]).starts_with("b"))
    return Invalid("it writes only a job's script", "use `scontrol write batch_script JOB [FILE]`");
  MUSTER_ASSIGN(client::Client client, cli::Connect());
  pb::GetScriptRequest request;
  request.set_job(Printable(given.words[2]));
  MUSTER_ASSIGN(const pb::Script script, client.Call<pb::Script>("GetScript", request));
  const std::string file =
      given.words.size() == 4 ? given.words[3] : Format("slurm-{}.sh", BaseName(request.job()));
  if (file != "-") MUSTER_TRY(WriteFile(file, script.text(), 0666));
  cli::Print(file == "-" ? script.text()
                         : Format("batch script for job {} written to {}\n", request.job(), Printable(file)));
  return 0;
}

template <typename Request>
Result<int> Change(const ParsedFlags& given, std::string_view method, Request request) {
  Lines lists(given.words.begin() + 1, given.words.end());
  for (std::string& list : lists) {
    if (Lower(list).starts_with("jobid=") || Lower(list).starts_with("job="))
      list.erase(0, list.find('=') + 1);
  }
  MUSTER_ASSIGN(const Lines ids, ExpandJobIds(lists));
  if (ids.empty()) return Invalid("no job is named");
  MUSTER_ASSIGN(client::Client client, cli::Connect());
  int status = 0;
  for (const std::string& id : ids) {
    request.set_job(id);
    const auto changed = client.Change<pb::Job>(method, request);
    if (changed.ok()) continue;
    cli::Report(changed.error());
    status = 1;
    if (changed.error().code == ErrorCode::kUnavailable) break;
  }
  return status;
}

// TimeLimit=+30 and TimeLimit=-30 count from the limit that each job has.
Result<int> ShiftLimits(const Lines& words, pb::UpdateJobRequest request, int sign) {
  MUSTER_ASSIGN(const Lines ids, ExpandJobIds(Lines(words.begin() + 1, words.end())));
  if (ids.empty()) return Invalid("no job is named");
  MUSTER_ASSIGN(client::Client client, cli::Connect());
  const int64_t shift = sign * int64_t{request.time_limit_s()};
  for (const std::string& id : ids) {
    MUSTER_ASSIGN(const pb::Job job, client::GetJob(client, id, client::Detail::kBrief));
    const int64_t limit = job.spec().time_limit_s() + shift;
    if (job.spec().time_limit_s() == 0 || limit <= 0 || limit > UINT32_MAX)
      return Invalid(Format("the time limit of job {} cannot be shifted by that much, or it has none", id),
                     "give the new limit itself");
    request.set_job(id);
    request.set_time_limit_s(static_cast<uint32_t>(limit));
    MUSTER_TRY(client.Change<pb::Job>("UpdateJob", request));
  }
  return 0;
}

Result<int> UpdateJobs(ParsedFlags given) {
  int sign = 0;
  pb::UpdateJobRequest request;
  Lines words = {given.words[0]};
  for (const std::string& word : std::span(given.words).subspan(1)) {
    const std::string key = Lower(word.substr(0, word.find('=')));
    const std::string value = word.substr(std::min(key.size() + 1, word.size()));
    pb::JobSpec spec;
    if (key == "jobid" || key == "job") {
      if (!value.empty()) words.push_back(value);
    } else if (key == "timelimit" || key == "timelimit+" || key == "timelimit-") {
      const bool has_sign = value.starts_with('+') || value.starts_with('-');
      const char mark = has_sign ? value[0] : key.back();
      sign = (mark == '+' ? 1 : 0) - (mark == '-' ? 1 : 0);
      MUSTER_TRY(jobspec::SetJobOption(spec, "time", value.substr(has_sign ? 1 : 0)));
      request.set_time_limit_s(spec.time_limit_s());
    } else if (key == "priority" || key == "nice") {
      MUSTER_TRY(jobspec::SetJobOption(spec, "priority", value));
      request.set_priority(key == "nice" ? -spec.priority() : spec.priority());
    } else if (key == "reservation" || key == "reservationname") {
      request.set_reservation(Printable(value));
    } else if (key == "partition") {
      request.set_queue(Printable(value));
    } else if (word.find('=') == std::string::npos) {
      words.push_back(word);
    } else {
      return Invalid("cannot update " + Quoted(word),
                     "it takes JobId, with TimeLimit, Partition, Reservation, Priority or Nice");
    }
  }
  if (request.ByteSizeLong() == 0)
    return Invalid("there is nothing to change", "give TimeLimit, Partition, Reservation, Priority or Nice");
  if (sign != 0) return ShiftLimits(words, request, sign);
  given.words = words;
  return Change(given, "UpdateJob", request);
}

}  // namespace

std::vector<Flag> ScontrolFlags() {
  return {{.name = "oneliner", .letter = 'o', .help = "One line for each job or node"},
          {.name = "details", .letter = 'd'},
          {.name = "all", .letter = 'a'},
          {.name = "quiet", .letter = 'Q'}};
}

Result<int> Scontrol(const ParsedFlags& given) {
  const std::string verb = given.words.empty() ? "" : Lower(given.words[0]);
  if (verb == "show") {
    MUSTER_TRY(Show(given));
    return 0;
  }
  if (verb == "hold" || verb == "uhold") return Change(given, "HoldJob", pb::HoldJobRequest());
  if (verb == "write") return WriteScript(given);
  if (verb == "update") return UpdateJobs(given);
  if (verb == "release") return Change(given, "ReleaseJob", pb::ReleaseJobRequest());
  if (verb != "requeue" && verb != "requeuehold") {
    return Invalid(verb.empty() ? "there is no command" : "there is no command " + Quoted(verb),
                   "they are show, update, write, hold, release, requeue and requeuehold; `muster --help` "
                   "lists Muster's own");
  }
  // A job that requeues itself is told to stop before it has the answer.
  if (!GetEnv("MUSTER_JOB_ID").empty()) std::signal(SIGTERM, SIG_IGN);
  pb::RequeueJobRequest request;
  request.set_from_job(Printable(GetEnv("MUSTER_JOB_ID")));
  request.set_hold(verb == "requeuehold");
  return Change(given, "RequeueJob", request);
}

}  // namespace muster::slurm
