#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>

#include "client/requests/jobs.h"
#include "client/session/connect.h"
#include "client/session/submit_common.h"
#include "client/slurm/commands.h"
#include "client/slurm/job_fields.h"
#include "client/slurm/selection.h"
#include "client/term/terminal.h"
#include "common/base/format.h"
#include "common/base/text.h"
#include "common/config/flags.h"
#include "jobspec/model/spec.h"

namespace muster::slurm {
namespace {

Status SignalStep(client::Client& client, const std::string& id, const std::string& step_id, int signal) {
  MUSTER_ASSIGN(const pb::Job job, client::GetJob(client, id, client::Detail::kFull));
  MUSTER_ASSIGN(const pb::Step step, FindSrunStep(job, step_id));
  pb::SignalStepRequest request;
  request.mutable_step()->set_job(job.id());
  request.mutable_step()->set_attempt(job.attempt());
  request.mutable_step()->set_number(step.number());
  request.set_signal(signal == 0 ? SIGKILL : signal);
  MUSTER_TRY(client.Change<pb::SignalStepResponse>("SignalStep", request));
  return {};
}

// With the signal 0, it cancels.
Status Act(client::Client& client, const ParsedFlags& given, const std::string& name, int signal) {
  const size_t dot = name.find('.');
  const std::string id = WholeJobId(name.substr(0, dot));
  const bool to_script = given.Has("batch") || name.ends_with(".batch");
  if (dot != std::string::npos && !name.ends_with(".batch"))
    return SignalStep(client, id, name.substr(dot + 1), signal);
  if (signal == 0 || (signal == SIGKILL && !to_script)) return cli::Cancel(client, id);
  MUSTER_ASSIGN(const pb::Job job, client::GetJob(client, id, client::Detail::kBrief));
  pb::SignalJobRequest request;
  request.set_job(id);
  request.set_signal(signal);
  if (job.spec().has_slurm() && !given.Has("full"))
    request.set_audience(to_script ? pb::Audience::SCRIPT : pb::Audience::TASKS);
  MUSTER_TRY(client.Change<pb::Job>("SignalJob", request));
  return {};
}

Result<std::vector<std::string>> FindJobs(client::Client& client, const ParsedFlags& given, bool is_signal) {
  MUSTER_ASSIGN(std::vector<std::string> ids, ExpandJobIds(given.words));
  constexpr auto kFilters = std::to_array(
      {"user", "me", "name", "states", "account", "partition", "nodelist", "qos", "reservation", "wckey"});
  if (std::ranges::none_of(kFilters, [&](const char* name) { return given.Has(name); })) {
    return ids.empty() ? Invalid("No job identification provided", "give ids, or a filter such as --me")
                       : Result(ids);
  }
  MUSTER_ASSIGN(const pb::Cluster cluster, client.Call<pb::Cluster>("GetCluster", pb::GetClusterRequest()));
  MUSTER_ASSIGN(std::vector<pb::Job> rows,
                AllRows(client, false, cluster.admin() || given.Has("user") ? "" : cluster.user()));
  MUSTER_TRY(Filter(client, given, rows));
  // Or some would start on what the others free.
  std::ranges::stable_partition(rows,
                                [](const pb::Job& job) { return job.state() == pb::JobState::PENDING; });
  std::vector<std::string> found;
  for (const pb::Job& job : rows) {
    const auto is_it = [&](const std::string& id) {
      return id == job.id() || id == WholeJobId(job.id()) || id == job.array_id() ||
             id == std::to_string(job.number());
    };
    if (jobspec::IsFinal(job.state()) || (!ids.empty() && std::ranges::none_of(ids, is_it)) ||
        (is_signal && job.state() == pb::JobState::PENDING))
      continue;
    // An array's id would reach its running elements too.
    const bool is_partly_meant = job.has_array() && given.Has("states") && job.array().running() > 0;
    std::ranges::move(is_partly_meant ? client::UnstartedElements(job) : std::vector{job.id()},
                      std::back_inserter(found));
  }
  return found;
}

bool Confirms(const std::string& name, int signal) {
  cli::Print(Format("{} job {} [y/n]? ", signal == 0 ? "Cancel" : "Signal", name));
  std::string line;
  for (char letter = 0; read(STDIN_FILENO, &letter, 1) == 1 && letter != '\n';) line += letter;
  return Lower(Trim(line)).starts_with('y');
}

}  // namespace

QueryFlags ScancelFlags() {
  return {{{"signal", 's', "", "SIGNAL", "Send this to its srun tasks, instead of cancelling it"},
           {.name = "batch", .letter = 'b', .help = "Send it to the script's shell alone"},
           {.name = "full", .letter = 'f', .help = "Send it to both"},
           {"user", 'u', "", "NAME", "This user's jobs"},
           {.name = "me", .help = "Yours"},
           {"name", 'n', "jobname", "NAME", "Those of this name"},
           {"states", 't', "state", "STATE", "Those in this state"},
           {"account", 'A', "", "NAME", "Those of this project"},
           {"partition", 'p', "", "NAME", "Those in this queue"},
           {"nodelist", 'w', "", "NODES", "Those on these nodes"},
           {.name = "quiet", .letter = 'Q', .help = "Say nothing of jobs that do not exist"},
           {"reservation", 'R', "", "NAME", "Those in this reservation"},
           {"qos", 'q', "", "NAME", "Those that were submitted with this --qos"},
           {"wckey", 0, "", "NAME", "Those that were submitted with this --wckey"},
           {.name = "interactive", .letter = 'i', .help = "Ask before each"},
           {.name = "verbose", .letter = 'v', .help = "Name each job"},
           ClustersFlag(),
           {"ctld"},
           {"hurry", 'H'}},
          {{"admin-comment", 0, "", "V"}},
          {{"cron", 'c', "", "", "drop it; Muster has no scrontab"},
           {"sibling", 0, "", "V", "drop it; there is only one cluster"}}};
}

Result<int> Scancel(const ParsedFlags& given) {
  MUSTER_ASSIGN(const int signal, given.Has("signal") ? ParseSignal(given.Value("signal")) : 0);
  MUSTER_ASSIGN(client::Client client, cli::Connect());
  MUSTER_ASSIGN(const std::vector<std::string> names,
                FindJobs(client, given, signal != 0 && signal != SIGKILL));
  int status = 0;
  const std::set<std::string> named(names.begin(), names.end());
  std::set<std::string> seen;
  for (const std::string& each : names) {
    const auto whole = each.find('.') == std::string::npos ? IdToChange(client, each, named) : Result(each);
    const std::string& name = whole.ok() ? *whole : each;
    if (!seen.insert(name).second) continue;
    if (given.Has("interactive") && !Confirms(name, signal)) continue;
    if (given.Has("verbose"))
      cli::Note(Format("{} job {}", signal == 0 ? "Terminating" : "Signalling", name));
    const Status done = whole.ok() ? Act(client, given, name, signal) : Status(whole.error());
    if (done.ok()) continue;
    // As in Slurm, one that is gone is no failure.
    if (!IsMissing(done) || !given.Has("quiet")) cli::Report(done.error());
    if (!IsMissing(done)) status = 1;
    if (done.error().code == ErrorCode::kUnavailable) break;
  }
  return status;
}

}  // namespace muster::slurm
