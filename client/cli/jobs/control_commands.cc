#include <unistd.h>

#include <algorithm>
#include <map>
#include <set>

#include "client/cli/jobs/commands.h"
#include "client/render/job_text.h"
#include "client/term/terminal.h"
#include "common/base/format.h"
#include "common/base/text.h"
#include "common/os/process.h"
#include "jobspec/formats/options.h"
#include "jobspec/model/spec.h"
#include "proto/sharing_api.pb.h"

namespace muster::cli {
namespace {

// One command's work on several jobs. Trouble with one does not spare the others.
class Batch {
 public:
  // `concerns` narrows what the filters find.
  static Result<Batch> Select(const ParsedFlags& given, bool (*concerns)(const pb::Job&)) {
    const bool filtered =
        std::ranges::any_of(FilterFlags(), [&](const Flag& flag) { return given.Has(flag.name); });
    if (filtered && !given.words.empty()) {
      return Invalid("jobs are named, and so is a filter", "give one or the other");
    }
    if (!filtered && given.words.empty()) {
      return Invalid("no job is named", "give ids or names, or a filter such as --all");
    }
    MUSTER_ASSIGN(pb::ListJobsRequest filter, ReadFilter(given));
    MUSTER_ASSIGN(client::Client client, Connect());
    Batch batch(std::move(client), given.words);
    if (!filtered) return batch;
    filter.set_mine(true);
    MUSTER_ASSIGN(pb::ListJobsResponse listing, client::ListAllJobs(batch.client_, filter));
    client::PutWaitingFirst(listing);
    // A change to an array reaches all its elements, which need not be in the array's own state.
    const auto is_meant = [&](const pb::Job& job) {
      return concerns(job) &&
             (!job.has_array() || !given.Has("state") || job.state() == pb::JobState::SUCCEEDED);
    };
    std::set<std::string> arrays;
    for (const pb::Job& job : listing.jobs()) {
      if (job.has_array() && is_meant(job)) arrays.insert(job.id());
    }
    for (const pb::Job& job : listing.jobs()) {
      if (is_meant(job) && !arrays.contains(job.array_id())) batch.names_.push_back(job.id());
      if (!is_meant(job) && concerns(job))
        std::ranges::move(client::UnstartedElements(job), std::back_inserter(batch.names_));
    }
    if (batch.names_.empty()) Note("no job matches");
    return batch;
  }

  template <typename Request>
  Status Send(std::string_view method, Request request) {
    std::vector<std::string> turns = names_;
    for (size_t at = 0; at < turns.size(); ++at) {
      request.set_job(Printable(turns[at]));
      auto job = client_.Change<pb::Job>(method, request);
      if (job.ok()) {
        done_.push_back(std::move(*job));
        continue;
      }
      const ErrorCode code = job.error().code;
      // A job can be removed once those that read its files have been. They may be among the rest.
      if (method == "RemoveJob" && code == ErrorCode::kConflict && at < names_.size()) {
        turns.insert(turns.begin() + std::ssize(names_), names_[at]);
        continue;
      }
      // An update may suit one job and not another.
      if (code != ErrorCode::kNotFound && code != ErrorCode::kConflict && code != ErrorCode::kDenied &&
          (code != ErrorCode::kInvalid || names_.size() == 1)) {
        return job.error();
      }
      Report(job.error());
    }
    return {};
  }

  // For RemoveJob, whose answer has only the id of a job that went at once.
  void NoteSharedFiles() {
    for (const std::string& name : names_) {
      const auto job = client::GetJob(client_, name, client::Detail::kBrief);
      if (!job.ok()) continue;
      pb::ListJobsRequest elements;
      elements.set_all(true);
      elements.set_array(job->id());
      auto parts = job->has_array() ? client::ListAllJobs(client_, elements) : pb::ListJobsResponse();
      if (!parts.ok()) continue;
      *parts->add_jobs() = *job;
      for (const pb::Job& part : parts->jobs()) {
        const std::string dir = DirName(part.output_dir());
        if (BaseName(dir).starts_with(Format("{}-", part.number())))
          shared_files_[job->id()].emplace_back(part.user(), dir);
      }
    }
  }

  // The scheduler deletes only its own user's files on a shared path. The owner is the one to delete the
  // rest.
  Status AwaitRemoval() {
    MUSTER_TRY(client::AwaitJobs(client_, done_, client::Until::kRemoved, client::kNoDeadline));
    const std::string me = LookUpAccount(geteuid()).name;
    for (const pb::Job& job : done_) {
      for (const auto& [owner, dir] : shared_files_[job.id()]) {
        if (owner == me) (void)RemoveTree(dir);
        if (Exists(dir)) Warn(Format("the checkpoints and outputs of job {} stay in {}", job.id(), dir));
      }
    }
    return {};
  }

