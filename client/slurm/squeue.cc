#include <algorithm>
#include <array>
#include <ctime>
#include <ranges>

#include "client/requests/jobs.h"
#include "client/session/connect.h"
#include "client/slurm/columns.h"
#include "client/slurm/commands.h"
#include "client/slurm/job_fields.h"
#include "client/slurm/selection.h"
#include "client/term/terminal.h"
#include "common/base/format.h"
#include "common/base/text.h"
#include "common/config/flags.h"
#include "jobspec/model/hostlist.h"
#include "jobspec/model/spec.h"

namespace muster::slurm {
namespace {

using std::to_string;
using Job = const pb::Job&;

struct Field {
  FieldName name;
  std::string (*text)(Job);
};

std::string OrNull(const std::string& text) { return text.empty() ? "(null)" : text; }

std::string Hosts(const google::protobuf::RepeatedPtrField<std::string>& names) {
  return CompressHostList(std::vector(names.begin(), names.end()));
}

std::string ArrayIndex(Job job) {
  if (job.has_array_index()) return to_string(job.array_index());
  const std::string id = JobId(job);
  return job.has_array() ? id.substr(id.find('[') + 1, id.find(']') - id.find('[') - 1) : "N/A";
}

const auto kFields = std::to_array<Field>({
    {{'i', "jobarrayid", "JOBID"}, JobId},
    {{'A', "jobid", "JOBID"}, [](Job j) { return j.number() != 0 ? to_string(j.number()) : j.array_id(); }},
    {{'F', "arrayjobid", "ARRAY_JOB_ID"}, [](Job j) { return j.has_array_id() ? j.array_id() : j.id(); }},
    {{'K', "arraytaskid", "ARRAY_TASK_ID"}, ArrayIndex},
    {{'j', "name", "NAME"}, JobName},
    {{'u', "username", "USER"}, [](Job j) { return j.user(); }},
    {{'a', "account", "ACCOUNT"}, [](Job j) { return j.spec().project(); }},
    {{'P', "partition", "PARTITION"}, [](Job j) { return j.spec().queue(); }},
    {{'q', "qos", "QOS"}, [](Job) { return OrNull(""); }},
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
});

std::string TextOf(Job job, std::string_view name) {
  return std::ranges::find(kFields, name, [](const Field& field) { return field.name.name; })->text(job);
}

// Numbers, ids and durations sort by their length first.
Status Sort(const std::string& order, std::span<const FieldName> names, std::vector<pb::Job>& rows) {
  auto keys = Split(order, ',');
  for (std::string_view key : std::views::reverse(keys)) {
    const bool falls = key.starts_with('-');
    if (falls || key.starts_with('+')) key.remove_prefix(1);
    const auto field = key.size() == 1 ? std::ranges::find(names, key[0], &FieldName::letter) : names.end();
    if (field == names.end())
      return Invalid("--sort: there is no field " + Quoted(key), "use the letters of --format, as in u,-i");
    const auto rank = [&](Job job) {
      if (key == "i")
        return Format("{:020}{:010}", *ParseDigits(job.has_array_id() ? job.array_id() : job.id()),
                      job.array_index());
      const std::string text = TextOf(job, field->name);
      return Format("{:04}{}",
                    text.find_first_not_of("0123456789:-") == std::string::npos ? text.size() : 9999, text);
    };
    std::ranges::stable_sort(rows,
                             [&](Job a, Job b) { return falls ? rank(b) < rank(a) : rank(a) < rank(b); });
  }
  return {};
}

Result<std::vector<pb::Job>> FindRows(client::Client& client, const ParsedFlags& given) {
  const auto is_unfinished = [](const std::string& state) {
    return Upper(state).starts_with('P') || Upper(state).starts_with('R') || Upper(state) == "CG" ||
           Upper(state) == "COMPLETING";
  };
  std::vector<std::string> lists = given.words;
  if (given.Has("jobs") && given.Value("jobs") != "true") lists.push_back(given.Value("jobs"));
  MUSTER_ASSIGN(const std::vector<std::string> ids, ExpandJobIds(lists));
  if (ids.empty()) return AllRows(client, !std::ranges::all_of(given.List("states"), is_unfinished));
  std::vector<pb::Job> rows;
  for (const std::string& id : ids) {
    auto found = RowsOf(client, id);
    if (IsMissing(found) && ids.size() == 1) return Invalid("Invalid job id specified");
    if (IsMissing(found)) continue;
    MUSTER_TRY(found);
    std::ranges::move(*found, std::back_inserter(rows));
  }
  return rows;
}

}  // namespace

std::vector<Flag> SqueueFlags() {
  return {{"jobs", 'j', "job", "ID,...", "Only these jobs", "true"},
          {"user", 'u', "users", "NAME,...", "Only these users'"},
          {.name = "me", .help = "Only yours"},
          {"states", 't', "state", "STATE,...", "Only in these states, or all (default: unfinished ones)"},
          {"name", 'n', "", "NAME,...", "Only of these names"},
          {"account", 'A', "", "NAME,...", "Only of these projects"},
          {"partition", 'p', "", "NAME,...", "Only in these queues"},
          {"nodelist", 'w', "nodes", "NODES", "Only on these nodes"},
          {"format", 'o', "", "FORMAT", "Fields by letter, as in '%.10i %j'"},
          {"Format", 'O', "", "FIELDS", "Fields by name, as in JobID:10,Name"},
          {"sort", 'S', "", "LETTERS", "The order, as in u,-i"},
          {.name = "noheader", .letter = 'h', .help = "No headings"},
          {.name = "long", .letter = 'l', .help = "More fields"},
          {.name = "start", .help = "Waiting jobs, with their expected starts"},
          {.name = "array", .letter = 'r', .help = "A line for each element of an array"},
          {.name = "all", .letter = 'a'}};
}

Result<int> Squeue(const ParsedFlags& given) {
  if (!given.Has("jobs")) MUSTER_TRY(ExpectNoWords(given));
  std::vector<FieldName> names(kFields.size());
  std::ranges::transform(kFields, names.begin(), &Field::name);
  std::string format = given.Has("format") ? given.Value("format") : GetEnv("SQUEUE_FORMAT");
  if (given.Has("long") && !given.Has("format")) format = "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R";
  if (given.Has("start") && !given.Has("format")) format = "%.18i %.9P %.8j %.8u %.2t %.19S %.6D %R";
  if (format.empty()) format = "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R";
  MUSTER_ASSIGN(const std::vector<Column> columns,
                given.Has("Format") ? ParseNames(given.Value("Format"), names) : ParseLetters(format, names));
  MUSTER_ASSIGN(client::Client client, cli::Connect());
  MUSTER_ASSIGN(std::vector<pb::Job> rows, FindRows(client, given));
  MUSTER_TRY(Filter(client, given, rows));
  if (!given.Has("states")) std::erase_if(rows, [](Job job) { return jobspec::IsFinal(job.state()); });
  if (given.Has("start")) std::erase_if(rows, [](Job job) { return job.state() != pb::JobState::PENDING; });
  if (given.Has("array")) rows = Unfold(std::move(rows));
  std::ranges::stable_partition(rows, [](Job job) { return job.state() == pb::JobState::PENDING; });
  if (given.Has("sort")) MUSTER_TRY(Sort(given.Value("sort"), names, rows));

  const time_t now = std::time(nullptr);
  std::string text =
      given.Has("noheader") ? "" : (given.Has("long") ? std::ctime(&now) : "") + FormatHeadings(columns);
  for (Job job : rows)
    text +=
        FormatRow(columns, [&](const FieldName& field) { return kFields[&field - names.data()].text(job); });
  cli::Print(text);
  return 0;
}

}  // namespace muster::slurm
