#include <algorithm>
#include <csignal>

#include "client/requests/jobs.h"
#include "client/session/connect.h"
#include "client/slurm/commands.h"
#include "client/slurm/selection.h"
#include "client/term/terminal.h"
#include "common/base/format.h"
#include "common/base/text.h"
#include "common/config/flags.h"
#include "common/os/files.h"
#include "common/os/process.h"
#include "jobspec/formats/options.h"
#include "proto/files_api.pb.h"
#include "proto/sharing_api.pb.h"

namespace muster::slurm {
namespace {

Result<int> WriteScript(const ParsedFlags& given) {
  if (given.words.size() < 3 || given.words.size() > 4 || !Lower(given.words[1]).starts_with("b"))
    return Invalid("it writes only a job's script", "use `scontrol write batch_script JOB [FILE]`");
  MUSTER_ASSIGN(client::Client client, cli::Connect());
  pb::GetScriptRequest request;
  request.set_job(Printable(WholeJobId(given.words[2])));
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
  Args lists(given.words.begin() + 1, given.words.end());
  for (std::string& list : lists) {
    if (Lower(list).starts_with("jobid=") || Lower(list).starts_with("job="))
      list.erase(0, list.find('=') + 1);
  }
  MUSTER_ASSIGN(const Args ids, ExpandJobIds(lists));
  if (ids.empty()) return Invalid("no job is named");
  MUSTER_ASSIGN(client::Client client, cli::Connect());
  int status = 0;
  const std::set<std::string> named(ids.begin(), ids.end());
  std::set<std::string> done;
  for (const std::string& id : ids) {
    const auto whole = IdToChange(client, id, named);
    if (whole.ok() && !done.insert(*whole).second) continue;
    request.set_job(whole.ok() ? *whole : "");
    const auto changed = whole.ok() ? client.Change<pb::Job>(method, request) : whole.error();
    if (changed.ok()) continue;
    cli::Report(changed.error());
    status = 1;
    if (changed.error().code == ErrorCode::kUnavailable) break;
  }
  return status;
}

// TimeLimit=+30 and TimeLimit=-30 count from the limit that each job has.
Result<int> ShiftLimits(const Args& words, pb::UpdateJobRequest request, int sign) {
  MUSTER_ASSIGN(const Args ids, ExpandJobIds(Args(words.begin() + 1, words.end())));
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
  Args words = {given.words[0]};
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

QueryFlags ScontrolFlags() {
  return {{{.name = "oneliner", .letter = 'o', .help = "One line for each job or node"},
           JsonFlag(),
           ClustersFlag(),
           {"help", 'h', "usage", "", "Show this help"},
           {"details", 'd'},
           {"all", 'a'},
           {"quiet", 'Q'},
           {"federation"},
           {"future", 'F'},
           {"hide"},
           {"local"},
           {"sibling"}},
          {{"verbose", 'v'}},
          {{"uid", 'u', "", "V", "run it as that user"}}};
}

Result<int> Scontrol(const ParsedFlags& given) {
  const std::string verb = given.words.empty() ? "" : Lower(given.words[0]);
  if (verb == "show") {
    MUSTER_TRY(ScontrolShow(given));
    return 0;
  }
  if (verb == "ping") return ScontrolPing(given);
  if (verb == "create" || verb == "delete")
    return Invalid("cannot " + verb + " that",
                   "use `muster reserve` for reservations, and the configuration for queues");
  if (verb == "hold" || verb == "uhold") return Change(given, "HoldJob", pb::HoldJobRequest());
  if (verb == "write") return WriteScript(given);
  if (verb == "update") return UpdateJobs(given);
  if (verb == "release") return Change(given, "ReleaseJob", pb::ReleaseJobRequest());
  if (verb != "requeue" && verb != "requeuehold") {
    return Invalid(
        verb.empty() ? "there is no command" : "there is no command " + Quoted(verb),
        "they are show, update, write, hold, release, requeue, requeuehold and ping; `muster --help` "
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