  template <typename Describe>
  [[nodiscard]] int Conclude(const ParsedFlags& given, Describe describe) const {
    for (const pb::Job& job : done_) Note(describe(job));
    if (given.Has("json")) PrintJson(done_);
    return done_.size() == names_.size() ? 0 : 1;
  }

 private:
  Batch(client::Client client, std::vector<std::string> names)
      : client_(std::move(client)), names_(std::move(names)) {}

  client::Client client_;
  std::vector<std::string> names_;
  std::vector<pb::Job> done_;
  // By job: the owner and directory of it, or of its elements.
  std::map<std::string, std::vector<std::pair<std::string, std::string>>> shared_files_;
};

std::vector<Flag> SelectionFlags(const std::string& all) {
  std::vector<Flag> flags = FilterFlags();
  std::ranges::find(flags, "all", &Flag::name)->help = all;
  return flags;
}

Result<int> CancelJobs(const ParsedFlags& given) {
  MUSTER_ASSIGN(Batch batch,
                Batch::Select(given, [](const pb::Job& job) { return !jobspec::IsFinal(job.state()); }));
  MUSTER_TRY(batch.Send("CancelJob", pb::CancelJobRequest()));
  return batch.Conclude(given, [](const pb::Job& job) {
    const bool too_late = job.state() == pb::JobState::SUCCEEDED || job.state() == pb::JobState::FAILED;
    if (too_late) return Format("job {} had already ended", job.id());
    const uint64_t experiment = job.spec().trial().experiment();
    return OutcomeText(job) +
           (experiment != 0 ? Format("; `muster tune stop {}` stops its experiment", experiment) : "");
  });
}

std::vector<Flag> SignalFlags() {
  std::vector<Flag> flags = SelectionFlags("All your running jobs");
  flags.insert(
      flags.begin(),
      {.name = "signal", .letter = 's', .value = "SIGNAL", .help = "A name such as USR1, or a number"});
  return flags;
}

// Among the words only a name can be a signal: a number is a job.
Result<int> TakeSignal(ParsedFlags& given) {
  if (given.Has("signal")) return ParseSignal(given.Value("signal"));
  const auto word = std::ranges::find_if(
      given.words, [](const std::string& text) { return !ParseDigits(text) && ParseSignal(text).ok(); });
  if (word == given.words.end()) {
    return Invalid("no signal is named",
                   "write, for example, `muster signal USR1 17`, or `muster signal -s 10 17`");
  }
  const auto number = ParseSignal(*word);
  given.words.erase(word);
  return number;
}

Result<int> Signal(const ParsedFlags& flags) {
  ParsedFlags given = flags;
  MUSTER_ASSIGN(const int number, TakeSignal(given));
  MUSTER_ASSIGN(Batch batch, Batch::Select(given, [](const pb::Job& job) {
                  return job.state() == pb::JobState::RUNNING;
                }));
  pb::SignalJobRequest request;
  request.set_signal(number);
  MUSTER_TRY(batch.Send("SignalJob", request));
  return batch.Conclude(given, [number](const pb::Job& job) {
    return Format("sent {} to job {}", SignalName(number), job.id());
  });
}

Result<int> Remove(const ParsedFlags& given) {
  MUSTER_ASSIGN(Batch batch, Batch::Select(given, [](const pb::Job&) { return true; }));
  batch.NoteSharedFiles();
  MUSTER_TRY(batch.Send("RemoveJob", pb::RemoveJobRequest()));
  MUSTER_TRY(batch.AwaitRemoval());
  return batch.Conclude(given, [](const pb::Job& job) { return "removed job " + job.id(); });
}

Result<int> Hold(const ParsedFlags& given) {
  MUSTER_ASSIGN(Batch batch, Batch::Select(given, [](const pb::Job& job) {
                  return job.state() == pb::JobState::PENDING;
                }));
  MUSTER_TRY(batch.Send("HoldJob", pb::HoldJobRequest()));
  return batch.Conclude(given, OutcomeText);
}

Result<int> Release(const ParsedFlags& given) {
  MUSTER_ASSIGN(Batch batch,
                Batch::Select(given, [](const pb::Job& job) { return job.reason() == pb::Reason::HELD; }));
  MUSTER_TRY(batch.Send("ReleaseJob", pb::ReleaseJobRequest()));
  return batch.Conclude(given, OutcomeText);
}

std::vector<Flag> RequeueFlags() {
  std::vector<Flag> flags = SelectionFlags("Finished jobs too; alone, all your jobs");
  flags.insert(flags.begin(), {.name = "hold", .help = "Keep them in the queue until `muster release`"});
  return flags;
}

Result<int> Requeue(const ParsedFlags& given) {
  MUSTER_ASSIGN(Batch batch, Batch::Select(given, [](const pb::Job& job) {
                  return job.state() != pb::JobState::PENDING;
                }));
  pb::RequeueJobRequest request;
  request.set_from_job(Printable(GetEnv("MUSTER_JOB_ID")));
  request.set_hold(given.Has("hold"));
  MUSTER_TRY(batch.Send("RequeueJob", request));
  return batch.Conclude(given, [](const pb::Job& job) { return "requeued job " + job.id(); });
}

std::vector<Flag> UpdateFlags() {
  std::vector<Flag> flags = SelectionFlags("All your waiting jobs");
  flags.insert(flags.begin(),
               {{.name = "priority", .value = "N", .help = "The new priority"},
                {.name = "time",
                 .letter = 't',
                 .value = "DURATION",
                 .help = "The new time limit; a bare number is minutes"},
                {.name = "queue", .letter = 'p', .value = "NAME", .help = "The new queue"},
                {.name = "reservation", .value = "NAME", .help = "The reservation to run in; '' for none"},
                {.name = "preemptible",
                 .value = "true|false",
                 .help = "Whether it borrows and gives way",
                 .implied = "true"}});
  return flags;
}

Result<pb::UpdateJobRequest> ReadUpdate(const ParsedFlags& given) {
  pb::JobSpec spec;
  pb::UpdateJobRequest request;
  if (given.Has("reservation")) request.set_reservation(Printable(given.Value("reservation")));
  for (const auto& [name, value] : given.given) {
    if (name != "priority" && name != "time" && name != "queue" && name != "preemptible") continue;
    if (const Status set = jobspec::SetJobOption(spec, name, value); !set.ok())
      return set.error().At("--" + name);
    if (name == "priority") request.set_priority(spec.priority());
    if (name == "time") request.set_time_limit_s(spec.time_limit_s());
    if (name == "queue") request.set_queue(spec.queue());
    if (name == "preemptible") request.set_preemptible(spec.preemptible());
  }
  if (request.ByteSizeLong() == 0)
    return Invalid(
        "there is nothing to change",
        "give --priority, --time, --queue, --reservation or --preemptible; the other options choose jobs");
  if (given.Has("preemptible") && std::ranges::any_of(given.words, [](const std::string& word) {
        return !ParseDigits(word) && ParseBool(word).ok();
      }))
    return Invalid("--preemptible takes its value after a =", "write --preemptible=false");
  return request;
}

Result<int> Update(const ParsedFlags& given) {
  MUSTER_ASSIGN(const pb::UpdateJobRequest request, ReadUpdate(given));
  MUSTER_ASSIGN(Batch batch, Batch::Select(given, [](const pb::Job& job) {
                  return job.state() == pb::JobState::PENDING && !job.has_array_id();
                }));
  MUSTER_TRY(batch.Send("UpdateJob", request));
  return batch.Conclude(given, [](const pb::Job& job) { return "changed job " + job.id(); });
}

}  // namespace

std::vector<Command> ControlCommands() {
  return {
      {.name = "cancel",
       .summary = "Stop jobs: TERM now, KILL after their grace",
       .usage = {"JOB...", "FILTER..."},
       .flags = [] { return SelectionFlags("All your unfinished jobs"); },
       .run = CancelJobs,
       .details = "It returns at once; `muster wait` waits for the end. Filters find only your jobs, "
                  "unless\n--user is given."},
      {.name = "hold",
       .summary = "Keep waiting jobs from starting",
       .usage = {"JOB...", "FILTER..."},
       .flags = [] { return SelectionFlags("All your waiting jobs"); },
       .run = Hold},
      {.name = "release",
       .summary = "Let held jobs start",
       .usage = {"JOB...", "FILTER..."},
       .flags = [] { return SelectionFlags("All your held jobs"); },
       .run = Release},
      {.name = "requeue",
       .summary = "Run jobs again under the same id, stopping them first if need be",
       .usage = {"[--hold] JOB...", "[--hold] FILTER..."},
       .flags = RequeueFlags,
       .run = Requeue,
       .details =
           "A job keeps its place by age, its checkpoints and its earlier logs, and gets its restarts back."},
      {.name = "update",
       .summary = "Change waiting jobs, or the time limit of running ones",
       .usage = {"CHANGE... JOB...", "CHANGE... FILTER..."},
       .flags = UpdateFlags,
       .run = Update,
       .details =
           "A job keeps its age. Administrators may go beyond the queue's priority and time. Only they may\n"
           "lengthen a running job, and never into a reservation. Filters find only waiting jobs."},
      {.name = "signal",
       .summary = "Send a signal to all processes of running jobs",
       .usage = {"SIGNAL JOB...", "SIGNAL FILTER..."},
       .flags = SignalFlags,
       .run = Signal,
       .details = "Each process's whole group gets it, as from a terminal."},
      {.name = "rm",
       .summary = "Cancel jobs, then delete their records, logs, checkpoints and outputs",
       .usage = {"JOB...", "FILTER..."},
       .flags = [] { return SelectionFlags("Finished jobs too; alone, all your jobs"); },
       .run = Remove,
       .details =
           "Filters find the same jobs as with `muster queue`, but only yours, unless --user is given."}};
}

}  // namespace muster::cli
