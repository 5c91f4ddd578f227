// What a command of `muster` consists of, and the options that several commands share.
#pragma once

#include <string>
#include <vector>

#include "client/requests/jobs.h"
#include "client/session/connect.h"
#include "common/config/flags.h"

namespace muster::cli {

// The exit status when --timeout passes.
inline constexpr int kExitTimeout = 124;

struct Command {
  // One or more words, such as "submit" or "node add".
  std::string name;
  std::string summary;
  // For --help: what follows the name, once for each form of the command.
  std::vector<std::string> usage;
  // Returns the command's flags, apart from --json and --help.
  std::vector<Flag> (*flags)() = [] { return std::vector<Flag>(); };
  // Returns the exit status.
  Result<int> (*run)(const ParsedFlags&);
  // Further text for --help.
  std::string details = {};
  FlagOrder order = FlagOrder::kAnywhere;
  // The command exits with a job's exit code, so an error of the command itself gives 125.
  bool exits_as_job = false;
};

// The command's flags, plus --json and --help.
std::vector<Flag> AllFlags(const Command& command);

// The job id or name that is the command's only word. Fails if there are more or fewer words.
Result<std::string> ExpectOneJob(const ParsedFlags& given);
// The index in `job.replicas()` of the replica that --replica names, by its name, role or node. 0 without the
// flag.
Result<uint32_t> ChooseReplica(const pb::Job& job, const ParsedFlags& given);
Flag ReplicaFlag();
// Parses a date and time, or a duration such as "10m" that means so long ago. Returns microseconds since
// 1970. Errors name `flag`.
Result<int64_t> ParsePast(const std::string& flag, const std::string& text);
// Now plus --timeout, or kNoDeadline without that flag.
Result<client::Deadline> ReadDeadline(const ParsedFlags& given);

// The flags that select jobs, such as --user and --state. ReadFilter turns them into a request.
std::vector<Flag> FilterFlags();
Result<pb::ListJobsRequest> ReadFilter(const ParsedFlags& given);

void PrintJson(const google::protobuf::Message& message);
// Prints only one field of `message`, such as the array of a listing.
void PrintJson(const google::protobuf::Message& message, const std::string& field);
void PrintJson(const std::vector<pb::Job>& jobs);

}  // namespace muster::cli
