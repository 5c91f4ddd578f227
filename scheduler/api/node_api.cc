#include "scheduler/api/node_api.h"

#include "jobspec/model/hostlist.h"
#include "scheduler/views/views.h"

namespace muster::scheduler {
namespace {

constexpr int kMaxPageNodes = 1000;

std::string NameGpus(const auto& request) {
  return request.gpus().empty() ? "" : "GPU " + Join(request.gpus(), ", ") + " ";
}

// Of one that has been removed, only the name is left.
Status ChangeNode(const NodeCall& call, const auto& request, const Reply<pb::Node>& reply, const Act& act,
                  const std::function<Status()>& change) {
  const auto apply = [&]() -> Result<uint64_t> {
    MUSTER_TRY(change());
    Audit(call.services.engine, call.caller, {act.action, request.node(), act.detail});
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
  call.services.engine.ReadInTurn([request, reply](const Committed& committed) {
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
  return ChangeNode(
      call, request, reply,
      {"node.drain", "",
       std::string(Trim(NameGpus(request) + (request.evict() ? "with eviction " : "") + request.reason()))},
      [&] {
        return call.services.engine.Apply(core::Drain{request.node(),
                                                      request.reason(),
                                                      request.evict(),
                                                      {request.gpus().begin(), request.gpus().end()}});
      });
}

Status ResumeNode(const NodeCall& call, const pb::ResumeNodeRequest& request, const Reply<pb::Node>& reply) {
  return ChangeNode(call, request, reply, {"node.resume", "", std::string(Trim(NameGpus(request)))}, [&] {
    return call.services.engine.Apply(
        core::ResumeNode{request.node(), {request.gpus().begin(), request.gpus().end()}});
  });
}

Status LabelNode(const NodeCall& call, const pb::LabelNodeRequest& request, const Reply<pb::Node>& reply) {
  std::set<std::string> changes;
  for (const auto& [key, value] : request.set()) changes.insert(Format("{}={}", key, value));
  for (const std::string& key : request.remove()) changes.insert(key + "-");
  return ChangeNode(call, request, reply, {"node.label", "", Join(changes, " ")}, [&] {
    return call.services.engine.Apply(core::LabelNode{request.node(),
                                                      {request.set().begin(), request.set().end()},
                                                      {request.remove().begin(), request.remove().end()}});
  });
}

Status RemoveNode(const NodeCall& call, const pb::RemoveNodeRequest& request, const Reply<pb::Node>& reply) {
  Engine& engine = call.services.engine;
  return ChangeNode(call, request, reply, {"node.remove"}, [&]() -> Status {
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

Status RebootNodes(const NodeCall& call, const pb::RebootNodesRequest& request,
                   const Reply<pb::RebootNodesResponse>& reply) {
  Engine& engine = call.services.engine;
  const auto apply = [&]() -> Result<uint64_t> {
    const std::vector<std::string> nodes(request.nodes().begin(), request.nodes().end());
    MUSTER_TRY(engine.Apply(core::RebootNodes{nodes, request.at_once(), request.command()}));
    Audit(engine, call.caller, {"node.reboot", CompressHostList(nodes), request.command()});
    return engine.uncommitted().cluster.last_event();
  };
  return ApplyOnce(call, request.request_key(), request, apply, [reply](const Committed&, uint64_t id) {
    pb::RebootNodesResponse response;
    response.set_id(id);
    reply(response);
  });
}

Status ExamineNodes(const NodeCall& call, const pb::ExamineNodesRequest& request,
                    const Reply<pb::ExamineNodesResponse>& reply) {
  return call.services.doctor_probes.Start(request, reply);
}

}  // namespace muster::scheduler
