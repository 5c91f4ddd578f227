#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>

#include "client/cli/jobs/commands.h"
#include "client/render/experiment_text.h"
#include "client/requests/experiments.h"
#include "client/session/submit_common.h"
#include "client/term/terminal.h"
#include "common/base/format.h"
#include "common/base/text.h"
#include "common/net/event_loop.h"
#include "jobspec/formats/tune_keys.h"
#include "jobspec/model/spec.h"
#include "jobspec/search/validation.h"
#include "proto/cli.pb.h"

namespace muster::cli {
namespace {

// An unset shell variable must not stand for any.
Result<std::vector<std::string>> NamedExperiments(const ParsedFlags& given, size_t most) {
  if (given.words.empty() || std::ranges::count(given.words, "") != 0)
    return Invalid("no experiment is named", "give its id or name; `muster tune list` lists them");
  if (given.words.size() > most) return Invalid("more than one experiment is named", "give one's id or name");
  std::vector<std::string> names(given.words.size());
  std::ranges::transform(given.words, names.begin(), Printable);
  return names;
}

std::vector<Flag> TuneSubmitFlags() {
  std::vector<Flag> flags = jobspec::TuneFlags();
  std::ranges::copy_if(jobspec::SubmissionFlags(), std::back_inserter(flags),
                       [](const Flag& flag) { return flag.name != "array"; });
  flags.push_back(
      {.name = "request-key",
       .value = "KEY",
       .help = "If an experiment was submitted with this key, take that one instead of making another"});
  flags.push_back({.name = "dry-run", .help = "Check the experiment and print it; needs no cluster"});
  return flags;
}

pb::ExperimentPlan PlanOf(const pb::JobSpec& spec) {
  pb::ExperimentPlan plan;
  plan.set_name(spec.name());
  plan.set_algorithm(spec.tune().algorithm());
  *plan.mutable_parameters() = spec.tune().parameters();
  plan.set_max_trials(spec.tune().max_trials());
  plan.set_parallel(spec.tune().parallel());
  *plan.mutable_spec() = spec;
  return plan;
}

Result<int> TuneSubmit(const ParsedFlags& given) {
  MUSTER_ASSIGN(jobspec::Submitter submitter, ThisSubmitter(!given.Has("dry-run")));
  submitter.wants_experiment = true;
  MUSTER_ASSIGN(jobspec::Submission submission, jobspec::ReadSubmission(given, submitter));
  for (const std::string& warning : submission.warnings) Warn(warning);
  if (given.Has("dry-run")) {
    given.Has("json") ? PrintJson(PlanOf(submission.spec)) : Print(PlanText(submission.spec));
    return 0;
  }
  MUSTER_ASSIGN(client::Client client, Connect());
  MUSTER_TRY(Pack(client, submission));
  pb::SubmitExperimentRequest request;
  request.set_request_key(Printable(given.Value("request-key")));
  *request.mutable_spec() = std::move(submission.spec);
  *request.mutable_payload() = std::move(submission.payload);
  request.mutable_payload()->set_umask(CurrentUmask());
  MUSTER_ASSIGN(const pb::Experiment experiment, client.Change<pb::Experiment>("SubmitExperiment", request));
  if (!experiment.has_spec())
    return Error{ErrorCode::kNotFound,
                 Format("this was submitted as experiment {}, which has been removed", experiment.id())};
  Note(Format("experiment {} ({}): {}; each is {}", experiment.id(), experiment.name(),
              DescribeSearch(experiment.spec().tune()), jobspec::DescribeRequest(experiment.spec())));
  given.Has("json") ? PrintJson(experiment) : Print(experiment.id() + "\n");
  return 0;
}

Result<int> TuneList(const ParsedFlags& given) {
  MUSTER_TRY(ExpectNoWords(given));
  MUSTER_ASSIGN(client::Client client, Connect());
  pb::ListExperimentsRequest request;
  request.set_all_users(given.Has("all"));
  MUSTER_ASSIGN(const pb::ListExperimentsResponse listing, client::ListAllExperiments(client, request));
  given.Has("json") ? PrintJson(listing, "experiments") : Print(ExperimentsText(listing));
  return 0;
}

// Until it has ended. Each frame leaves the terminal as it was, so Ctrl-C needs no handling.
Status DrawLive(client::Client& client, pb::Experiment& experiment) {
  constexpr int kOtherLines = 9;
  size_t drawn = 0;
  const auto erase = [&] { return drawn > 0 ? Format("\033[{}F\033[J", drawn) : ""; };
  client.OnOutage([&] {
    Warn("lost the scheduler; waiting for it to return");
    ++drawn;
  });
  for (std::optional<client::Deadline> next; !experiment.has_ended_at();
       next = net::MonotonicNow() + std::chrono::seconds(1)) {
    winsize window{};
    ioctl(STDOUT_FILENO, TIOCGWINSZ, &window);
    auto fresh = client::GetExperiment(
        client, experiment.id(), std::max((window.ws_row > 0 ? window.ws_row : 24) - kOtherLines, 1), next);
    // A call that gave up at its deadline is simply made again.
    if (!fresh.ok() && fresh.error().code == ErrorCode::kUnavailable) {
      client.OnOutage([] {});
      continue;
    }
    MUSTER_ASSIGN(experiment, std::move(fresh));
    const std::string frame = ExperimentText(experiment);
    // Unwrapped, its lines can be counted.
    Print(erase() + "\033[?7l" + frame + "\033[?7h");
    drawn = std::ranges::count(frame, '\n');
  }
  Print(erase());
  client.OnOutage([] {});
  return {};
}

Result<int> TuneShow(const ParsedFlags& given) {
  MUSTER_ASSIGN(const std::vector<std::string> names, NamedExperiments(given, 1));
  if (given.Has("csv") && given.Has("json")) return Invalid("--csv and --json are two formats", "keep one");
  MUSTER_ASSIGN(client::Client client, Connect());
  MUSTER_ASSIGN(pb::Experiment experiment, client::GetExperiment(client, names[0]));
  const bool is_table = !given.Has("csv") && !given.Has("json");
  if (is_table && !given.Has("once") && isatty(STDOUT_FILENO) == 1 && GetEnv("TERM") != "dumb")
    MUSTER_TRY(DrawLive(client, experiment));
  MUSTER_TRY(client::AddAllTrials(client, experiment));
  given.Has("json") ? PrintJson(experiment)
                    : Print(is_table ? ExperimentText(experiment) : TrialsCsv(experiment));
  return 0;
}

Result<int> TuneBest(const ParsedFlags& given) {
  MUSTER_ASSIGN(const std::vector<std::string> names, NamedExperiments(given, 1));
  MUSTER_ASSIGN(client::Client client, Connect());
  MUSTER_ASSIGN(const pb::Experiment experiment, client::GetExperiment(client, names[0]));
  MUSTER_TRY(client::ExpectBest(experiment));
  if (!experiment.has_ended_at())
    Note(Format("experiment {} has not ended; this is the best so far", experiment.id()));
  given.Has("json") ? PrintJson(experiment.best()) : Print(BestText(experiment));
  return 0;
}

Result<int> TuneWait(const ParsedFlags& given) {
  MUSTER_ASSIGN(const std::vector<std::string> names, NamedExperiments(given, SIZE_MAX));
  MUSTER_ASSIGN(const client::Deadline deadline, ReadDeadline(given));
  MUSTER_ASSIGN(client::Client client, Connect());
  client.WaitOutAnyOutage();
  pb::ListExperimentsResponse all;
  for (const std::string& name : names) {
    MUSTER_ASSIGN(*all.add_experiments(), client::GetExperiment(client, name));
  }
  int status = 0;
  for (pb::Experiment& experiment : *all.mutable_experiments()) {
    MUSTER_ASSIGN(const bool in_time, client::AwaitExperiment(client, experiment, deadline));
    Note((in_time ? "" : "timed out; ") + ExperimentOutcome(experiment));
    if (status == 0 && experiment.state() == pb::ExperimentState::FAILED) status = 1;
    if (status == 0 && experiment.state() == pb::ExperimentState::STOPPED) status = jobspec::kStoppedExitCode;
    if (!in_time) status = kExitTimeout;
  }
  if (given.Has("json")) PrintJson(all, "experiments");
  return status;
}

// One that cannot be changed does not keep the others from it.
Result<int> ChangeExperiments(const ParsedFlags& given, std::string_view method, auto request) {
  MUSTER_ASSIGN(const std::vector<std::string> names, NamedExperiments(given, SIZE_MAX));
  MUSTER_ASSIGN(client::Client client, Connect());
  pb::ListExperimentsResponse changed;
  int status = 0;
  for (const std::string& name : names) {
    request.set_experiment(name);
    // Of one that has gone, the answer has only the id.
    const auto before = given.Has("json") ? client::GetExperiment(client, name) : Error();
    Result<pb::Experiment> experiment = client.Change<pb::Experiment>(method, request);
    if (!experiment.ok() && names.size() == 1) return experiment.error();
    if (!experiment.ok()) {
      Report(experiment.error());
      status = 1;
      continue;
    }
    if (method == "RemoveExperiment" && experiment->has_spec()) {
      const Result<bool> ended = client::AwaitExperiment(client, *experiment, client::kNoDeadline);
      if (!IsMissing(ended)) MUSTER_TRY(ended);
    }
    Note(method == "RemoveExperiment" ? "removed experiment " + experiment->id()
                                      : ExperimentOutcome(*experiment));
    *changed.add_experiments() = before.ok() && !experiment->has_spec() ? *before : *experiment;
  }
  if (given.Has("json")) PrintJson(changed, "experiments");
  return status;
}

std::vector<Flag> BudgetFlags() {
  return {{.name = "max-trials", .value = "N", .help = "How many trials to run in all"},
          {.name = "parallel", .value = "N", .help = "How many at a time"},
          {.name = "max-failed", .value = "N", .help = "Give up once so many have failed"}};
}

Result<int> TuneUpdate(const ParsedFlags& given) {
  using R = pb::UpdateExperimentRequest;
  R request;
  for (const auto& [name, set, least, most] :
       {std::tuple("max-trials", &R::set_max_trials, 1, jobspec::kMaxTrials),
        {"parallel", &R::set_parallel, 1, jobspec::kMaxParallel},
        {"max-failed", &R::set_max_failed, 0, jobspec::kMaxTrials}}) {
    if (!given.Has(name)) continue;
    MUSTER_ASSIGN(const int64_t count, given.Integer(name, least, most));
    (request.*set)(static_cast<uint32_t>(count));
  }
  return ChangeExperiments(given, "UpdateExperiment", request);
}

Result<int> TuneStop(const ParsedFlags& given) {
  pb::StopExperimentRequest request;
  request.set_drain(given.Has("drain"));
  return ChangeExperiments(given, "StopExperiment", request);
}

}  // namespace

std::vector<Command> TuneCommands() {
  return {
      {.name = "tune submit",
       .summary = "Start an experiment, which searches for a job's best parameters, and print its id",
       .usage = {"[OPTIONS] FILE [ARGS]", "[OPTIONS] -- COMMAND..."},
       .flags = TuneSubmitFlags,
       .run = TuneSubmit,
       .details =
           "FILE is a spec with a `tune:` key, an Experiment of Katib's, or a script. In each trial, "
           "{{NAME}}\n"
           "becomes that parameter's value, and the job reports metrics by printing name=value.\n\n"
           "  muster tune submit --parameter 'lr={min: 0.001, max: 0.1, log: true}' --maximize accuracy \\\n"
           "    --gpus 1 -- python train.py --lr '{{lr}}'",
       .order = FlagOrder::kBeforeWords},
      {.name = "tune list",
       .summary = "List your experiments",
       .usage = {"[OPTIONS]"},
       .flags = [] { return std::vector<Flag>{{.name = "all", .letter = 'a', .help = "Everybody's"}}; },
       .run = TuneList},
      {.name = "tune show",
       .summary = "Show an experiment's trials, best first",
       .usage = {"[OPTIONS] EXPERIMENT"},
       .flags =
           [] {
             return std::vector<Flag>{{.name = "csv", .help = "Print the trials as CSV"},
                                      {.name = "once", .help = "Print the table, and return"}};
           },
       .run = TuneShow,
       .details = "EXPERIMENT is an id, or a name, which stands for your newest of that name. On a terminal "
                  "the table\n"
                  "is kept up to date until the experiment ends; Ctrl-C leaves it running."},
      {.name = "tune best",
       .summary = "Show the best trial's parameters and metrics",
       .usage = {"[OPTIONS] EXPERIMENT"},
       .run = TuneBest},
      {.name = "tune wait",
       .summary = "Wait for experiments to end",
       .usage = {"[OPTIONS] EXPERIMENT..."},
       .flags =
           [] {
             return std::vector<Flag>{
                 {.name = "timeout", .value = "DURATION", .help = "Exit with 124 after this long"}};
           },
       .run = TuneWait,
       .details =
           "The exit status is 1 if one failed, and 143 if it was stopped. Muster's own errors give 125.",
       .exits_as_job = true},
      {.name = "tune update",
       .summary = "Change an experiment's budgets; one that has ended goes on",
       .usage = {"[OPTIONS] EXPERIMENT..."},
       .flags = BudgetFlags,
       .run = TuneUpdate},
      {.name = "tune stop",
       .summary = "Stop experiments, and keep their results",
       .usage = {"[OPTIONS] EXPERIMENT..."},
       .flags =
           [] {
             return std::vector<Flag>{
                 {.name = "drain", .help = "Let the unfinished trials end, instead of cancelling them"}};
           },
       .run = TuneStop},
      {.name = "tune rm",
       .summary = "Delete experiments, with their trials' jobs, logs and files",
       .usage = {"[OPTIONS] EXPERIMENT..."},
       .run = [](const ParsedFlags& given) {
         return ChangeExperiments(given, "RemoveExperiment", pb::RemoveExperimentRequest());
       }}};
}

}  // namespace muster::cli
