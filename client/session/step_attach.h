// Runs a step in a job and connects it to this process: its input, its output and, if asked, this process's
// terminal and signals.
#pragma once

#include <functional>

#include "apiclient/client.h"

namespace muster::cli {

struct StepIo {
  // The descriptor from which the step's input is read. -1 for no input.
  int input = -1;
  // `input` is a terminal. The step gets a pty, and the terminal is in raw mode while the step runs.
  bool terminal = false;
  // Called on the caller's thread with each page of the step's log. Returning an error stops the step.
  std::function<Status(const pb::ReadLogsResponse&)> on_page;
  // For a step of kind STREAM: the descriptor that gets its output, and a callback for the end of that
  // output.
  int stream = -1;
  std::function<void()> on_stream_end = [] {};
  // If true, Ctrl-C, USR1 and USR2 are forwarded to the step; TERM, HUP and a second Ctrl-C stop the step;
  // and a third Ctrl-C ends this process. Must be false if this process already has other threads.
  bool takes_signals = true;
  // The step is stopped at this deadline.
  client::Deadline deadline = client::kNoDeadline;
  // Called once the scheduler has taken the step.
  std::function<void(const pb::StepRef&)> on_start = [](const pb::StepRef&) {};
  // Called once if the step cannot start right away.
  std::function<void()> on_waiting = [] {};
};

// Starts the step, and returns it once it has ended and its output has been passed on. Waits out any outage
// of the scheduler, and leaves `client` set to do so. The step waits for a slow `on_page`, so that no output
// is lost.
Result<pb::Step> RunStep(client::Client& client, pb::StartStepRequest request, const StepIo& io);
// Attaches to the terminal of the job's rank 0, attempt after attempt, until the job ends.
Status AttachToCommand(client::Client& client, const std::string& job, const StepIo& io);

// Standard input, or -1 if it is closed or /dev/null.
int StdinUnlessNull();
// A request that runs `args` once in each replica of `positions`, sharing resources with whatever else runs
// there.
pb::StartStepRequest ExecRequest(const std::string& job, const std::vector<uint32_t>& positions,
                                 const std::vector<std::string>& args);
// Like ExecRequest in one replica, for a step whose output is not stored.
pb::StartStepRequest StreamRequest(const std::string& job, uint32_t position,
                                   const std::vector<std::string>& args);
// The arguments that run `line` with the user's shell in the job, as sshd does.
std::vector<std::string> InUsersShell(const std::string& line);
// Like PassOn, to these descriptors.
Status PassOnTo(int out, int error, const pb::ReadLogsResponse& page);
// An `on_page` that writes the step's output unchanged to this process's stdout and stderr. Fails with
// kInterrupted on a broken pipe.
Status PassOn(const pb::ReadLogsResponse& page);
// The distinct messages that say why the step or its processes could not run. Empty if they could.
std::vector<std::string> StepErrors(const pb::Step& step);

}  // namespace muster::cli
