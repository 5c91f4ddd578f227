// The table of commands, and what they share.
#pragma once

#include <string>
#include <vector>

#include "client/api/jobs.h"
#include "common/flags.h"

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

std::vector<Command> SubmitCommands();
std::vector<Command> QueryCommands();
std::vector<Command> SharingCommands();
std::vector<Command> UsageCommands();
std::vector<Command> SimulateCommands();
std::vector<Command> LogCommands();
std::vector<Command> ControlCommands();
std::vector<Command> InteractiveCommands();
std::vector<Command> TransferCommands();
std::vector<Command> TuneCommands();
std::vector<Command> ConsoleCommands();
std::vector<Command> NodeCommands();
std::vector<Command> AdminCommands();
std::vector<Command> ClusterCommands();
std::vector<Command> LocalCommands();
std::vector<Command> FileCommands();
std::vector<Command> GpuCommands();
std::vector<Command> AccountCommands();
std::vector<Command> TokenCommands();
std::vector<Command> HostCommands();
std::vector<Command> SshCommands();
std::vector<Command> DoctorCommands();
std::vector<Command> CompletionCommands();
std::vector<Command> ManPageCommands();
std::vector<Command> AllCommands();
// With --json and --help.
std::vector<Flag> AllFlags(const Command& command);

// `node remove --uninstall`.
Result<int> UninstallNodes(const ParsedFlags& given);
Flag SubmitOnlyFlag();

Result<client::Client> Connect();
// Where the scheduler would say so only later, or not at all.
Status ExpectOwnJob(client::Client& client, const pb::Job& job);
Status ExpectNoWords(const ParsedFlags& given);
Result<std::string> ExpectOneJob(const ParsedFlags& given);
// Waits for it to run, if it has yet to.
Result<pb::Job> FindRunningJob(client::Client& client, const std::string& name);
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
