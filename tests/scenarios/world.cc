#include "tests/scenarios/world.h"

#include <google/protobuf/util/message_differencer.h>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/base/timestamps.h"
#include "jobspec/formats/submission.h"
#include "scheduler/config/config.h"
#include "scheduler/engine/engine.h"

namespace muster::scenario {
namespace {

using Phase = pb::ReplicaStatus;

auto KeyOf(const pb::ReplicaId& id) { return std::tuple(id.job(), id.attempt(), id.position()); }

std::string Name(const pb::ReplicaId& id) {
  return Format("{}.{}/{}", id.job(), id.attempt(), id.position());
}

std::string Describe(const pb::Event& event) {
  const std::string kind = Lower(pb::Event::Kind_Name(event.kind()));
  if (event.job().empty()) return Format("{} {}: {}\n", event.node(), kind, event.message());
  const std::string reason =
      event.reason() == pb::Reason::NONE ? "" : " " + pb::Reason::Value_Name(event.reason());
  return Format("job {} {} [{}{}]: {}\n", event.job(), kind, pb::JobState::Value_Name(event.state()), reason,
                event.message());
}

}  // namespace

// A verb, plain words and key=value pairs.
struct World::Command {
  explicit Command(const std::string& line) : all(*SplitWords(line)), verb(all.at(0)) {
    for (size_t i = 1; i < all.size(); ++i) {
      const size_t equals = all[i].find('=');
      if (equals == std::string::npos) words.push_back(all[i]);
      if (equals != std::string::npos) values[all[i].substr(0, equals)] = all[i].substr(equals + 1);
    }
  }

  [[nodiscard]] std::string Text(const std::string& key, const std::string& otherwise) const {
    return values.contains(key) ? values.at(key) : otherwise;
  }
  [[nodiscard]] uint32_t Number(const std::string& key, uint32_t otherwise) const {
    return std::stoul(Text(key, std::to_string(otherwise)));
  }
  [[nodiscard]] bool Has(const std::string& word) const { return std::ranges::count(words, word) != 0; }
  [[nodiscard]] uint64_t job() const { return std::stoull(words.at(0)); }

