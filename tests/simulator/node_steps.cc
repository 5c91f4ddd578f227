// A model node's steps after step 0. Each task holds one CPU.
#include <algorithm>

#include "tests/simulator/node.h"

namespace muster::sim {

using namespace std::chrono_literals;

void Node::SetSteps(Replica& replica, const pb::Steps& steps) {
  if (replica.report.status().phase() != pb::ReplicaStatus::RUNNING || replica.orphaned) return;
  auto& own = *replica.report.mutable_status()->mutable_steps();
  const auto is_forgotten = [&](const pb::StepStatus& step) {
    return step.ended() && std::ranges::count(steps.wanted(), step.number(), &pb::Steps::Wanted::number) == 0;
  };
  own.erase(std::remove_if(own.begin(), own.end(), is_forgotten), own.end());
  for (const pb::Steps::Wanted& wanted : steps.wanted()) {
    const uint32_t number = wanted.number();
    if (std::ranges::count(own, number, &pb::StepStatus::number) == 0) {
      Expect(LifeOf(replica).steps_started.insert(number).second, 2, "step {} of job {} comes twice", number,
             steps.id().job());
      pb::StepStatus& step = *own.Add();
      step.set_number(number);
      for (const pb::ProcessLaunch& launch : wanted.start().processes())
        step.add_processes()->set_rank(launch.rank());
      Later(replica, time_.UpTo(10s),
            [this, number](Replica& same) { EndStep(same, number, time_.OneIn(4) ? 5 : 0); });
    }
    if (wanted.has_stop_after_s())
      Later(replica, time_.UpTo(1s), [this, number](Replica& same) { EndStep(same, number, 143); });
  }
  uint32_t tasks = 0;
  for (const pb::StepStatus& step : own) tasks += step.ended() ? 0 : step.processes_size();
  Expect(tasks <= replica.report.placement().cpus(), 3, "the steps of job {} share a CPU", steps.id().job());
  Report(replica);
}

void Node::EndStep(Replica& replica, uint32_t number, int code) {
  auto& own = *replica.report.mutable_status()->mutable_steps();
  const auto step = std::ranges::find(own, number, &pb::StepStatus::number);
  if (step == own.end() || step->ended()) return;
  for (pb::Process& process : *step->mutable_processes()) process.set_exit_code(code);
  if (code == 0 && !step->processes().empty()) LifeOf(replica).steps_succeeded.insert(number);
  step->set_ended(true);
  step->set_logs_stored(true);
  Report(replica);
}

// As a batch script does, so that a step which the scheduler drops keeps its job from ending.
void Node::ExitAfterSteps(Replica& replica, int code) {
  if (truth_.open_steps[{replica.report.id().job(), replica.report.id().attempt()}].empty())
    return Exit(replica, code, 0);
  Later(replica, 1s, [this, code](Replica& same) { ExitAfterSteps(same, code); });
}

}  // namespace muster::sim
