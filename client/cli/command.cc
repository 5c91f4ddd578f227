#include "client/cli/command.h"

#include "client/api/jobs.h"
#include "client/cli/submitting.h"
#include "client/cli/terminal.h"
#include "common/format.h"
#include "common/json.h"
#include "common/net/event_loop.h"
#include "common/process.h"
#include "common/text.h"
#include "jobspec/model/limits.h"
#include "jobspec/model/validation.h"

namespace muster::cli {
namespace {

Result<pb::JobState::Value> ParseState(const std::string& text) {
  std::vector<std::string> names;
  for (int number = pb::JobState::PENDING; number <= pb::JobState::Value_MAX; ++number) {
    const auto state = static_cast<pb::JobState::Value>(number);
    if (names.emplace_back(Lower(pb::JobState::Value_Name(state))) == Lower(text)) return state;
  }
  return Invalid("--state: there is no state " + Quoted(text),
                 DidYouMean(Lower(text), names, "the states are " + Join(names, ", ")));
}

}  // namespace

Result<client::Client> Connect() {
  MUSTER_ASSIGN(client::Endpoint endpoint, client::FindEndpoint());
  client::Client client(std::move(endpoint));
  // A job outlives a restart of the scheduler, and so must its script.
  if (!GetEnv("MUSTER_JOB_TOKEN").empty() && GetEnv("MUSTER_ADDR").empty()) {
    client.ExpectScheduler();
    client.WaitOutAnyOutage();
  }
  client.OnOutage([] { Warn("lost the scheduler; waiting for it to return"); });
  return client;
}

Status ExpectOwnJob(client::Client& client, const pb::Job& job) {
  MUSTER_ASSIGN(const pb::Cluster cluster, client.Call<pb::Cluster>("GetCluster", pb::GetClusterRequest()));
  if (job.user() == cluster.user() || cluster.admin()) return {};
  return Error{ErrorCode::kDenied, Format("job {} is {}'s", job.id(), job.user()),
               "only its owner and administrators may do this"};
}

Status ExpectNoWords(const ParsedFlags& given) {
  if (given.words.empty()) return {};
  return Invalid("unexpected argument " + Quoted(given.words[0]),
                 "this command takes only options; --help lists them");
}

Result<std::string> ExpectOneJob(const ParsedFlags& given) {
  if (given.words.size() == 1) return given.words[0];
  return Invalid(given.words.empty() ? "no job is named" : "more than one job is named",
                 "give one job's id or name");
}

Result<pb::Job> FindRunningJob(client::Client& client, const std::string& name) {
  MUSTER_ASSIGN(pb::Job job, client::GetJob(client, name, client::Detail::kBrief));
  if (job.has_array())
    return Invalid(Format("job {} is an array", job.id()), Format("name one element, as in {}_0", job.id()));
  MUSTER_TRY(AwaitStart(client, job, false));
  return job;
}

Result<uint32_t> ChooseReplica(const pb::Job& job, const ParsedFlags& given) {
  if (!given.Has("replica")) return 0;
  for (const auto field : {&pb::Replica::name, &pb::Replica::role, &pb::Replica::node}) {
    const auto found = std::ranges::find(job.replicas(), given.Value("replica"), field);
    if (found != job.replicas().end()) return static_cast<uint32_t>(found - job.replicas().begin());
  }
  return Invalid(Format("job {} has no replica {}", job.id(), Quoted(given.Value("replica"))),
                 Format("`muster show {}` lists them", job.id()));
}

Flag ReplicaFlag() {
  return {.name = "replica", .value = "NAME", .help = "The replica, such as worker-1 (default: the first)"};
}

Result<client::Deadline> ReadDeadline(const ParsedFlags& given) {
  if (!given.Has("timeout")) return client::kNoDeadline;
  MUSTER_ASSIGN(const Millis timeout, given.Duration("timeout"));
  return net::MonotonicNow() + timeout;
}

std::vector<Flag> FilterFlags() {
  return {{.name = "all", .letter = 'a', .help = "Finished jobs too"},
          {.name = "user", .letter = 'u', .value = "NAME", .help = "Only this user's jobs"},
          {.name = "project", .value = "NAME", .help = "Only this project's jobs"},
          {.name = "state",
           .value = "STATE,...",
           .help = "Only jobs that are pending, starting, running, stopping, succeeded, failed or cancelled"},
          {.name = "name", .value = "NAME", .help = "Only jobs of this name"}};
}

Result<pb::ListJobsRequest> ReadFilter(const ParsedFlags& given) {
  // An unset shell variable must not widen `cancel --name "$NAME"` to all jobs.
  for (const std::string name : {"user", "project", "name"}) {
    if (given.Has(name) && given.Value(name).empty()) return Invalid("--" + name + " is empty");
    if (const Status valid = jobspec::CheckText(given.Value(name), jobspec::kMaxNameBytes); !valid.ok()) {
      return valid.error().At("--" + name);
    }
  }
  pb::ListJobsRequest filter;
  filter.set_all(given.Has("all"));
  filter.set_user(given.Value("user"));
  filter.set_project(given.Value("project"));
  filter.set_name(given.Value("name"));
  for (const std::string& text : given.List("state")) {
    MUSTER_ASSIGN(const pb::JobState::Value state, ParseState(text));
    filter.add_states(state);
  }
  return filter;
}

void PrintJson(const google::protobuf::Message& message) {
  Print(ToJson(message, JsonStyle::kIndented) + "\n");
}

void PrintJson(const google::protobuf::Message& message, const std::string& field) {
  Print(FieldToJson(message, field, JsonStyle::kIndented) + "\n");
}

void PrintJson(const std::vector<pb::Job>& jobs) {
  pb::ListJobsResponse listing;
  listing.mutable_jobs()->Assign(jobs.begin(), jobs.end());
  PrintJson(listing, "jobs");
}

}  // namespace muster::cli
