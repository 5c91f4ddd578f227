#include <algorithm>
#include <ctime>

#include "client/session/connect.h"
#include "client/slurm/commands.h"
#include "client/slurm/json.h"
#include "client/slurm/queue_fields.h"
#include "client/slurm/selection.h"
#include "client/term/terminal.h"
#include "common/base/text.h"
#include "jobspec/model/spec.h"

namespace muster::slurm {
namespace {

// The values of --jobs and --steps are optional, so they may also follow as words.
Result<Args> NamedIds(const ParsedFlags& given) {
  if (!given.Has("jobs") && !given.Has("steps")) MUSTER_TRY(ExpectNoWords(given));
  Args lists = given.words;
  for (const char* flag : {"jobs", "steps"}) {
    if (given.Has(flag) && given.Value(flag) != "true") lists.push_back(given.Value(flag));
  }
  return ExpandJobIds(lists);
}

Result<std::vector<pb::Job>> FindQueued(client::Client& client, const ParsedFlags& given, const Args& ids) {
  const auto is_unfinished = [](const std::string& state) {
    static const Args names = {"PD",         "PENDING", "R",           "RUNNING", "CG",
                               "COMPLETING", "CF",      "CONFIGURING", "S",       "SUSPENDED"};
    return std::ranges::count(names, Upper(state)) != 0;
  };
  MUSTER_ASSIGN(std::vector<pb::Job> rows,
                ids.empty() ? AllRows(client, !std::ranges::all_of(given.List("states"), is_unfinished))
                            : RowsOfAll(client, ids));
  if (rows.empty() && ids.size() == 1) return Invalid("Invalid job id specified");
  MUSTER_TRY(Filter(client, given, rows));
  MUSTER_ASSIGN(const int64_t least, ReadSeconds(given, "running-over", -1));
  MUSTER_ASSIGN(const int64_t most, ReadSeconds(given, "running-under", INT64_MAX));
  const bool only_running = given.Has("running-over") || given.Has("running-under");
  // Programs ask for a job's state alone in order to learn that it has ended.
  const bool only_unfinished = !given.Has("states") && (!given.Has("only-job-state") || ids.empty());
  std::erase_if(rows, [&](const pb::Job& job) {
    return (only_unfinished && jobspec::IsFinal(job.state())) ||
           (given.Has("start") && job.state() != pb::JobState::PENDING) ||
           (only_running &&
            (StateName(job) != "RUNNING" || ElapsedSeconds(job) <= least || ElapsedSeconds(job) >= most));
  });
  if (given.Has("array")) rows = Unfold(std::move(rows));
  std::ranges::stable_partition(rows,
                                [](const pb::Job& job) { return job.state() == pb::JobState::PENDING; });
  return rows;
}

std::string UsualLetters(const ParsedFlags& given) {
  if (given.Has("start")) return "%.18i %.9P %.8j %.8u %.2t %.19S %.6D %R";
  if (given.Has("long")) return "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R";
  if (given.Has("only-job-state")) return "%.18i %.2t";
  return "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R";
}

Result<std::string> Listing(client::Client& client, const ParsedFlags& given, const Args& ids,
                            const std::vector<pb::Job>& rows) {
  MUSTER_ASSIGN(const std::vector<Row> steps,
                given.Has("steps") ? RunningSteps(client, rows, ids) : std::vector<Row>());
  if (!given.Has("json")) {
    return given.Has("steps") ? StepTable(given, "%.15i %.8j %.9P %.8u %.9M %N", steps)
                              : JobTable(given, UsualLetters(given), JobFields(), rows);
  }
  JsonListing listing(given.Has("steps") ? "steps" : "jobs");
  for (const Row& step : steps) listing.Add(ToOutput(step));
  for (const pb::Job& job : rows) {
    if (!given.Has("steps")) listing.Add(ToOutput(job));
  }
  return listing.Text();
}

}  // namespace

QueryFlags SqueueFlags() {
  return {{{"jobs", 'j', "job", "ID,...", "Only these jobs", "true"},
           {"steps", 's', "", "JOB.STEP,...", "Steps, in place of jobs", "true"},
           {"user", 'u', "users", "NAME,...", "Only these users'"},
           {.name = "me", .help = "Only yours"},
           {.name = "notme", .help = "Only others'"},
           {"states", 't', "state", "STATE,...", "Only in these states, or all (default: unfinished ones)"},
           {"name", 'n', "", "NAME,...", "Only of these names"},
           {"account", 'A', "", "NAME,...", "Only of these projects"},
           {"partition", 'p', "", "NAME,...", "Only in these queues"},
           {"reservation", 'R', "", "NAME,...", "Only in these reservations"},
           {"qos", 'q', "", "NAME,...", "Only those that were submitted with this --qos"},
           {"licenses", 'L', "", "NAME,...", "Only those that were submitted with these --licenses"},
           {"nodelist", 'w', "nodes", "NODES", "Only on these nodes"},
           {"running-over", 0, "", "TIME", "Only those that have run for longer"},
           {"running-under", 0, "", "TIME", "Only those that have run for less"},
           {"format", 'o', "", "FORMAT", "Fields by letter, as in '%.10i %j'"},
           {"Format", 'O', "", "FIELDS", "Fields by name, as in JobID:10,Name"},
           {"sort", 'S', "", "LETTERS", "The order, as in u,-i"},
           {.name = "noheader", .letter = 'h', .help = "No headings"},
           {.name = "long", .letter = 'l', .help = "More fields"},
           {.name = "only-job-state", .help = "Only ids and states, also of named jobs that have ended"},
           {.name = "start", .help = "Waiting jobs, with their expected starts"},
           {.name = "array", .letter = 'r', .help = "A line for each element of an array"},
           {.name = "noconvert", .help = "Memory in MiB"},
           JsonFlag(),
           IterateFlag(),
           ClustersFlag(),
           {"all", 'a'},
           {"priority", 'P'},
           {"expand-patterns"},
           {"federation"},
           {"hide"},
           {"local"},
           {"sibling"}},
          {{"verbose", 'v'}}};
}

Result<int> Squeue(const ParsedFlags& given) {
  MUSTER_ASSIGN(const Args ids, NamedIds(given));
  MUSTER_ASSIGN(client::Client client, cli::Connect());
  MUSTER_ASSIGN(const std::vector<pb::Job> rows, FindQueued(client, given, ids));
  MUSTER_ASSIGN(const std::string text, Listing(client, given, ids, rows));
  const time_t now = std::time(nullptr);
  const bool is_dated =
      (given.Has("long") || given.Has("iterate")) && !given.Has("noheader") && !given.Has("json");
  cli::Print((is_dated ? std::ctime(&now) : "") + text);
  return 0;
}

}  // namespace muster::slurm
