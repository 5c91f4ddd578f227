#include "client/session/connect.h"
#include "client/slurm/account_fields.h"
#include "client/slurm/commands.h"
#include "client/slurm/selection.h"
#include "client/term/terminal.h"
#include "common/base/text.h"

namespace muster::slurm {

QueryFlags SstatFlags() {
  return {WithReportFlags(
              {{"jobs", 'j', "", "JOB[.STEP],...", "These steps; a job stands for its first that runs"},
               {.name = "allsteps", .letter = 'a', .help = "A job stands for all of its steps"},
               {"format", 'o', "fields", "FIELD[%WIDTH],...", "The fields"},
               {.name = "helpformat", .letter = 'e', .help = "List the fields"},
               {.name = "pidformat", .letter = 'i', .help = "The tasks' process ids"},
               {.name = "noconvert", .help = "Memory in MiB"},
               {"help", 'h', "usage", "", "Show this help"}}),
          {{"verbose", 'v'}}};
}

Result<int> Sstat(const ParsedFlags& given) {
  if (given.Has("helpformat")) {
    cli::Print(AccountReport::FieldNames());
    return 0;
  }
  const char* usual =
      given.Has("pidformat") ? "JobID,NodeList,Pids" : "JobID,MaxRSS,AveCPU,TotalCPU,NTasks,NodeList";
  MUSTER_ASSIGN(
      const AccountReport report,
      AccountReport::Make(given, given.Has("format") ? Join(given.List("format"), ",") : usual, true));
  MUSTER_ASSIGN(const Args ids, ExpandJobIds(given.Has("jobs") ? ValuesOf(given, "jobs") : given.words));
  if (ids.empty()) return Invalid("no job is named", "write `sstat -j JOB`");
  MUSTER_ASSIGN(client::Client client, cli::Connect());
  cli::Print(report.Headings());
  int status = 0;
  for (const std::string& id : ids) {
    MUSTER_ASSIGN(const std::vector<pb::Job> jobs, RowsOfAll(client, {id}));
    MUSTER_ASSIGN(const std::vector<Row> steps, RunningSteps(client, jobs, {id}));
    if (steps.empty())
      cli::Report(
          {ErrorCode::kNotFound, "no steps running for job " + id, "`sacct` shows those that have ended"});
    if (steps.empty()) status = 1;
    // The batch script counts only where srun has started nothing.
    const bool has_tasks = std::ranges::count(steps, ".batch", &Row::suffix) < std::ssize(steps);
    for (const Row& step : steps) {
      if (!given.Has("allsteps") && has_tasks && step.suffix == ".batch") continue;
      cli::Print(report.Line(step));
      if (!given.Has("allsteps")) break;
    }
  }
  return status;
}

}  // namespace muster::slurm
