#include "client/cli/command/command.h"

#include "client/requests/jobs.h"
#include "client/term/terminal.h"
#include "common/base/format.h"
#include "common/base/text.h"
#include "common/base/timestamps.h"
#include "common/net/event_loop.h"
#include "common/proto/json.h"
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

// With Z or an offset, or else in local time.
std::optional<int64_t> ParseMoment(const std::string& text) {
  for (const char* form :
       {"%Y-%m-%dT%H:%M:%S", "%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M", "%Y-%m-%d %H:%M", "%Y-%m-%d"}) {
    std::tm time{.tm_isdst = -1};
    const char* rest = strptime(text.c_str(), form, &time);
    if (rest == nullptr) continue;
    int64_t micros = 0;
    if (*rest == '.') {
      for (int64_t unit = 100'000; std::isdigit(static_cast<unsigned char>(*++rest)) != 0; unit /= 10)
        micros += (*rest - '0') * unit;
    }
    if (*rest == '\0') return std::mktime(&time) * 1'000'000 + micros;
    rest = strptime(rest, " %z", &time);
    const int64_t offset = time.tm_gmtoff;
    if (rest != nullptr && *rest == '\0') return (timegm(&time) - offset) * 1'000'000 + micros;
  }
  return std::nullopt;
}

}  // namespace

std::vector<Flag> AllFlags(const Command& command) {
  std::vector<Flag> flags = command.flags();
  flags.push_back({.name = "json", .help = "Print the result as JSON"});
  flags.push_back(HelpFlag());
  return flags;
}

Result<std::string> ExpectOneJob(const ParsedFlags& given) {
  if (given.words.size() == 1) return given.words[0];
  return Invalid(given.words.empty() ? "no job is named" : "more than one job is named",
                 "give one job's id or name");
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

Result<int64_t> ParsePast(const std::string& flag, const std::string& text) {
  // "14:05" would be read as a duration, which is hardly what is meant.
  if (const auto ago = ParseDuration(text); ago.ok() && text.find(':') == std::string::npos) {
    return WallMicros() - ago->count() * 1000;
  }
  if (const auto moment = ParseMoment(text)) return *moment;
  return Invalid("--" + flag + ": " + Quoted(text) + " is neither a duration nor a date and time",
                 "write 10m, '2026-01-31 14:05' or 2026-01-31T14:05:09Z");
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
