#include "scheduler/api/standby_api.h"

#include "common/daemon/daemon.h"
#include "jobspec/model/hostlist.h"
#include "scheduler/config/shared_config.h"
#include "scheduler/replication/joining.h"

namespace muster::scheduler {
namespace {

// After a takeover they would be taken for lost, with their jobs.
Status CheckAgentsFollow(const core::State& state) {
  std::vector<std::string> old;
  for (const auto& [name, node] : state.nodes) {
    if (!node.record.down() && !node.record.inventory().follows_leader()) old.push_back(name);
  }
  if (old.empty()) return {};
  return Error{ErrorCode::kConflict,
               Format("the agents of {} are too old to find a standby", CompressHostList(old)),
               "run `muster node upgrade` for them first"};
}

// The caller's connection breaks, and its next try gets the answer.
void EndTermAfterCommit(Engine& engine, const std::function<Status()>& end_term) {
  engine.AfterCommit([end_term] {
    if (const Status ended = end_term(); !ended.ok()) replication::StepDown(ended.error());
    RestartDaemon();
  });
}

}  // namespace

// The invitations have the store's key, and with that the cluster's.
Status InviteMembers(const StandbyCall& call, const pb::InviteMembersRequest& request,
                     const Reply<pb::Invitations>& reply) {
  Engine& engine = call.services.engine;
  MUSTER_TRY(CheckAgentsFollow(engine.uncommitted()));
  if (request.check()) {
    MUSTER_TRY(replication::CheckRoles(request.members(), request.founder()));
    reply(pb::Invitations());
    return {};
  }
  MUSTER_ASSIGN(const auto texts, TextsInForce(call.services.config, engine.store().Config()));
  MUSTER_ASSIGN(pb::Invitations invitations,
                replication::Invite(request, engine.store(), texts.empty() ? "" : texts[0]));
  std::vector<std::string> names;
  for (const pb::Member& member : request.members())
    names.push_back(member.name() + " at " + member.address());
  Audit(engine, call.caller, {"standby.invite", "", Join(names, ", ")});
  return ReplyAfterCommit(call, Result<pb::Invitations>(std::move(invitations)), reply);
}

Status EndReplication(const StandbyCall& call, const pb::EndReplicationRequest& request,
                      const Reply<pb::EndReplicationResponse>& reply) {
  replication::Leader* leader = call.services.leader;
  if (leader == nullptr) {
    reply(pb::EndReplicationResponse());
    return {};
  }
  if (request.leader() != leader->membership().own_name())
    return Error{ErrorCode::kConflict, leader->membership().own_name() + " leads now", "run this again"};
  Audit(call.services.engine, call.caller, {"standby.remove", ""});
  EndTermAfterCommit(call.services.engine, [leader] { return leader->GoOnAlone(); });
  return {};
}

Status FailOver(const StandbyCall& call, const pb::FailOverRequest& request,
                const Reply<pb::FailOverResponse>& reply) {
  replication::Leader* leader = call.services.leader;
  if (leader == nullptr)
    return Error{ErrorCode::kConflict, "this cluster has no standby",
                 "add one with `muster admin standby add`"};
  if (request.from().empty()) return Invalid("`from` must name the leader");
  const std::string& own = leader->membership().own_name();
  if (request.from() != own || request.to() == own) {
    pb::FailOverResponse response;
    response.set_leader(own);
    reply(response);
    return {};
  }
  MUSTER_ASSIGN(const std::string successor, leader->ChooseSuccessor(request.to()));
  Audit(call.services.engine, call.caller, {"standby.failover", successor});
  EndTermAfterCommit(call.services.engine, [leader, successor] { return leader->HandOver(successor); });
  return {};
}

}  // namespace muster::scheduler
