#include "client/slurm/queue_fields.h"

#include <algorithm>
#include <array>

#include "common/base/format.h"
#include "common/base/text.h"
#include "jobspec/model/hostlist.h"
#include "jobspec/model/slurm_variables.h"

namespace muster::slurm {
namespace {

using std::to_string;
using Job = const pb::Job&;

std::string Hosts(const google::protobuf::RepeatedPtrField<std::string>& names) {
  return CompressHostList(std::vector(names.begin(), names.end()));
}

std::string ArrayIndex(Job job) {
  if (job.has_array_index()) return to_string(job.array_index());
  const std::string id = JobId(job);
  return job.has_array() ? id.substr(id.find('[') + 1, id.find(']') - id.find('[') - 1) : "N/A";
}

std::string HetIds(Job job) { return OffsetOf(job) ? HetIdSet(job) : "N/A"; }

// "gres:gpu:2", as the job has asked.
std::string GpusAsked(uint32_t count) { return count > 0 ? Format("gres:gpu:{}", count) : "N/A"; }

// Fills `names` from `fields`. The columns point into it.
template <typename Fields>
Result<std::vector<Column>> ReadColumns(const ParsedFlags& given, const std::string& usual,
                                        const Fields& fields, std::vector<FieldName>& names) {
  for (const auto& each : fields) names.push_back(each.name);
  return given.Has("Format") ? ParseNames(given.Value("Format"), names)
                             : ParseLetters(given.Has("format") ? given.Value("format") : usual, names);
}

struct StepField {
  FieldName name;
  std::string (*text)(const Row&);
};

using Step = const Row&;
const auto kStepFields = std::to_array<StepField>({
    {{'i', "stepid", "STEPID"},
     [](Step s) { return (OffsetOf(s.job) ? RawId(s.job) : s.job.id()) + s.suffix; }},
    {{0, "jobid", "JOBID"}, [](Step s) { return RawId(s.job); }},
    {{'j', "stepname", "NAME"}, [](Step s) { return s.name; }},
    {{0, "stepstate", "STATE"}, [](Step s) { return s.state; }},
    {{'P', "partition", "PARTITION"}, [](Step s) { return s.job.spec().queue(); }},
    {{'u', "username", "USER"}, [](Step s) { return s.job.user(); }},
    {{'U', "userid", "USER"}, [](Step s) { return OwnerOf(s.job).uid; }},
    {{'M', "timeused", "TIME"}, [](Step s) { return DurationText(s.Elapsed(), false); }},
    {{'S', "starttime", "START_TIME"}, [](Step s) { return TimeText(s.start, "N/A"); }},
    {{'N', "nodes", "NODELIST"}, [](Step s) { return s.nodes; }},
    {{0, "nodelist", "NODELIST"}, [](Step s) { return s.nodes; }},
    {{'A', "numtasks", "TASKS"}, [](Step s) { return to_string(s.totals.tasks); }},
    {{0, "numcpus", "NUM_CPUS"}, [](Step s) { return to_string(s.totals.cpus); }},
});

}  // namespace

const std::vector<JobField>& JobFields() {
  static const std::vector<JobField> fields = {
      {{'i', "jobarrayid", "JOBID"}, JobId},
      {{'A', "jobid", "JOBID"}, RawId},
      {{'F', "arrayjobid", "ARRAY_JOB_ID"}, [](Job j) { return j.has_array_id() ? j.array_id() : RawId(j); }},
      {{'K', "arraytaskid", "ARRAY_TASK_ID"}, ArrayIndex},
      {{'j', "name", "NAME"}, JobName},
      {{'u', "username", "USER"}, [](Job j) { return j.user(); }},
      {{'a', "account", "ACCOUNT"}, [](Job j) { return j.spec().project(); }},
      {{'P', "partition", "PARTITION"}, [](Job j) { return j.spec().queue(); }},
      {{'q', "qos", "QOS"}, [](Job j) { return OrNull(j.spec().slurm().qos()); }},
      {{'v', "reservation", "RESERVATION"}, [](Job job) { return OrNull(job.spec().reservation()); }},
      {{'t', "statecompact", "ST"}, [](Job j) { return ShortState(StateName(j)); }},
      {{'T', "state", "STATE"}, StateName},
      {{'r', "reason", "REASON"}, ReasonName},
      {{'R', "reasonlist", "NODELIST(REASON)"},
       [](Job j) {
         return j.state() == pb::JobState::PENDING || j.state() == pb::JobState::FAILED
                    ? "(" + ReasonName(j) + ")"
                    : NodeList(j);
       }},
      {{'N', "nodelist", "NODELIST"}, NodeList},
      {{'B', "batchhost", "EXEC_HOST"},
       [](Job j) { return NodeList(j).empty() ? "n/a" : j.replicas(0).host(); }},
      {{'M', "timeused", "TIME"}, [](Job j) { return DurationText(ElapsedSeconds(j), false); }},
      {{'l', "timelimit", "TIME_LIMIT"}, [](Job j) { return LimitText(j, false); }},
      {{'L', "timeleft", "TIME_LEFT"},
       [](Job j) {
         return j.spec().time_limit_s() == 0
                    ? "UNLIMITED"
                    : DurationText(std::max<int64_t>(j.spec().time_limit_s() - ElapsedSeconds(j), 0), false);
       }},
      {{'V', "submittime", "SUBMIT_TIME"}, [](Job j) { return TimeText(j.submitted_at(), "N/A"); }},
      {{'S', "starttime", "START_TIME"}, [](Job j) { return TimeText(StartTime(j), "N/A"); }},
      {{'e', "endtime", "END_TIME"}, [](Job j) { return TimeText(EndTime(j), "N/A"); }},
      {{'D', "numnodes", "NODES"}, [](Job j) { return to_string(TotalsOf(j).nodes); }},
      {{'C', "numcpus", "CPUS"}, [](Job j) { return to_string(TotalsOf(j).cpus); }},
      {{0, "numtasks", "TASKS"}, [](Job j) { return to_string(TotalsOf(j).tasks); }},
      {{'c', "mincpus", "MIN_CPUS"}, [](Job j) { return to_string(j.spec().roles(0).cpus()); }},
      {{'m', "minmemory", "MIN_MEMORY"}, [](Job j) { return MemoryText(j.spec().roles(0).memory_mib()); }},
      {{'b', "tres-per-node", "TRES_PER_NODE"}, GpusPerNode},
      {{0, "gres", "TRES_PER_NODE"}, GpusPerNode},
      {{0, "tres-alloc", "TRES_ALLOC"}, [](Job j) { return Tres(TotalsOf(j)); }},
      {{'E', "dependency", "DEPENDENCY"},
       [](Job j) { return OrNull(j.state() == pb::JobState::PENDING ? j.spec().dependency() : ""); }},
      {{'Q', "prioritylong", "PRIORITY"}, [](Job j) { return to_string(j.spec().priority()); }},
      {{'p', "priority", "PRIORITY"}, [](Job j) { return to_string(j.spec().priority()); }},
      {{'y', "nice", "NICE"}, [](Job j) { return to_string(-j.spec().priority()); }},
      {{'k', "comment", "COMMENT"}, [](Job j) { return OrNull(j.spec().slurm().comment()); }},
      {{'o', "command", "COMMAND"}, Command},
      {{'Z', "workdir", "WORK_DIR"}, [](Job j) { return j.spec().roles(0).chdir(); }},
      {{'f', "feature", "FEATURES"}, [](Job j) { return OrNull(j.spec().roles(0).constraint()); }},
      {{'n', "reqnodes", "REQ_NODES"}, [](Job j) { return Hosts(j.spec().nodelist()); }},
      {{'x', "excnodes", "EXC_NODES"}, [](Job j) { return Hosts(j.spec().exclude()); }},
      {{0, "restartcnt", "RESTART_COUNT"}, [](Job j) { return to_string(j.attempt()); }},
      {{'U', "userid", "UID"}, [](Job j) { return OwnerOf(j).uid; }},
      {{'G', "groupid", "GROUP"}, [](Job j) { return OwnerOf(j).gid; }},
      {{'g', "groupname", "GROUP"}, [](Job j) { return OwnerOf(j).group; }},
      {{'h', "oversubscribe", "OVER_SUBSCRIBE"},
       [](Job j) { return std::string(j.spec().roles(0).exclusive() ? "NO" : "OK"); }},
      {{0, "exclusive", "EXCLUSIVE"},
       [](Job j) { return std::string(j.spec().roles(0).exclusive() ? "NODE" : "NO"); }},
      {{'w', "wckey", "WCKEY"}, [](Job j) { return OrNull(j.spec().slurm().wckey()); }},
      {{'W', "licenses", "LICENSES"}, [](Job j) { return OrNull(j.spec().slurm().licenses()); }},
      {{0, "hetjobid", "HET_JOB_ID"}, [](Job j) { return OffsetOf(j) ? WholeJobId(j.id()) : "N/A"; }},
      {{0, "hetjoboffset", "HET_JOB_OFFSET"},
       [](Job j) { return OffsetOf(j) ? to_string(OffsetOf(j).value_or(0)) : "N/A"; }},
      {{0, "hetjobidset", "HET_JOB_ID_SET"}, HetIds},
      {{0, "eligibletime", "ELIGIBLE_TIME"}, [](Job j) { return TimeText(EligibleTime(j), "N/A"); }},
      {{0, "accruetime", "ACCRUE_TIME"}, [](Job j) { return TimeText(EligibleTime(j), "N/A"); }},
      {{0, "pendingtime", "PENDING_TIME"}, [](Job j) { return to_string(PendingSeconds(j)); }},
      {{0, "batchflag", "BATCH_FLAG"}, [](Job j) { return Format("{:d}", !j.spec().alloc()); }},
      {{0, "requeue", "REQUEUE"}, [](Job j) { return Format("{:d}", !j.spec().slurm().no_requeue()); }},
      {{0, "exit_code", "EXIT_CODE"}, [](Job j) { return to_string(WaitStatus(j)); }},
      {{0, "derivedec", "DERIVED_EC"}, [](Job j) { return to_string(WaitStatus(j)); }},
      {{0, "maxcpus", "MAX_CPUS"}, [](Job j) { return to_string(TotalsOf(j).cpus); }},
      {{0, "maxnodes", "MAX_NODES"}, [](Job j) { return to_string(TotalsOf(j).nodes); }},
      {{0, "ntpernode", "NTASKS_PER_NODE"},
       [](Job j) { return to_string(j.spec().slurm().tasks_per_node()); }},
      {{0, "cpus-per-task", "CPUS_PER_TASK"},
       [](Job j) { return to_string(std::max(j.spec().slurm().cpus_per_task(), 1U)); }},
      {{0, "cpus-per-tres", "CPUS_PER_TRES"},
       [](Job j) { return GpusAsked(j.spec().slurm().cpus_per_gpu()); }},
      {{0, "mem-per-tres", "MEM_PER_TRES"},
       [](Job j) { return GpusAsked(static_cast<uint32_t>(j.spec().slurm().memory_per_gpu_mib())); }},
      {{0, "tres-per-job", "TRES_PER_JOB"}, [](Job j) { return GpusAsked(j.spec().slurm().gpus()); }},
      {{0, "tres-per-task", "TRES_PER_TASK"},
       [](Job j) { return GpusAsked(j.spec().slurm().gpus_per_task()); }},
      {{0, "stdout", "STDOUT"}, [](Job j) { return FilesOf(j).output; }},
      {{0, "stderr", "STDERR"}, [](Job j) { return FilesOf(j).error; }},
      {{0, "stdin", "STDIN"}, [](Job j) { return FilesOf(j).input; }},
      {{0, "cluster", "CLUSTER"}, nullptr, jobspec::kSlurmClusterName},
      // What Slurm shows for a job that has not asked for these.
      {{'d', "mintmpdisk", "MIN_TMP_DISK"}, nullptr, "0"},
      {{'H', "sockets", "SOCKETS_PER_NODE"}, nullptr, "*"},
      {{'I', "cores", "CORES_PER_SOCKET"}, nullptr, "*"},
      {{'J', "threads", "THREADS_PER_CORE"}, nullptr, "*"},
      {{'z', "sct", "S:C:T"}, nullptr, "*:*:*"},
      {{'O', "contiguous", "CONTIGUOUS"}, nullptr, "0"},
      {{'X', "corespec", "CORE_SPEC"}, nullptr, "N/A"},
      {{'Y', "schednodes", "SCHEDNODES"}, nullptr, "(null)"},
      {{0, "admin_comment", "ADMIN_COMMENT"}, nullptr, "(null)"},
      {{0, "allocnodes", "ALLOC_NODES"}, nullptr, "N/A"},
      {{0, "allocsid", "ALLOC_SID"}, nullptr, "0"},
      {{0, "associd", "ASSOC_ID"}, nullptr, "0"},
      {{0, "boardspernode", "BOARDS_PER_NODE"}, nullptr, "0"},
      {{0, "burstbuffer", "BURST_BUFFER"}, nullptr, "(null)"},
      {{0, "burstbufferstate", "BURST_BUFFER_STATE"}, nullptr, "(null)"},
      {{0, "clusterfeature", "CLUSTER_FEATURES"}, nullptr, "(null)"},
      {{0, "container", "CONTAINER"}, nullptr, "(null)"},
      {{0, "containerid", "CONTAINER_ID"}, nullptr, "(null)"},
      {{0, "cronjob", "CRON_JOB"}, nullptr, "No"},
      {{0, "deadline", "DEADLINE"}, nullptr, "N/A"},
      {{0, "delayboot", "DELAY_BOOT"}, nullptr, "0:00"},
      {{0, "lastschedeval", "LAST_SCHED_EVAL"}, nullptr, "N/A"},
      {{0, "licensesalloc", "LICENSES_ALLOC"}, nullptr, "(null)"},
      {{0, "mcslabel", "MCSLABEL"}, nullptr, "(null)"},
      {{0, "mintime", "TIME_MIN"}, nullptr, "0:00"},
      {{0, "network", "NETWORK"}, nullptr, "(null)"},
      {{0, "ntperboard", "NTASKS_PER_BOARD"}, nullptr, "0"},
      {{0, "ntpercore", "NTASKS_PER_CORE"}, nullptr, "N/A"},
      {{0, "ntpersocket", "NTASKS_PER_SOCKET"}, nullptr, "N/A"},
      {{0, "origin", "ORIGIN"}, nullptr, "NA"},
      {{0, "originraw", "ORIGIN_RAW"}, nullptr, "NA"},
      {{0, "preempttime", "PREEMPT_TIME"}, nullptr, "N/A"},
      {{0, "prefer", "PREFER"}, nullptr, "(null)"},
      {{0, "profile", "PROFILE"}, nullptr, "NotSet"},
      {{0, "reboot", "REBOOT"}, nullptr, "0"},
      {{0, "reqswitch", "REQ_SWITCH"}, nullptr, "0"},
      {{0, "resizetime", "RESIZE_TIME"}, nullptr, "N/A"},
      {{0, "resvport", "RESERVED_PORTS"}, nullptr, "(null)"},
      {{0, "runtime", "RUNTIME"}, nullptr, "(null)"},
      {{0, "segmentsize", "SEGMENT_SIZE"}, nullptr, "N/A"},
      {{0, "siblingsactive", "ACTIVE_SIBLINGS"}, nullptr, "NA"},
      {{0, "siblingsactiveraw", "ACTIVE_SIBLINGS_RAW"}, nullptr, "NA"},
      {{0, "siblingsviable", "VIABLE_SIBLINGS"}, nullptr, "NA"},
      {{0, "siblingsviableraw", "VIABLE_SIBLINGS_RAW"}, nullptr, "NA"},
      {{0, "sluid", "SLUID"}, nullptr, "N/A"},
      {{0, "sperboard", "SOCKETS_PER_BOARD"}, nullptr, "0"},
      {{0, "system_comment", "SYSTEM_COMMENT"}, nullptr, "(null)"},
      {{0, "tres-bind", "TRES_BIND"}, nullptr, "N/A"},
      {{0, "tres-freq", "TRES_FREQ"}, nullptr, "N/A"},
      {{0, "tres-per-socket", "TRES_PER_SOCKET"}, nullptr, "N/A"},
      {{0, "wait4switch", "WAIT4SWITCH"}, nullptr, "0:00"},
  };
  return fields;
}

Result<std::string> JobTable(const ParsedFlags& given, const std::string& usual,
                             std::span<const JobField> fields, const std::vector<pb::Job>& rows) {
  std::vector<FieldName> names;
  MUSTER_ASSIGN(const std::vector<Column> columns, ReadColumns(given, usual, fields, names));
  const auto text_of = [&](size_t row, const FieldName& name) {
    const JobField& field = fields[&name - names.data()];
    if (given.Has("noconvert") && name.name == "minmemory")
      return Format("{}M", rows[row].spec().roles(0).memory_mib());
    return field.text != nullptr ? field.text(rows[row]) : std::string(field.constant);
  };
  MUSTER_ASSIGN(const std::vector<size_t> order,
                SortedRows(given.Value("sort"), names, rows.size(), [&](size_t row, const FieldName& name) {
                  Job job = rows[row];
                  return name.name == "jobarrayid"
                             ? Format("{}{:010}", job.has_array_id() ? job.array_id() : RawId(job),
                                      job.array_index())
                         : name.name == "minmemory" ? to_string(job.spec().roles(0).memory_mib())
                                                    : text_of(row, name);
                }));
  std::string text = given.Has("noheader") ? "" : FormatHeadings(columns);
  for (const size_t row : order) text += FormatRow(columns, std::bind_front(text_of, row));
  return text;
}

Result<std::string> StepTable(const ParsedFlags& given, const std::string& usual,
                              const std::vector<Row>& steps) {
  std::vector<FieldName> names;
  MUSTER_ASSIGN(const std::vector<Column> columns, ReadColumns(given, usual, kStepFields, names));
  const auto text_of = [&](size_t row, const FieldName& name) {
    return kStepFields.at(&name - names.data()).text(steps[row]);
  };
  MUSTER_ASSIGN(const std::vector<size_t> order,
                SortedRows(given.Value("sort"), names, steps.size(), text_of));
  std::string text = given.Has("noheader") ? "" : FormatHeadings(columns);
  for (const size_t row : order) text += FormatRow(columns, std::bind_front(text_of, row));
  return text;
}

}  // namespace muster::slurm
