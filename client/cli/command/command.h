// What a command of `muster` consists of, and the options that several commands share.
#pragma once

#include <string>
#include <vector>

#include "client/requests/jobs.h"
#include "client/session/connect.h"
#include "common/config/flags.h"

namespace muster::cli {

inline constexpr int kExitTimeout = 124;

struct Command {
  // It may be several words.
  std::string name;
  std::string summary;
  // What follows the name, in each form.
  std::vector<std::string> usage;
  // Apart from --json and --help.
  std::vector<Flag> (*flags)() = [] { return std::vector<Flag>(); };
  // Returns the exit status.
  Result<int> (*run)(const ParsedFlags&);
  std::string details = {};
  FlagOrder order = FlagOrder::kAnywhere;
  // Its exit status is a job's, so its own errors give 125.
  bool exits_as_job = false;
};

// With --json and --help.
std::vector<Flag> AllFlags(const Command& command);

Result<std::string> ExpectOneJob(const ParsedFlags& given);
// The position that --replica names, by replica, role or node. The first without it.
Result<uint32_t> ChooseReplica(const pb::Job& job, const ParsedFlags& given);
Flag ReplicaFlag();
// A time, or so long ago, in microseconds since 1970. Errors name the flag.
Result<int64_t> ParsePast(const std::string& flag, const std::string& text);
// From --timeout, if given.
Result<client::Deadline> ReadDeadline(const ParsedFlags& given);

std::vector<Flag> FilterFlags();
Result<pb::ListJobsRequest> ReadFilter(const ParsedFlags& given);

void PrintJson(const google::protobuf::Message& message);
// One field of it, as for a listing.
void PrintJson(const google::protobuf::Message& message, const std::string& field);
void PrintJson(const std::vector<pb::Job>& jobs);

}  // namespace muster::cli
