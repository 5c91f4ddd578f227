#include "client/slurm/step_rows.h"

#include <algorithm>

#include "client/requests/jobs.h"
#include "common/base/text.h"
#include "jobspec/model/gpus.h"
#include "jobspec/model/hostlist.h"
#include "jobspec/model/slurm_components.h"

namespace muster::slurm {
namespace {

Row BatchRow(const pb::Job& job) {
  const pb::Replica& first = job.replicas(0);
  Row row{job, ".batch", "batch"};
  if (row.state == "TIMEOUT") row.state = "CANCELLED";
  row.nodes = first.host();
  row.totals = {
      1, 1, first.cpus(), first.memory_mib(), jobspec::Milligpus(first), job.spec().slurm().shards()};
  row.usage = first.usage();
  for (const pb::Process& process : first.processes()) row.pids.push_back(process.pid());
  return row;
}

// A task whose exit is unknown counts with the code of the whole step.
int HighestExitCode(const pb::Step& step) {
  int highest = 0;
  for (const pb::Step::Part& part : step.parts()) {
    if (std::ranges::count_if(part.processes(), &pb::Process::has_exit_code) < part.ranks_size())
      highest = std::max(highest, step.exit_code());
    for (const pb::Process& process : part.processes()) highest = std::max(highest, process.exit_code());
  }
  return highest;
}

// Of the step's parts in `component`. `whole` is the job of which `job` may be only that component.
Row StepRow(const pb::Job& job, const pb::Job& whole, const jobspec::SlurmComponent& component,
            pb::Step step) {
  auto& parts = *step.mutable_parts();
  const int all_parts = parts.size();
  parts.erase(std::remove_if(parts.begin(), parts.end(),
                             [&](const pb::Step::Part& part) {
                               return !component.Has(static_cast<int>(part.position()));
                             }),
              parts.end());
  if (parts.size() < all_parts && step.has_ended_at()) step.set_exit_code(HighestExitCode(step));
  Row row{job,
          "." + std::to_string(step.srun_id()),
          step.name(),
          "RUNNING",
          ExitText(step),
          "",
          {},
          step.started_at(),
          step.ended_at()};
  row.step_exit_code = step.exit_code();
  if (step.has_ended_at())
    row.state = step.exit_code() == 0 ? "COMPLETED" : row.exit.starts_with("0:") ? "CANCELLED" : "FAILED";
  std::vector<std::string> hosts;
  google::protobuf::RepeatedPtrField<pb::Replica> replicas;
  for (const pb::Step::Part& part : parts) {
    const pb::Replica& replica = *replicas.Add() = whole.replicas(static_cast<int>(part.position()));
    hosts.push_back(replica.host());
    row.totals.tasks += part.ranks_size();
    row.totals.cpus += part.cpus();
    row.totals.milligpus += part.gpus_size() * jobspec::PartOfEachGpu(replica);
    if (!part.gpus().empty()) row.totals.shards += job.spec().slurm().shards();
    for (const pb::Process& process : part.processes()) row.pids.push_back(process.pid());
  }
  row.nodes = CompressHostList(hosts);
  row.totals.nodes = hosts.size();
  row.usage = UsageOf(replicas);
  return row;
}

}  // namespace

int64_t Row::Elapsed() const {
  if (start.seconds() == 0 || nodes.empty()) return 0;
  return std::max<int64_t>((end.seconds() != 0 ? end.seconds() : WallMicros() / 1'000'000) - start.seconds(),
                           0);
}

Result<std::vector<Row>> StepRowsOf(client::Client& client, const pb::Job& job) {
  std::vector<Row> rows;
  if (NodeList(job).empty()) return rows;
  const uint32_t offset = OffsetOf(job).value_or(0);
  if (job.spec().has_slurm() && !job.spec().alloc() && offset == 0) rows.push_back(BatchRow(job));
  if (job.step_count() == 0) return rows;
  const auto whole = client::GetJob(client, WholeJobId(job.id()), client::Detail::kFull);
  if (IsMissing(whole)) return rows;
  MUSTER_TRY(whole);
  const jobspec::SlurmComponent component = jobspec::ComponentsOf(whole->spec()).at(offset);
  for (const pb::Step& step : whole->steps()) {
    if (step.kind() != pb::Step::SRUN) continue;
    if (Row row = StepRow(job, *whole, component, step); !row.nodes.empty()) rows.push_back(std::move(row));
  }
  return rows;
}

bool IsAmong(const Row& step, const std::vector<std::string>& ids) {
  bool names_a_step = false;
  for (const std::string& id : ids) {
    const std::string job = id.substr(0, id.find('.'));
    if (job != step.job.id() && job != WholeJobId(step.job.id()) && job != RawId(step.job)) continue;
    if (job == id || job + step.suffix == id) return true;
    names_a_step = true;
  }
  return !names_a_step;
}

Result<std::vector<Row>> RunningSteps(client::Client& client, const std::vector<pb::Job>& jobs,
                                      const std::vector<std::string>& ids) {
  std::vector<Row> running;
  for (const pb::Job& job : jobs) {
    if (job.has_ended_at()) continue;
    MUSTER_ASSIGN(const std::vector<Row> steps, StepRowsOf(client, job));
    std::ranges::copy_if(steps, std::back_inserter(running),
                         [&](const Row& step) { return step.end.seconds() == 0 && IsAmong(step, ids); });
  }
  return running;
}

}  // namespace muster::slurm
