#include "scheduler/api/console_api.h"

#include "scheduler/views/overview.h"
#include "scheduler/views/reservation_views.h"
#include "scheduler/views/views.h"

namespace muster::scheduler {

Status GetOverview(const ConsoleCall& call, const pb::GetOverviewRequest& request,
                   const Reply<pb::Overview>& reply) {
  call.services.engine.ReadInTurn([call, request, reply](const Committed& committed) {
    pb::Overview overview = MakeOverview(committed, call.caller, call.services.config.idle_gpu_after);
    overview.set_user(call.caller.user);
    overview.set_admin(call.caller.admin);
    for (pb::ReservationView& view : ReservationViews(committed.state))
      *overview.add_reservations() = std::move(view);
    if (const replication::Leader* leader = call.services.leader) {
      for (pb::MemberStatus& member : leader->Members()) *overview.add_members() = std::move(member);
    }
    if (const auto node = committed.state.nodes.find(request.node()); node != committed.state.nodes.end()) {
      *overview.mutable_node() = ViewOf(node->second, committed.state);
    }
    const Status added = AddRecentFailures(committed.store, call.caller, overview);
    added.ok() ? reply(std::move(overview)) : reply(added.error());
  });
  return {};
}

Status GetHistory(const ConsoleCall& call, const pb::GetHistoryRequest& request,
                  const Reply<pb::Series>& reply) {
  MUSTER_ASSIGN(const pb::JobRecord job,
                request.job().empty() ? pb::JobRecord() : FindJob(call, request.job()));
  // An element that is no job yet.
  if (!request.job().empty() && job.id() == 0) {
    reply(pb::Series());
  } else {
    call.services.utilization.Read(job.id(), request.span_s(), reply);
  }
  return {};
}

}  // namespace muster::scheduler
