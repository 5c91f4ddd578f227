// Finds a job's batch script and its steps, as Slurm's commands list them.
#pragma once

#include "apiclient/client.h"
#include "client/slurm/job_fields.h"

namespace muster::slurm {

// A row of selection.h, its batch script or one of its steps.
struct Row {
  const pb::Job& job;
  // ".batch" or ".0"; empty for the job.
  std::string suffix = {};
  std::string name = JobName(job);
  std::string state = StateName(job);
  std::string exit = ExitText(job);
  std::string nodes = NodeList(job);
  Totals totals = TotalsOf(job);
  Timestamp start = job.started_at();
  Timestamp end = job.ended_at();
  // Of the job on this row's nodes, as it is not known for single steps. Memory is that of the fullest node.
  pb::Usage usage = UsageOf(job.replicas());
  // Of the tasks.
  std::vector<uint32_t> pids = {};
  // Of a step of srun.
  int step_exit_code = 0;
  // Of a job: the `exit` of the step whose code is the highest.
  std::string derived_exit = "0:0";

  [[nodiscard]] int64_t Elapsed() const;
};

// The batch script of `job`, and the steps that srun has started in it. They point to `job`.
Result<std::vector<Row>> StepRowsOf(client::Client& client, const pb::Job& job);
// Whether `ids`, which may name steps as in "17.0", mean this step. They do if they name no step of its job.
bool IsAmong(const Row& step, const std::vector<std::string>& ids);
// The steps of these rows that run now, of those that `ids` mean.
Result<std::vector<Row>> RunningSteps(client::Client& client, const std::vector<pb::Job>& jobs,
                                      const std::vector<std::string>& ids);

}  // namespace muster::slurm
