#include "scheduler/server/api.h"
#include "scheduler/server/overview.h"
#include "scheduler/server/views.h"

namespace muster::server {

Status GetOverview(const Call& call, const pb::GetOverviewRequest& request,
                   const Reply<pb::Overview>& reply) {
  call.services.engine.AfterCommit([call, request, reply] {
    const Engine& engine = call.services.engine;
    pb::Overview overview = MakeOverview(engine, call.services.config.idle_gpu_after);
    overview.set_user(call.caller.user);
    overview.set_admin(call.caller.admin);
    if (const auto node = engine.state().nodes.find(request.node()); node != engine.state().nodes.end()) {
      *overview.mutable_node() = ViewOf(node->second, engine.state());
    }
    const Status added = AddRecentFailures(engine.store(), overview);
    added.ok() ? reply(std::move(overview)) : reply(added.error());
  });
  return {};
}

Status GetHistory(const Call& call, const pb::GetHistoryRequest& request, const Reply<pb::Series>& reply) {
  MUSTER_ASSIGN(const pb::JobRecord job,
                request.job().empty() ? pb::JobRecord() : FindJob(call, request.job()));
  // An element that is no job yet.
  if (!request.job().empty() && job.id() == 0) {
    reply(pb::Series());
  } else {
    call.services.recorder.Read(job.id(), request.span_s(), reply);
  }
  return {};
}

}  // namespace muster::server
