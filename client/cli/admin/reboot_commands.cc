// The commands that wait for nodes: for a rolling reboot, and for a drain.

#include <algorithm>
#include <map>
#include <thread>

#include "client/cli/admin/commands.h"
#include "client/term/terminal.h"
#include "common/base/format.h"
#include "common/base/text.h"
#include "jobspec/model/hostlist.h"
#include "proto/upkeep_api.pb.h"

namespace muster::cli {
namespace {

// Calls `is_done` with the named nodes until it returns true. Waits out an outage of the scheduler, whose own
// host may be among the nodes.
Result<pb::ListNodesResponse> AwaitNodes(client::Client& client, const std::vector<std::string>& names,
                                         const std::function<bool(const pb::ListNodesResponse&)>& is_done) {
  for (Millis rest(50);; rest = std::min(2 * rest, Millis(1000))) {
    const auto all = client::ListAllNodes(client);
    if (!all.ok() && all.error().code != ErrorCode::kUnavailable) return all.error();
    if (all.ok()) {
      pb::ListNodesResponse named;
      for (const pb::Node& node : all->nodes()) {
        if (std::ranges::count(names, node.name()) > 0) *named.add_nodes() = node;
      }
      if (is_done(named)) return named;
    }
    std::this_thread::sleep_for(rest);
  }
}

std::string RebootText(const pb::Node& node) {
  const std::string& message = node.reboot().message();
  switch (node.reboot().phase()) {
    case pb::Reboot::QUEUED:
      return "waits for its turn";
    case pb::Reboot::DRAINING:
      return "is draining" +
             (node.jobs().empty() ? "" : ", and waits for job " + Shorten(Join(node.jobs(), ", "), 60));
    case pb::Reboot::ORDERED:
      return "is drained, and has the order";
    case pb::Reboot::REBOOTING:
      return "is rebooting";
    case pb::Reboot::CHECKING:
      return "is being checked";
    case pb::Reboot::DONE:
      return (node.state() == pb::NodeState::READY ? "is back in service" : "is back, and still drained") +
             (message.empty() ? "" : "; " + message);
    case pb::Reboot::FAILED:
      return "failed, and stays drained: " + message;
    default:
      return "was not rebooted: " + message;
  }
}

Result<int> RebootNodes(const ParsedFlags& given) {
  if (given.words.empty()) return Invalid("no node is named", "`muster nodes` lists them");
  MUSTER_ASSIGN(const std::vector<std::string> names, ExpandHostList(Join(given.words, ",")));
  pb::RebootNodesRequest request;
  for (const std::string& name : names) request.add_nodes(Printable(name));
  if (!IsUtf8(given.Value("command"))) return Invalid("--command is not UTF-8");
  request.set_command(given.Value("command"));
  if (given.Has("at-once")) {
    MUSTER_ASSIGN(const int64_t at_once, given.Integer("at-once", 1, 100'000));
    request.set_at_once(static_cast<uint32_t>(at_once));
  }
  MUSTER_ASSIGN(client::Client client, Connect());
  MUSTER_ASSIGN(const auto begun, client.Change<pb::RebootNodesResponse>("RebootNodes", request));
  Note(
      "the scheduler carries this out, even if you interrupt the command; `muster node resume` takes a node "
      "out of it");
  std::map<std::string, std::string> told;
  const auto is_done = [&](const pb::ListNodesResponse& listing) {
    bool done = true;
    for (const pb::Node& node : listing.nodes()) {
      if (node.reboot().id() != begun.id()) continue;
      const std::string text = RebootText(node);
      if (std::exchange(told[node.name()], text) != text) Note(node.name() + " " + text);
      done &= node.reboot().phase() >= pb::Reboot::DONE;
    }
    return done;
  };
  MUSTER_ASSIGN(const pb::ListNodesResponse listing,
                AwaitNodes(client, names,
                           given.Has("no-wait") ? [](const pb::ListNodesResponse&) { return true; }
                                                : std::function(is_done)));
  if (given.Has("json")) PrintJson(listing, "nodes");
  const auto is_back = [](const pb::Node& node) { return node.reboot().phase() == pb::Reboot::DONE; };
  return given.Has("no-wait") || std::ranges::all_of(listing.nodes(), is_back) ? 0 : 1;
}

}  // namespace

Result<int> AwaitDrained(const ParsedFlags& given) {
  MUSTER_ASSIGN(const std::vector<std::string> names, ExpandHostList(Join(given.words, ",")));
  MUSTER_ASSIGN(client::Client client, Connect());
  const std::vector<std::string> gpus = given.List("gpu");
  std::string told;
  std::string resumed;
  MUSTER_TRY(AwaitNodes(client, names, [&](const pb::ListNodesResponse& listing) {
    std::vector<std::string> busy;
    for (const pb::Node& node : listing.nodes()) {
      const auto is_held = [&](const pb::Node::Device& gpu) {
        return gpu.has_job() &&
               std::ranges::count(gpus, gpu.uuid()) + std::ranges::count(gpus, std::to_string(gpu.index())) >
                   0;
      };
      if (gpus.empty() && node.state() == pb::NodeState::READY) resumed = node.name();
      if (gpus.empty() ? !node.jobs().empty() : std::ranges::any_of(node.gpus(), is_held))
        busy.push_back(node.name());
    }
    const std::string text = CompressHostList(busy);
    if (!busy.empty() && std::exchange(told, text) != text) Note("waiting for the jobs on " + text);
    return busy.empty() || !resumed.empty();
  }));
  if (!resumed.empty())
    return Error{ErrorCode::kConflict, resumed + " was resumed meanwhile",
                 "`muster admin audit` says by whom"};
  return 0;
}

std::vector<Command> RebootCommands() {
  return {
      {.name = "node reboot",
       .summary = "Reboot nodes a few at a time, each once its jobs have ended",
       .usage = {"[OPTIONS] NODE..."},
       .flags =
           [] {
             return std::vector<Flag>{
                 {.name = "at-once",
                  .value = "N",
                  .help = "How many are out of service at a time (default: 1)"},
                 {.name = "command",
                  .value = "CMD",
                  .help = "A shell command that each agent runs before its reboot"},
                 {.name = "no-wait", .help = "Return at once; `muster nodes` shows the progress"}};
           },
       .run = RebootNodes,
       .details =
           "Each node is drained, runs the command, reboots, is checked and is resumed. If one fails, it\n"
           "stays drained, and those that have not begun are left alone."}};
}

}  // namespace muster::cli
