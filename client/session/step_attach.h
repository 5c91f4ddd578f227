#pragma once

#include <functional>

#include "apiclient/client.h"

namespace muster::cli {

// Joins a step to this process: its input, its output and, if asked, this terminal and these signals.

struct StepIo {
  // -1: it has none.
  int input = -1;
  // `input` is a terminal, and belongs to the step for as long as that runs.
  bool terminal = false;
  // Gets each page of its log. An error stops the step.
  std::function<Status(const pb::ReadLogsResponse&)> on_page;
  // Where a STREAM's output goes, and what to do at its end.
  int stream = -1;
  std::function<void()> on_stream_end = [] {};
  // Ctrl-C, USR1 and USR2 go to the step. TERM, HUP and a second Ctrl-C stop it. A third ends this process.
  // Only for a process with one thread.
  bool takes_signals = true;
  // It is stopped then.
  client::Deadline deadline = client::kNoDeadline;
  std::function<void()> on_waiting = [] {};
};

// Both wait out any outage. The first returns the step once it has ended and its output has been passed on.
Result<pb::Step> RunStep(client::Client& client, pb::StartStepRequest request, const StepIo& io);
// For the terminal of a job's rank 0, until the job ends.
Status AttachToCommand(client::Client& client, const std::string& job, const StepIo& io);

// Standard input, or -1 if it is closed or /dev/null.
int UsefulInput();
// One task in each of these replicas, beside whatever else runs there.
pb::StartStepRequest ExecRequest(const std::string& job, const std::vector<uint32_t>& positions,
                                 const std::vector<std::string>& args);
// As they are, to standard output and error.
Status PassOn(const pb::ReadLogsResponse& page);
// Why it or its processes could not run, if so.
std::vector<std::string> StepErrors(const pb::Step& step);

}  // namespace muster::cli
