#include "scheduler/agents/doctor_probes.h"

#include "common/base/text.h"
#include "common/base/timestamps.h"
#include "common/os/files.h"
#include "jobspec/model/hostlist.h"

namespace muster::scheduler {
namespace {

constexpr size_t kMaxRounds = 8;
constexpr int kMaxExamUsers = 256;
constexpr int kMaxExamTargets = 64;
constexpr Millis kExamTimeout = std::chrono::seconds(10);

// The node read its clock somewhere within the round trip, less the time for which it was busy.
void CompareClocks(int64_t sent_micros, pb::ProbeResult& result) {
  const auto seconds = [](int64_t micros) { return static_cast<double>(micros) / 1e6; };
  const double one_way =
      std::max(seconds(WallMicros() - sent_micros) - seconds(result.busy_micros()), 0.0) / 2;
  const double offset = seconds(result.received_micros()) - seconds(sent_micros) - one_way;
  result.set_clock_offset_ms(static_cast<int64_t>(offset * 1000));
  result.set_clock_error_ms(static_cast<int64_t>(one_way * 1000));
}

}  // namespace

DoctorProbes::DoctorProbes(net::Executor& loop, const Engine& engine, Agents& agents, const Config& config)
    : engine_(engine), agents_(agents), config_(config), rounds_(loop) {
  agents.OnDoctorResult(
      [this](const std::string& node, pb::ProbeResult result) { Take(node, std::move(result)); });
}

Status DoctorProbes::Start(const pb::ExamineNodesRequest& request, Done done) {
  if (std::cmp_greater(request.exams_size(), kMaxHosts))
    return Invalid(Format("more than {} nodes", kMaxHosts));
  if (rounds_.open().size() == kMaxRounds) {
    return Error{ErrorCode::kConflict, Format("{} examinations are under way", kMaxRounds), "try again soon"};
  }
  const uint64_t serial = rounds_.NewSerial();
  Round round{std::move(done)};
  round.response.mutable_disk()->set_path(config_.state_dir);
  MUSTER_ASSIGN(const uint64_t free, FreeBytes(config_.state_dir));
  round.response.mutable_disk()->set_free_mib(free >> 20);
  for (const pb::ProbeOrder& exam : request.exams()) {
    pb::SchedulerMessage message;
    *message.mutable_probe() = exam;
    message.mutable_probe()->set_serial(serial);
    const Round::Awaited awaited{round.response.results_size(), WallMicros()};
    Status sent = round.awaited.contains(exam.node()) ? Invalid("it is named twice")
                                                      : Complete(*message.mutable_probe());
    if (sent.ok()) sent = agents_.Tell(exam.node(), std::move(message));
    if (sent.ok()) round.awaited[exam.node()] = awaited;
    pb::ProbeResult& result = *round.response.add_results();
    result.set_node(exam.node());
    result.set_error(sent.ok() ? "its agent did not answer in " + FormatDuration(kExamTimeout)
                               : sent.error().message);
  }
  rounds_.Await(serial, std::move(round), kExamTimeout);
  return {};
}

// Agents connect only to nodes, whatever the caller says.
Status DoctorProbes::Complete(pb::ProbeOrder& exam) const {
  if (exam.users_size() > kMaxExamUsers || exam.targets_size() > kMaxExamTargets) {
    return Invalid(Format("more than {} users or {} targets", kMaxExamUsers, kMaxExamTargets));
  }
  const auto address_of = [&nodes =
                               engine_.uncommitted().nodes](const std::string& node) -> Result<std::string> {
    if (!nodes.contains(node)) return Invalid("there is no node " + Quoted(node));
    return nodes.at(node).record.inventory().address();
  };
  MUSTER_ASSIGN(*exam.mutable_address(), address_of(exam.node()));
  for (pb::ProbeOrder::Target& target : *exam.mutable_targets()) {
    MUSTER_ASSIGN(*target.mutable_address(), address_of(target.node()));
  }
  exam.mutable_shared_paths()->Assign(config_.core.shared_paths.begin(), config_.core.shared_paths.end());
  return {};
}

void DoctorProbes::Take(const std::string& node, pb::ProbeResult result) {
  rounds_.OnAnswer(result.serial(), node, [&](Round& round) {
    const Round::Awaited& awaited = round.awaited.at(node);
    CompareClocks(awaited.sent_micros, result);
    result.set_node(node);
    *round.response.mutable_results(awaited.position) = std::move(result);
  });
}

}  // namespace muster::scheduler