  std::vector<std::string> all;
  std::string verb;
  std::vector<std::string> words;
  std::map<std::string, std::string> values;
};

World::World() : store_(std::move(*store::Store::Open(dir_.path() + "/store", dir_.path() + "/keys"))) {
  std::vector<pb::Record> founding(1);
  founding[0].mutable_cluster()->set_id("ours");
  founding[0].mutable_cluster()->set_epoch(1);
  MUSTER_CHECK(store_.Commit(founding).ok());
  Restart();
}

std::string World::Run(const std::vector<std::string>& commands) {
  for (const std::string& line : commands) {
    now_.wall_micros += 1000;
    Execute(line);
  }
  Commit();
  return std::exchange(transcript_, {});
}

void World::Execute(const std::string& line) {
  const Command command(line);
  const std::string& verb = command.verb;
  if (verb == "submit") return Submit(command);
  if (verb == "configure") return Configure(command);
  if (verb == "join") return Join(command);
  if (verb == "wait") return Wait(command);
  if (verb == "peers") return ReportPeers(command);
  if (verb == "restart-scheduler") return Restart();
  if (verb == "cancel") return Apply(core::Cancel{command.job()});
  if (verb == "signal") return Apply(core::SendSignal{command.job(), command.Number("number", 0)});
  if (verb == "remove") return Apply(core::Remove{*store_.Job(command.job())});
  if (verb == "remove-node") return Apply(core::RemoveNode{command.words.at(0)});
  if (verb == "hold" || verb == "release") return Apply(core::SetHeld{command.job(), verb == "hold"});
  if (verb == "requeue") return Apply(core::Requeue{*store_.Job(command.job()), command.Has("hold")});
  if (verb == "drain") return Apply(core::Drain{command.words.at(0), "", command.Has("evict")});
  if (verb == "resume") return Apply(core::ResumeNode{command.words.at(0)});
  if (verb == "stall") {
    now_.monotonic += *ParseDuration(command.words.at(0));
    return;
  }
  if (verb == "leave") {
    connected_.erase(command.words.at(0));
    return Apply(core::AgentLeft{command.words.at(0)});
  }
  bool any = false;
  for (auto& [key, replica] : replicas_) {
    if (std::get<0>(key) != command.job() || command.Text("on", replica.node) != replica.node) continue;
    if (replica.report.status().phase() >= Phase::ENDED && verb != "logs-stored") continue;
    any = true;
    Act(command, replica);
  }
  EXPECT_TRUE(any) << "no replica for: " << line;
}

void World::Submit(const Command& command) {
  std::vector<std::string> args(command.all.begin() + 1, command.all.end());
  if (!args.empty() && args.back().starts_with('{')) {
    MUSTER_CHECK(WriteFile(dir_.path() + "/job.yaml", args.back()).ok());
    args.back() = "job.yaml";
  } else {
    args.insert(args.end(), {"--", "train"});
  }
  const auto flags = ParseFlags(jobspec::SubmissionFlags(), args, FlagOrder::kBeforeWords);
  ASSERT_EQ(Outcome(flags), "ok");
  const auto submission = jobspec::ReadSubmission(*flags, {dir_.path(), {}});
  ASSERT_EQ(Outcome(submission), "ok");
  Apply(core::Submit{
      .user = "user", .spec = submission->spec, .payload = submission->payload, .any_priority = true});
}

void World::Configure(const Command& command) {
  const std::string path = dir_.path() + "/scheduler.yaml";
  MUSTER_CHECK(WriteFile(path, command.all.at(1)).ok());
  const auto config = scheduler::ReadConfig({path});
  ASSERT_EQ(Outcome(config), "ok");
  settings_.rules = config->core.rules;
  Apply(core::Configure{settings_});
}

void World::Join(const Command& command) {
  for (const std::string& node : command.words) {
    pb::AgentMessage message;
    message.set_cluster_id(command.Text("cluster", "ours"));
    message.set_epoch(command.Number("epoch", 1));
    pb::Hello& hello = *message.mutable_hello();
    hello.set_protocol(command.Number("protocol", pb::Protocol::CURRENT));
    hello.set_boot_id(command.Text("boot", "first"));
    pb::Inventory& inventory = *hello.mutable_inventory();
    inventory.set_address(command.Text("address", "10.0.0." + node.substr(1)));
    inventory.set_interface(command.Text("interface", "eth0"));
    inventory.set_watches_peers(command.values.contains("probe"));
    inventory.set_probe_port(command.Number("probe", 0));
    inventory.set_cpus(command.Number("cpus", 8));
    inventory.set_memory_mib(command.Number("mem", 1024));
    for (uint32_t index = 0; index < command.Number("gpus", 0); ++index) {
      pb::Gpu& gpu = *inventory.add_gpus();
      gpu.set_uuid(Format("{}g{}", node, index));
      gpu.set_model(command.Text("model", "NVIDIA A100"));
    }
    std::erase_if(replicas_, [&](const auto& entry) {
      return entry.second.node == node && command.values.contains("boot");
    });
    for (const auto& [key, replica] : replicas_) {
      if (replica.node == node) *hello.add_replicas() = replica.report;
    }
    connected_.insert(node);
    Apply(core::FromAgent{node, message});
  }
}

// Wakes the core only when it asks to be, as the daemon does.
void World::Wait(const Command& command) {
  const Millis end = now_.monotonic + *ParseDuration(command.words.at(0));
  for (Commit(); now_.monotonic < end; Commit()) {
    const Millis next_probe = peer_reports_.empty() ? end : now_.monotonic + Millis(250);
    const Millis next = std::min({end, next_probe, core_->NextWakeup()});
    now_.wall_micros += (next - now_.monotonic).count() * 1000;
    now_.monotonic = next;
    pb::AgentMessage beat;
    beat.mutable_heartbeat();
    for (const std::string& node : connected_) {
      if (command.Text("silent", "").find(node) != std::string::npos) continue;
      Tell(node, beat);
      if (peer_reports_.contains(node)) Tell(node, peer_reports_.at(node));
    }
  }
}

void World::ReportPeers(const Command& command) {
  pb::AgentMessage& message = peer_reports_[command.words.at(0)] = {};
  pb::PeerReport& report = *message.mutable_peers();
  if (command.values.contains("heard")) report.add_heard(command.values.at("heard"));
  if (command.values.contains("missed")) report.add_missed(command.values.at("missed"));
  Tell(command.words.at(0), message);
}

void World::Act(const Command& command, Replica& replica) {
  pb::ReplicaStatus& status = *replica.report.mutable_status();
  const std::string& verb = command.verb;
  if (verb == "env") return ShowVariables(command, replica);
  if (verb == "prepared") {
    status.set_phase(Phase::PREPARED);
    if (replica.prepare.ports() > 0) replica.report.add_ports(20000 + replica.prepare.id().attempt());
  } else if (verb == "running") {
    ASSERT_TRUE(replica.start.has_id()) << "it was not told to start";
    status.set_phase(Phase::RUNNING);
    for (const pb::ProcessLaunch& launch : replica.start.processes()) {
      status.add_processes()->set_rank(launch.rank());
    }
  } else if (verb == "exit") {
    Exit(command, replica);
  } else if (verb == "cannot-prepare") {
    status.set_error("there is no program 'train'");
    status.set_error_exit_code(127);
    Exit(command, replica);
  } else if (verb == "out-of-time") {
    *status.mutable_timed_out_at() = ToTimestamp(now_.wall_micros);
    replica.told_to_stop = true;
  } else {
    ASSERT_EQ(verb, "logs-stored");
    replica.report.set_logs_stored(true);
  }
  pb::AgentMessage message;
  *message.mutable_report() = replica.report;
  if (connected_.contains(replica.node)) Tell(replica.node, message);
}

void World::Exit(const Command& command, Replica& replica) {
  pb::ReplicaStatus& status = *replica.report.mutable_status();
  const Timestamp time = ToTimestamp(now_.wall_micros);
  for (pb::Process& process : *status.mutable_processes()) {
    if (process.has_exit_code() || command.Number("rank", process.rank()) != process.rank()) continue;
    process.set_signal(command.Number("signal", 0));
    process.set_exit_code(
        static_cast<int>(process.signal() != 0 ? 128 + process.signal() : command.Number("code", 0)));
    process.set_prompted(replica.told_to_stop && !command.Has("unprompted"));
    *process.mutable_ended_at() = time;
  }
  if (!std::ranges::all_of(status.processes(), &pb::Process::has_exit_code) ||
      command.Has("leaving-children")) {
    return;
  }
  status.set_phase(Phase::ENDED);
  *status.mutable_ended_at() = time;
  replica.report.set_logs_stored(!command.Has("logs-pending"));
}

void World::ShowVariables(const Command& command, const Replica& replica) {
  for (const pb::ProcessLaunch& process : replica.start.processes()) {
    Environment variables;
    for (const auto* layer :
         {&process.env(), &replica.start.env(), &replica.prepare.env(), &replica.start.default_env()}) {
      variables.insert(layer->begin(), layer->end());
    }
    transcript_ += Format("rank {} on {}:", process.rank(), replica.node);
    for (const std::string& name : std::span(command.words).subspan(1)) {
      transcript_ += variables.contains(name) ? Format(" {}={}", name, variables[name]) : " no " + name;
    }
    transcript_ += "\n";
  }
}

void World::Apply(core::Input input) {
  if (const Status applied = core_->Apply(std::move(input), now_); !applied.ok()) {
    transcript_ += "refused: " + applied.error().Line() + "\n";
  }
}

void World::Tell(const std::string& node, pb::AgentMessage message) {
  Apply(core::FromAgent{node, std::move(message)});
}

void World::Restart() {
  connected_.clear();
  core_.emplace(settings_, *scheduler::LoadSnapshot(store_, 0), ++seed_, now_);
}

void World::Commit() {
  core_->Plan(now_, 1000);
  const core::Effects effects = core_->TakeEffects();
  if (!effects.records.empty()) MUSTER_CHECK(store_.Commit(effects.records).ok());
  for (const pb::Record& record : effects.records) {
    if (record.has_event()) transcript_ += Describe(record.event().event());
    if (!record.job().has_exit_code()) continue;
    transcript_ += Format("job {} has exit code {}{}\n", record.job().id(), record.job().exit_code(),
                          record.job().attempt().logs_incomplete() ? " and an incomplete log" : "");
  }
  for (const std::string& node : effects.hang_ups) {
    if (connected_.erase(node) != 0) transcript_ += node + " <- hang up\n";
  }
  for (const core::Message& message : effects.messages) Deliver(message);
  CheckInvariants();
}

void World::Deliver(const core::Message& message) {
  const pb::SchedulerMessage& body = message.body;
  std::string text;
  if (body.has_prepare()) {
    Replica fresh{.node = message.node, .prepare = body.prepare()};
    *fresh.report.mutable_id() = body.prepare().id();
    fresh.report.set_boot_id("first");
    fresh.report.mutable_status()->set_phase(Phase::PREPARING);
    replicas_.emplace(KeyOf(body.prepare().id()), fresh);
    text = "prepare " + Name(body.prepare().id());
    if (const int earlier = body.prepare().fence().earlier_attempts_size(); earlier > 0)
      text += Format(" fences={}", earlier);
  } else if (body.has_start()) {
    replicas_.at(KeyOf(body.start().id())).start = body.start();
    text = "start " + Name(body.start().id());
    for (const pb::LinkTarget& target : body.start().watched()) text += " watch=" + target.node();
  } else if (body.has_stop()) {
    replicas_.at(KeyOf(body.stop().id())).told_to_stop = true;
    text = Format("stop {} grace={}", Name(body.stop().id()), body.stop().grace_s());
    if (body.stop().has_warning()) text += Format(" signal={}", body.stop().warning().signal());
  } else if (body.has_signal()) {
    text = Format("signal {} number={} sequence={}", Name(body.signal().id()), body.signal().number(),
                  body.signal().sequence());
  } else if (body.has_forget()) {
    replicas_.erase(KeyOf(body.forget().id()));
    text = "forget " + Name(body.forget().id());
  }
  if (!text.empty()) transcript_ += Format("{} <- {}\n", message.node, text);
}

void World::CheckInvariants() {
  const core::State& state = core_->state();
  const core::Core reloaded({}, *scheduler::LoadSnapshot(store_, 0), 0, now_);
  ASSERT_EQ(reloaded.state().jobs.size(), state.jobs.size());
  ASSERT_EQ(reloaded.state().nodes.size(), state.nodes.size());
  EXPECT_EQ(reloaded.cluster().DebugString(), state.cluster.DebugString());
  std::set<std::string> held;
  for (const auto& [id, job] : state.jobs) {
    EXPECT_TRUE(google::protobuf::util::MessageDifferencer::Equals(reloaded.state().jobs.at(id), job))
        << "job " << id << " differs on disk";
    for (const pb::Placement& placement : job.allocation().placements()) {
      for (const std::string& gpu : placement.gpus()) {
        EXPECT_TRUE(held.insert(gpu).second) << gpu << " has two holders";
      }
    }
  }
  for (const auto& [name, host] : state.supply.hosts) {
    policy::Host recounted = reloaded.state().supply.hosts.at(name);
    recounted.standing = host.standing;
    EXPECT_TRUE(recounted == host) << name << " differs from a recount";
    EXPECT_GE(std::min(host.free_cpus, host.free_memory_mib), 0) << name;
  }
}

}  // namespace muster::scenario
