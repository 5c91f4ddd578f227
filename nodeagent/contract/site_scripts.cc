#include "nodeagent/contract/site_scripts.h"

#include "common/base/format.h"
#include "common/base/text.h"
#include "nodeagent/contract/replica_dir.h"
#include "nodeagent/contract/run_capture.h"

namespace muster::supervisor {
namespace {

// None of the job's own variables is among them, since the script may run as root.
std::string RunScript(const char* name, const std::string& command, const pb::SupervisorPlan& plan,
                      Environment variables) {
  if (command.empty()) return "";
  const pb::Prepare& prepare = plan.prepare();
  variables.insert({{"PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"},
                    {"MUSTER_JOB_ID", std::to_string(prepare.id().job())},
                    {"MUSTER_ATTEMPT", std::to_string(prepare.id().attempt())},
                    {"MUSTER_JOB_USER", prepare.user()},
                    {"MUSTER_NODE", prepare.placement().node()},
                    {"MUSTER_GPU_UUIDS", Join(prepare.placement().gpus(), ",")},
                    {kDirVariable, plan.node_env().at(kDirVariable)}});
  const std::string failure =
      agent::RunSiteCommand(command, variables, Millis(plan.site().script_timeout_ms()));
  return failure.empty() ? "" : Format("its {} failed: {}", name, failure);
}

}  // namespace

std::string RunProlog(const pb::SupervisorPlan& plan) {
  return RunScript("prolog", plan.site().prolog(), plan, {});
}

std::string RunEpilog(const pb::SupervisorPlan& plan, const pb::ReplicaStatus& status) {
  int32_t exit_code = status.error().empty() ? 0 : 1;
  for (const pb::Process& process : status.processes()) exit_code = std::max(exit_code, process.exit_code());
  return RunScript("epilog", plan.site().epilog(), plan, {{"MUSTER_EXIT_CODE", std::to_string(exit_code)}});
}

}  // namespace muster::supervisor
