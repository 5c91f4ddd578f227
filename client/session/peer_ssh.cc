#include "client/session/peer_ssh.h"

#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "client/requests/jobs.h"
#include "client/session/connect.h"
#include "client/session/step_attach.h"
#include "client/term/terminal.h"
#include "common/base/text.h"
#include "common/os/process.h"

namespace muster::cli {
namespace {

struct SshLine {
  std::string host;
  std::vector<std::string> command;
  // The letters of all options.
  std::string options;
};

// Options may also follow the host.
SshLine ParseSshLine(const std::vector<std::string>& args) {
  constexpr std::string_view kWithValue = "BbcDEeFIiJLlmOoPpQRSWw";
  SshLine line;
  bool takes_options = true;
  for (size_t at = 0; at < args.size(); ++at) {
    const std::string& word = args[at];
    if (takes_options && word == "--") {
      takes_options = false;
    } else if (takes_options && word.starts_with('-')) {
      const size_t valued = word.find_first_of(kWithValue);
      line.options += word.substr(1, valued);
      if (valued == word.size() - 1) ++at;
    } else if (line.host.empty()) {
      line.host = word.substr(word.rfind('@') + 1);
    } else {
      takes_options = false;
      line.command.push_back(word);
    }
  }
  return line;
}

std::optional<uint32_t> FindPeer(const pb::Job& job, const std::string& host) {
  for (const auto field :
       {&pb::Replica::name, &pb::Replica::host, &pb::Replica::node, &pb::Replica::address}) {
    const auto found = std::ranges::find(job.replicas(), host, field);
    if (found != job.replicas().end()) return static_cast<uint32_t>(found - job.replicas().begin());
  }
  return std::nullopt;
}

}  // namespace

Error ExecSsh(std::vector<std::string> args) {
  args.insert(args.begin(), "ssh");
  std::signal(SIGPIPE, SIG_DFL);
  execvp("ssh", ToArgv(args).data());
  return {ErrorCode::kNotFound, SystemError("cannot run ssh").message, "install OpenSSH's client"};
}

Result<int> RunPeerSsh(const std::vector<std::string>& args) {
  const SshLine line = ParseSshLine(args);
  const auto has = [&](const char* letters) {
    return line.options.find_first_of(letters) != std::string::npos;
  };
  // With a port, a tunnel or another subsystem, a real server is meant.
  const bool is_sftp = has("s") && line.command == std::vector<std::string>{"sftp"};
  if (line.host.empty() || GetEnv("MUSTER_JOB_ID").empty() || has("DGJLNOpQRVWwf") || (has("s") && !is_sftp))
    return ExecSsh(args);
  MUSTER_ASSIGN(client::Client client, Connect());
  MUSTER_ASSIGN(const pb::Job job, client::GetJob(client, GetEnv("MUSTER_JOB_ID"), client::Detail::kBrief));
  const std::optional<uint32_t> position = FindPeer(job, line.host);
  if (!position) return ExecSsh(args);
  const bool terminal = (line.command.empty() || has("t")) && !has("Tn") && isatty(STDIN_FILENO) == 1;
  const std::vector<std::string> command =
      line.command.empty() ? line.command : InUsersShell(Join(line.command, " "));
  pb::StartStepRequest request =
      terminal ? ExecRequest(job.id(), {*position}, command) : StreamRequest(job.id(), *position, command);
  request.mutable_step()->set_name("ssh");
  request.mutable_command()->set_sftp(is_sftp);
  if (const auto attempt = ParseDigits(GetEnv("MUSTER_ATTEMPT")))
    request.set_attempt(static_cast<uint32_t>(*attempt));
  MUSTER_ASSIGN(const pb::Step step, RunStep(client, request,
                                             {.input = has("n") ? -1 : StdinUnlessNull(),
                                              .terminal = terminal,
                                              .on_page = PassOn,
                                              .stream = terminal ? -1 : STDOUT_FILENO}));
  for (const std::string& error : StepErrors(step)) Report({ErrorCode::kFailed, error});
  return step.exit_code();
}

}  // namespace muster::cli
