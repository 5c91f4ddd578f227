#include <algorithm>
#include <map>

#include "client/session/connect.h"
#include "client/slurm/commands.h"
#include "client/slurm/json.h"
#include "client/slurm/node_fields.h"
#include "client/slurm/reservations.h"
#include "client/slurm/selection.h"
#include "client/term/terminal.h"
#include "common/base/format.h"
#include "common/base/text.h"
#include "common/net/address.h"
#include "common/net/event_loop.h"
#include "jobspec/model/array.h"
#include "jobspec/model/hostlist.h"
#include "jobspec/model/limits.h"
#include "jobspec/model/slurm_variables.h"
#include "jobspec/model/spec.h"

namespace muster::slurm {
namespace {

using Lines = std::vector<std::string>;

std::string Record(Lines lines, const ParsedFlags& given) {
  std::erase(lines, "");
  for (std::string& line : lines) line = Printable(line);
  return given.Has("oneliner") ? Join(lines, " ") + "\n" : Join(lines, "\n   ") + "\n\n";
}

Lines Describe(const pb::Job& job) {
  const pb::JobSpec& spec = job.spec();
  const pb::SlurmSpec& slurm = spec.slurm();
  const Totals totals = TotalsOf(job);
  std::string array;
  if (job.has_array_id()) array = Format(" ArrayJobId={} ArrayTaskId={}", job.array_id(), job.array_index());
  if (job.has_array())
    array = Format(" ArrayJobId={} ArrayTaskId={}", job.id(),
                   job.state() == pb::JobState::PENDING ? job.array().unstarted() : job.array().skipped());
  if (OffsetOf(job))
    array = Format(" HetJobId={} HetJobOffset={}", WholeJobId(job.id()), OffsetOf(job).value_or(0));
  const ScriptFiles files = FilesOf(job);
  const Owner& owner = OwnerOf(job);
  return {
      Format("JobId={}{} JobName={}", RawId(job), array, JobName(job)),
      OffsetOf(job) ? "HetJobIdSet=" + HetIdSet(job) : "",
      owner.uid.empty()
          ? "UserId=" + job.user()
          : Format("UserId={}({}) GroupId={}({})", job.user(), owner.uid, owner.group, owner.gid),
      Format("Priority={} Nice={} Account={} QOS={}", spec.priority(), -spec.priority(), spec.project(),
             OrNull(slurm.qos())),
      Format("JobState={} Reason={} Dependency={}", StateName(job), ReasonName(job),
             OrNull(job.state() == pb::JobState::PENDING ? spec.dependency() : "")),
      Format("Requeue={:d} Restarts={} BatchFlag={:d} ExitCode={}", !slurm.no_requeue(), job.attempt(),
             !spec.alloc(), ExitText(job)),
      Format("RunTime={} TimeLimit={}", DurationText(ElapsedSeconds(job), true), LimitText(job, true)),
      Format("SubmitTime={} EligibleTime={}", TimeText(job.submitted_at(), "Unknown"),
             TimeText(EligibleTime(job), "Unknown")),
      Format("StartTime={} EndTime={}", TimeText(StartTime(job), "Unknown"),
             TimeText(EndTime(job), "Unknown")),
      Format("Partition={}", spec.queue()),
      Format("ReqNodeList={} ExcNodeList={}", OrNull(Join(spec.nodelist(), ",")),
             OrNull(Join(spec.exclude(), ","))),
      Format("NodeList={}", OrNull(NodeList(job))),
      NodeList(job).empty() ? "" : "BatchHost=" + job.replicas(0).host(),
      Format("NumNodes={} NumCPUs={} NumTasks={} CPUs/Task={}", totals.nodes, totals.cpus, totals.tasks,
             std::max(slurm.cpus_per_task(), 1U)),
      Format("TRES={}", Tres(totals)),
      Format("MinCPUsNode={} MinMemoryNode={}", spec.roles(0).cpus(), MemoryText(spec.roles(0).memory_mib())),
      Format("Features={}", OrNull(spec.roles(0).constraint())),
      spec.reservation().empty() ? "" : "Reservation=" + spec.reservation(),
      Format("Command={}", Command(job)),
      Format("WorkDir={}", spec.roles(0).chdir()),
      slurm.comment().empty() ? "" : "Comment=" + slurm.comment(),
      files.error.empty() ? "" : "StdErr=" + files.error,
      files.input.empty() ? "" : "StdIn=" + files.input,
      files.output.empty() ? "" : "StdOut=" + files.output,
      totals.milligpus > 0 ? "TresPerNode=" + GpusPerNode(job) : ""};
}

Lines Describe(const pb::Node& node, const Partitions& partitions) {
  return {Format("NodeName={}", node.host()),
          Format("CPUAlloc={0} CPUEfctv={1} CPUTot={1}", node.cpus_allocated(), node.cpus()),
          Format("AvailableFeatures={}", NodeFeatures(node)),
          Format("ActiveFeatures={}", NodeFeatures(node)),
          Format("Gres={} GresUsed={}", NodeGres(node), NodeGres(node, true)),
          Format("NodeAddr={} NodeHostName={} Version={}", node.address(), node.name(), node.version()),
          Format("RealMemory={} AllocMem={}", node.memory_mib(), node.memory_allocated_mib()),
          Format("State={}", Upper(NodeState(node))),
          Format("Partitions={}", partitions.NamesOf(node)),
          "CfgTRES=" + NodeTres(node, false),
          "AllocTRES=" + NodeTres(node, true),
          node.reason().empty() ? "" : "Reason=" + node.reason()};
}

Lines Describe(const Row& step) {
  return {Format("StepId={}{} UserId={} StartTime={}", RawId(step.job), step.suffix, OwnerOf(step.job).uid,
                 TimeText(step.start, "Unknown")),
          Format("State={} Partition={} NodeList={}", step.state, step.job.spec().queue(), step.nodes),
          Format("Nodes={} CPUs={} Tasks={} Name={}", step.totals.nodes, step.totals.cpus, step.totals.tasks,
                 step.name),
          "TRES=" + Tres(step.totals)};
}

Lines Describe(const pb::Queue& queue, const Partitions& partitions) {
  const Totals totals = partitions.TotalsOf(queue);
  return {
      "PartitionName=" + queue.name(),
      Format("AllowGroups=ALL AllowAccounts={} AllowQos=ALL",
             queue.projects().empty() ? "ALL" : Join(queue.projects(), ",")),
      Format("Default={} DefaultTime={} MaxTime={}", queue.name() == jobspec::kDefaultQueue ? "YES" : "NO",
             queue.default_time_s() > 0 ? DurationText(queue.default_time_s(), true) : "NONE",
             queue.max_time_s() > 0 ? DurationText(queue.max_time_s(), true) : "UNLIMITED"),
      "MaxNodes=UNLIMITED MinNodes=0 MaxCPUsPerNode=UNLIMITED",
      "Nodes=" + partitions.HostsOf(queue),
      Format("State=UP TotalCPUs={} TotalNodes={}", totals.cpus, totals.nodes),
      "TRES=" + Tres(totals)};
}

Lines Describe(const pb::ReservationView& view) {
  return {Format("ReservationName={} StartTime={} EndTime={} Duration={}", view.name(),
                 TimeText(view.start_at(), "Unknown"), TimeText(view.end_at(), "Unknown"),
                 DurationText(view.duration_s(), true)),
          Format("Nodes={} NodeCnt={} Flags={}", ReservedHosts(view), view.nodes_size(),
                 Join(ReservationFlags(view), ",")),
          Format("Users={} Accounts={} State={}", OrNull(Join(view.users(), ",")),
                 OrNull(Join(view.projects(), ",")), ReservationState(view))};
}

// Prints records as text or as JSON.
class Shown {
 public:
  Shown(const ParsedFlags& given, const char* key) : given_(given), listing_(key) {}

