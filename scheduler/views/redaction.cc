#include "scheduler/views/redaction.h"

#include "common/base/text.h"

namespace muster::scheduler {
namespace {

using pb::Reason;

// The message of a job that has this reason. Only those that cannot quote the job stay as they are.
std::string PublicMessage(Reason::Value reason, const std::string& message) {
  switch (reason) {
    case Reason::BACKOFF:
      return "restarting after a failure";
    case Reason::EXIT_CODE:
      return "a process exited with an error";
    case Reason::SIGNAL:
      return "a process was killed by a signal";
    case Reason::NODE_LOST:
      return "it lost a node";
    case Reason::LAUNCH_FAILED:
      return "it could not start";
    case Reason::OOM:
      return "it ran out of memory";
    case Reason::HANG:
      return "it hung";
    default:
      return message;
  }
}

std::string PublicMessage(const pb::Finding& finding) {
  return finding.kind() == pb::Finding::STALL ? "it makes no progress" : finding.message();
}

void HideText(pb::Event& event) {
  if (event.kind() == pb::Event::NOTICE || event.kind() == pb::Event::PROGRESS) {
    event.set_message("a note for its owner");
  } else if (event.kind() == pb::Event::STOPPING || event.kind() == pb::Event::RESTARTING ||
             event.kind() == pb::Event::ENDED) {
    event.set_message(PublicMessage(event.reason(), event.message()));
  }
}

void HideText(pb::Step& step) {
  step.clear_name();
  step.clear_error();
  for (pb::Step::Part& part : *step.mutable_parts()) {
    for (pb::Process& process : *part.mutable_processes()) process.clear_error();
  }
}

void HideText(pb::Replica& replica) {
  replica.clear_error();
  replica.clear_files_ending();
  for (pb::Process& process : *replica.mutable_processes()) process.clear_error();
}

void HideText(pb::Finding& finding) { finding.set_message(PublicMessage(finding)); }

void HideText(pb::RoleSpec& role) {
  role.clear_setup();
  if (role.command().empty()) return;
  // The first word may be a whole command line, or an assignment.
  std::string program = role.command(0).substr(0, role.command(0).find_first_of(" \t\n="));
  role.clear_command();
  role.add_command(std::move(program));
}

template <typename Message>
void HideText(google::protobuf::RepeatedPtrField<Message>* all) {
  for (Message& each : *all) HideText(each);
}

void HideCommands(pb::Job& job) {
  job.set_message(PublicMessage(job.reason(), job.message()));
  HideText(job.mutable_spec()->mutable_roles());
  HideText(job.mutable_replicas());
  HideText(job.mutable_steps());
  HideText(job.mutable_events());
  HideText(job.mutable_findings());
  for (pb::Attempt& attempt : *job.mutable_attempts()) {
    attempt.set_message(PublicMessage(attempt.reason(), attempt.message()));
    HideText(attempt.mutable_replicas());
    HideText(attempt.mutable_steps());
    HideText(attempt.mutable_findings());
  }
  if (job.has_failure())
    job.mutable_failure()->set_message(PublicMessage(job.failure().reason(), job.failure().message()));
}

void HideOutput(google::protobuf::RepeatedPtrField<pb::Replica>& replicas) {
  for (pb::Replica& replica : replicas) {
    replica.clear_error_output();
    if (replica.has_progress()) replica.mutable_progress()->clear_output();
  }
}

// Variables, output and files are hidden even with show_commands.
void HideContents(pb::Job& job) {
  job.clear_checkpoint_tree();
  job.clear_output_tree();
  job.clear_files();
  job.mutable_spec()->clear_snapshot();
  job.mutable_spec()->clear_data();
  job.mutable_spec()->clear_modules();
  job.mutable_spec()->clear_code();
  job.mutable_spec()->clear_notify_to();
  job.mutable_spec()->clear_packages();
  if (job.spec().has_manifest()) job.mutable_spec()->mutable_manifest()->clear_document();
  if (job.spec().has_slurm()) {
    pb::SlurmSpec& slurm = *job.mutable_spec()->mutable_slurm();
    slurm.clear_variables();
    for (pb::SlurmSpec& component : *slurm.mutable_components()) component.clear_variables();
  }
  for (pb::RoleSpec& role : *job.mutable_spec()->mutable_roles()) {
    role.clear_env();
    role.clear_late_env();
    role.clear_secrets();
    role.clear_registry_auth();
    role.clear_image_tree();
  }
  for (pb::Spare& spare : *job.mutable_spares()) spare.clear_error();
  HideOutput(*job.mutable_replicas());
  for (pb::Attempt& attempt : *job.mutable_attempts()) {
    HideOutput(*attempt.mutable_replicas());
    attempt.clear_stacks();
  }
  if (job.has_failure()) {
    job.mutable_failure()->clear_traceback();
    job.mutable_failure()->clear_exception();
  }
}

}  // namespace

pb::Job ViewFor(const Caller& caller, const pb::JobRecord& record, pb::Job job) {
  if (!caller.MayAccess(record)) HideContents(job);
  if (!caller.MayRead(record)) HideCommands(job);
  return job;
}

pb::Event ViewFor(const Caller& caller, pb::Event event) {
  const uint64_t origin = ParseDigits(Split(event.job(), '_')[0]).value_or(0);
  if (!event.job().empty() && !caller.sees_commands && !caller.MayAccess(event.user(), origin))
    HideText(event);
  return event;
}

std::string MessageFor(const Caller& caller, const pb::JobRecord& job) {
  return caller.MayRead(job) ? job.message() : PublicMessage(job.reason(), job.message());
}

std::string MessageFor(const Caller& caller, const pb::JobRecord& job, const pb::Finding& finding) {
  return caller.MayRead(job) ? finding.message() : PublicMessage(finding);
}

}  // namespace muster::scheduler
