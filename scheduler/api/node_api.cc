#include "scheduler/api/node_api.h"

#include "scheduler/views/views.h"

namespace muster::scheduler {
namespace {

constexpr int kMaxPageNodes = 1000;

// Of one that has been removed, only the name is left.
Status ChangeNode(const NodeCall& call, const auto& request, const Reply<pb::Node>& reply,
                  const std::function<Status()>& change) {
  const auto apply = [&]() -> Result<uint64_t> {
    MUSTER_TRY(change());
    return 0;
  };
  return ApplyOnce(call, request.request_key(), request, apply,
                   [name = request.node(), reply](const Committed& committed, uint64_t) {
                     const core::State& state = committed.state;
                     pb::Node view;
                     view.set_name(name);
                     reply(state.nodes.contains(name) ? ViewOf(state.nodes.at(name), state) : view);
                   });
}

}  // namespace

Status ListNodes(const NodeCall& call, const pb::ListNodesRequest& request,
                 const Reply<pb::ListNodesResponse>& reply) {
  call.services.engine.WhenCommitted([request, reply](const Committed& committed) {
    const core::State& state = committed.state;
    pb::ListNodesResponse response;
    response.set_last_event(state.cluster.last_event());
    auto node = state.nodes.lower_bound(request.page_token());
    for (; node != state.nodes.end() && response.nodes_size() < kMaxPageNodes; ++node) {
      *response.add_nodes() = ViewOf(node->second, state);
    }
    if (node != state.nodes.end()) response.set_next_page_token(node->first);
    reply(std::move(response));
  });
  return {};
}

Status DrainNode(const NodeCall& call, const pb::DrainNodeRequest& request, const Reply<pb::Node>& reply) {
  return ChangeNode(call, request, reply, [&] {
    return call.services.engine.Apply(core::Drain{
        request.node(), request.reason(), request.evict(), {request.gpus().begin(), request.gpus().end()}});
  });
}

Status ResumeNode(const NodeCall& call, const pb::ResumeNodeRequest& request, const Reply<pb::Node>& reply) {
  return ChangeNode(call, request, reply, [&] {
    return call.services.engine.Apply(
        core::ResumeNode{request.node(), {request.gpus().begin(), request.gpus().end()}});
  });
}

Status LabelNode(const NodeCall& call, const pb::LabelNodeRequest& request, const Reply<pb::Node>& reply) {
  return ChangeNode(call, request, reply, [&] {
    return call.services.engine.Apply(core::LabelNode{request.node(),
                                                      {request.set().begin(), request.set().end()},
                                                      {request.remove().begin(), request.remove().end()}});
  });
}

Status RemoveNode(const NodeCall& call, const pb::RemoveNodeRequest& request, const Reply<pb::Node>& reply) {
  Engine& engine = call.services.engine;
  return ChangeNode(call, request, reply, [&]() -> Status {
    if (engine.uncommitted().nodes.contains(request.node()) || !engine.store().Member(request.node()).ok()) {
      return engine.Apply(core::RemoveNode{request.node()});
    }
    // It joined but never connected, so it has only its name to give up.
    pb::Record record;
    record.set_node_removed(request.node());
    engine.Stage(std::move(record));
    return {};
  });
}

Status ExamineNodes(const NodeCall& call, const pb::ExamineNodesRequest& request,
                    const Reply<pb::ExamineNodesResponse>& reply) {
  return call.services.doctor_probes.Start(request, reply);
}

}  // namespace muster::scheduler