  template <typename... Subject>
  void Add(const Subject&... subject) {
    if (given_.Has("json")) return listing_.Add(ToOutput(subject...));
    text_ += Record(Describe(subject...), given_);
  }
  // `none` is the text for no records.
  Status Print(const char* none = "") {
    cli::Print(given_.Has("json") ? listing_.Text() : text_.empty() ? none : text_);
    return {};
  }

 private:
  const ParsedFlags& given_;
  JsonListing listing_;
  std::string text_;
};

Status ShowJobs(client::Client& client, const ParsedFlags& given, const std::string& id) {
  const auto rows = id.empty() ? AllRows(client, false) : RowsOf(client, id);
  if (IsMissing(rows)) return Invalid("Invalid job id specified");
  MUSTER_TRY(rows);
  Shown shown(given, "jobs");
  for (const pb::Job& job : *rows) shown.Add(job);
  return shown.Print("No jobs in the system\n");
}

Status ShowSteps(client::Client& client, const ParsedFlags& given, const std::string& list) {
  MUSTER_ASSIGN(const Lines ids, ExpandJobIds({list}));
  MUSTER_ASSIGN(const std::vector<pb::Job> jobs,
                ids.empty() ? AllRows(client, false) : RowsOfAll(client, ids));
  MUSTER_ASSIGN(const std::vector<Row> steps, RunningSteps(client, jobs, ids));
  if (steps.empty() && !ids.empty())
    return Invalid("Job step " + Printable(list) + " not found", "`sacct` shows those that have ended");
  Shown shown(given, "steps");
  for (const Row& step : steps) shown.Add(step);
  return shown.Print("No job steps in the system\n");
}

Status ShowNodes(client::Client& client, const ParsedFlags& given, const std::string& list) {
  MUSTER_ASSIGN(const Lines names, ExpandHostListAsIs(list));
  MUSTER_ASSIGN(const Partitions partitions, Partitions::List(client));
  Shown shown(given, "nodes");
  for (const pb::Node& node : partitions.nodes()) {
    if (names.empty()) shown.Add(node, partitions);
  }
  for (const std::string& name : names) {
    const auto node = std::ranges::find_if(partitions.nodes(), [&](const pb::Node& known) {
      return known.name() == name || known.host() == name;
    });
    if (node == partitions.nodes().end())
      return Invalid("Node " + Printable(name) + " not found", "`sinfo` lists them");
    shown.Add(*node, partitions);
  }
  return shown.Print();
}

Status ShowPartitions(client::Client& client, const ParsedFlags& given, const std::string& name) {
  MUSTER_ASSIGN(const Partitions partitions, Partitions::List(client));
  if (!name.empty() && std::ranges::count(partitions.queues(), name, &pb::Queue::name) == 0)
    return Invalid("Partition " + Printable(name) + " not found", "`sinfo` lists them");
  Shown shown(given, "partitions");
  for (const pb::Queue& queue : partitions.queues()) {
    if (name.empty() || name == queue.name()) shown.Add(queue, partitions);
  }
  return shown.Print();
}

Status ShowReservations(client::Client& client, const ParsedFlags& given, const std::string& name) {
  MUSTER_ASSIGN(const std::vector<pb::ReservationView> views, ListReservations(client));
  if (!name.empty() && std::ranges::count(views, name, &pb::ReservationView::name) == 0)
    return Invalid("Reservation " + Printable(name) + " not found", "`sinfo -T` lists them");
  Shown shown(given, "reservations");
  for (const pb::ReservationView& view : views) {
    if (name.empty() || name == view.name()) shown.Add(view);
  }
  return shown.Print("No reservations in the system\n");
}

// The host in the URL of the scheduler that answers.
std::string LeaderHost(const pb::Cluster& cluster) {
  const auto address = net::ParseHostPort(cluster.url().substr(cluster.url().rfind('/') + 1));
  return address.ok() ? address->host : "localhost";
}

// The settings that programs look for, with the values under which Slurm would behave as Muster does.
Status ShowConfig(client::Client& client, const ParsedFlags& given, const std::string& only) {
  if (given.Has("json")) return Invalid("the configuration has no form in JSON", "drop --json");
  MUSTER_ASSIGN(const pb::Cluster cluster, client.Call<pb::Cluster>("GetCluster", pb::GetClusterRequest()));
  const std::map<std::string, std::string> settings = {
      {"AccountingStorageType", "accounting_storage/slurmdbd"},
      {"AccountingStorageTRES", "cpu,mem,node,gres/gpu"},
      {"ClusterName", std::string(jobspec::kSlurmClusterName)},
      {"DefMemPerNode", "UNLIMITED"},
      {"GresTypes", "gpu,shard"},
      {"JobRequeue", "1"},
      {"KillWait", Format("{} sec", jobspec::kDefaultGraceSeconds)},
      {"MaxArraySize", std::to_string(jobspec::kMaxArraySize)},
      {"MaxStepCount", std::to_string(jobspec::kMaxSteps)},
      {"MaxTasksPerNode", std::to_string(jobspec::kMaxProcsPerReplica)},
      {"MinJobAge", Format("{} sec", cluster.keep_jobs_for_s())},
      {"MpiDefault", "pmix"},
      {"SLURM_VERSION", std::string(kImitatedVersion)},
      {"SchedulerType", "sched/backfill"},
      {"SelectType", "select/cons_tres"},
      {"SelectTypeParameters", "CR_CPU_MEMORY"},
      {"SlurmctldHost[0]", LeaderHost(cluster)}};
  if (only.empty())
    cli::Print(Format("Configuration data as of {}\n", TimeText(ToTimestamp(WallMicros()), "")));
  for (const auto& [name, value] : settings) {
    if (only.empty() || Lower(only) == Lower(name)) cli::Print(Format("{:23} = {}\n", name, value));
  }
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

}  // namespace

Status ScontrolShow(const ParsedFlags& given) {
  const std::string entity = given.words.size() > 1 ? given.words[1] : "";
  const size_t equals = entity.find('=');
  const std::string what = Lower(entity.substr(0, equals));
  const std::string which =
      equals != std::string::npos
          ? entity.substr(equals + 1)
          : Join(std::span(given.words).subspan(std::min<size_t>(2, given.words.size())), ",");
  if (what == "hostname" || what == "hostnames" || what == "hostlist" || what == "hostlistsorted")
    return ShowHosts(what, which);
  using Show = Status (*)(client::Client&, const ParsedFlags&, const std::string&);
  for (const auto& [start, show] : {std::pair<const char*, Show>("job", ShowJobs),
                                    {"step", ShowSteps},
                                    {"node", ShowNodes},
                                    {"part", ShowPartitions},
                                    {"res", ShowReservations},
                                    {"conf", ShowConfig}}) {
    if (!what.starts_with(start)) continue;
    MUSTER_ASSIGN(client::Client client, cli::Connect());
    return show(client, given, which);
  }
  return Invalid(
      "cannot show " + Quoted(what),
      "it shows job, step, node, partition, reservation, config, hostnames, hostlist and hostlistsorted");
}

Result<int> ScontrolPing(const ParsedFlags& given) {
  MUSTER_ASSIGN(client::Client client, cli::Connect());
  const auto cluster = client.Call<pb::Cluster>("GetCluster", pb::GetClusterRequest(),
                                                net::MonotonicNow() + std::chrono::seconds(10));
  if (!cluster.ok()) cli::Report(cluster.error());
  pb::slurm::Ping ping;
  ping.set_hostname(cluster.ok() ? LeaderHost(*cluster) : client.place());
  ping.set_pinged(cluster.ok() ? "UP" : "DOWN");
  ping.set_mode("primary");
  JsonListing listing("pings");
  listing.Add(ping);
  cli::Print(given.Has("json") ? listing.Text()
                               : Format("Slurmctld(primary) at {} is {}\n", ping.hostname(), ping.pinged()));
  return cluster.ok() ? 0 : 1;
}

}  // namespace muster::slurm
