#include "scheduler/core/verdict.h"

#include <algorithm>

#include "common/base/format.h"
#include "common/base/timestamps.h"
#include "common/base/units.h"
#include "jobspec/model/spec.h"
#include "scheduler/diagnosis/cause.h"

namespace muster::core {
namespace {

using pb::Reason;

struct Fault {
  Reason::Value reason;
  int64_t micros;
  const pb::Replica* replica;
  const pb::Process* process = nullptr;
};

bool IsFault(const pb::Process& process) { return process.exit_code() != 0 && !process.prompted(); }

bool IsSuccess(const pb::Process& process) {
  return process.has_exit_code() && process.exit_code() == 0 && !process.prompted();
}

bool AllSucceeded(const pb::Replica& replica) {
  if (replica.state() == pb::Replica::LOST && replica.unsaved()) return false;
  return std::cmp_equal(std::ranges::count_if(replica.processes(), IsSuccess), replica.procs());
}

std::vector<Fault> ListFaults(const pb::Attempt& attempt) {
  std::vector<Fault> faults;
  for (const pb::Replica& replica : attempt.replicas()) {
    if (replica.state() == pb::Replica::LOST) {
      // One that had done its work is no loss.
      if (!AllSucceeded(replica)) {
        faults.push_back({Reason::NODE_LOST, ToMicros(replica.ended_at()), &replica});
      }
    } else if (!replica.error().empty()) {
      // Once it has processes, only its node can be at fault.
      const Reason::Value reason = replica.processes().empty() ? Reason::LAUNCH_FAILED : Reason::NODE_LOST;
      faults.push_back({reason, ToMicros(replica.ended_at()), &replica});
    }
    if (!replica.gpu_fault().empty()) faults.push_back({Reason::GPU_FAULT, INT64_MAX, &replica});
    if (replica.has_halt())
      faults.push_back({replica.halt().reason(), ToMicros(replica.halt().time()), &replica});
    if (replica.has_timed_out_at()) {
      faults.push_back({Reason::TIME_LIMIT, ToMicros(replica.timed_out_at()), &replica});
    }
    for (const pb::Process& process : replica.processes()) {
      if (!IsFault(process)) continue;
      Reason::Value reason = process.signal() != 0 ? Reason::SIGNAL : Reason::EXIT_CODE;
      if (replica.usage().oom_killed()) reason = Reason::OOM;
      if (!process.error().empty()) reason = Reason::LAUNCH_FAILED;
      faults.push_back({reason, ToMicros(process.ended_at()), &replica, &process});
    }
  }
  return faults;
}

// What else failed does not matter then: nodes' clocks cannot tell whether it came before or after.
bool AwaitedSucceeded(const pb::JobSpec& spec, const pb::Attempt& attempt) {
  const bool has_leader = std::ranges::any_of(spec.roles(), &pb::RoleSpec::leader);
  bool awaits_any = false;
  for (const pb::Replica& replica : attempt.replicas()) {
    const pb::RoleSpec& role = jobspec::RoleOf(spec, replica);
    const bool leads = role.leader() && (!role.only_first_leads() || replica.index() == 0);
    if (replica.idle() || (has_leader ? !leads : role.service())) continue;
    if (!AllSucceeded(replica)) return false;
    awaits_any = true;
  }
  return awaits_any;
}

// Peers of a lost or killed process fail with ordinary exit codes, often before the cause is reported.
const Fault& FirstCause(const std::vector<Fault>& faults) {
  const Fault& earliest = *std::ranges::min_element(faults, {}, &Fault::micros);
  if (earliest.reason == Reason::TIME_LIMIT) return earliest;
  return *std::ranges::min_element(faults, {}, [](const Fault& fault) {
    constexpr std::array kOrder = {Reason::GPU_FAULT, Reason::NODE_LOST,      Reason::LAUNCH_FAILED,
                                   Reason::DISK_FULL, Reason::OVER_GPU_SHARE, Reason::OOM,
                                   Reason::SIGNAL,    Reason::EXIT_CODE};
    return std::pair(std::ranges::find(kOrder, fault.reason) - kOrder.begin(), fault.micros);
  });
}

std::string Describe(const Fault& fault, const pb::JobSpec& spec) {
  const pb::Replica& replica = *fault.replica;
  const std::string who = fault.process != nullptr ? Format("rank {} ({} on {})", fault.process->rank(),
                                                            replica.name(), replica.node())
                                                   : Format("{} on {}", replica.name(), replica.node());
  if (fault.reason == Reason::TIME_LIMIT) {
    return "it reached its time limit of " + FormatDuration(std::chrono::seconds(spec.time_limit_s()));
  }
  if (fault.reason == Reason::GPU_FAULT) return Format("{} lost a GPU: {}", who, replica.gpu_fault());
  if (replica.has_halt() && fault.reason == replica.halt().reason())
    return Format("{} was stopped: {}", who, replica.halt().message());
  if (fault.reason == Reason::OOM && replica.usage().node_ran_out()) {
    return Format("{} was killed at a peak of {} because its node ran out of memory; {}", who,
                  FormatMebibytes(replica.usage().peak_memory_mib()),
                  WasWithinItsMemory(replica)
                      ? "it was within its --mem of " + FormatMebibytes(replica.memory_mib())
                      : "reserve enough with --mem");
  }
  if (fault.reason == Reason::OOM) {
    return Format("{} ran out of memory at a peak of {}; {}", who,
                  FormatMebibytes(replica.usage().peak_memory_mib()),
                  replica.memory_mib() > 0 ? "raise --mem from " + FormatMebibytes(replica.memory_mib())
                                           : "reserve enough with --mem");
  }
  if (fault.process == nullptr) {
    return Format("{} {}: {}", who, fault.reason == Reason::NODE_LOST ? "was lost" : "could not start",
                  replica.error());
  }
  if (fault.reason == Reason::LAUNCH_FAILED) {
    return Format("{} could not start: {}", who, fault.process->error());
  }
  if (fault.reason == Reason::SIGNAL) {
    return Format("{} was killed by {}", who, SignalName(static_cast<int>(fault.process->signal())));
  }
  return Format("{} exited with code {}", who, fault.process->exit_code());
}

pb::Failure ToFailure(const Fault& fault, const pb::JobSpec& spec, const pb::Attempt& attempt) {
  pb::Failure failure;
  failure.set_attempt(attempt.number());
  failure.set_replica(fault.replica->name());
  failure.set_node(fault.replica->node());
  failure.set_reason(fault.reason);
  failure.set_message(Describe(fault, spec));
  failure.set_rank(fault.process != nullptr ? fault.process->rank() : fault.replica->first_rank());
  failure.set_exit_code(fault.process != nullptr ? fault.process->exit_code()
                                                 : std::max(fault.replica->error_exit_code(), 1));
  if (fault.reason == Reason::TIME_LIMIT) failure.set_exit_code(jobspec::kStoppedExitCode);
  return failure;
}

Verdict HangOf(const pb::Attempt& attempt) {
  const pb::Finding& stall = *std::ranges::find(attempt.findings(), pb::Finding::STALL, &pb::Finding::kind);
  pb::Failure failure;
  failure.set_attempt(attempt.number());
  failure.set_reason(Reason::HANG);
  failure.set_exit_code(jobspec::kStoppedExitCode);
  failure.set_message(stall.message());
  diagnosis::PointAt(stall, attempt, failure);
  return {.failure = failure, .failed_micros = ToMicros(stall.since())};
}

}  // namespace

Verdict OutcomeOf(const pb::JobSpec& spec, const pb::Attempt& attempt) {
  if (AwaitedSucceeded(spec, attempt)) return {.succeeded = true};
  const std::vector<Fault> faults = ListFaults(attempt);
  const auto is_machines = [](const Fault& fault) {
    return fault.reason == Reason::GPU_FAULT || fault.reason == Reason::NODE_LOST;
  };
  if (attempt.hung() && std::ranges::none_of(faults, is_machines)) return HangOf(attempt);
  if (faults.empty()) return {};
  return {.failure = ToFailure(FirstCause(faults), spec, attempt),
          .failed_micros = std::ranges::min(faults, {}, &Fault::micros).micros};
}

bool WasWithinItsMemory(const pb::Replica& replica) {
  return replica.usage().node_ran_out() && replica.usage().peak_memory_mib() <= replica.memory_mib() &&
         replica.memory_mib() > 0;
}

bool HasEnded(const pb::Replica& replica) { return replica.state() >= pb::Replica::SUCCEEDED; }

pb::Replica::State FinalState(const pb::Replica& replica) {
  if (!replica.error().empty() || replica.has_halt() || std::ranges::any_of(replica.processes(), IsFault)) {
    return pb::Replica::FAILED;
  }
  return AllSucceeded(replica) ? pb::Replica::SUCCEEDED : pb::Replica::STOPPED;
}

}  // namespace muster::core
