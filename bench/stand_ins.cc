// Load for benchmarks: many nodes of 8 GPUs that speak the agents' protocol, and run nothing. A replica runs
// until it is stopped, or ends at once if its command is `true`.
//
// Usage: muster-stand-ins HOST:PORT COUNT < JOIN_TOKEN. Whenever all have their first connection it prints 1,
// and when they have the others, how many that makes: an agent's 4, or what the limit on open files allows.
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <deque>
#include <set>

#include "common/base/text.h"
#include "common/base/timestamps.h"
#include "common/base/version.h"
#include "common/logging/logging.h"
#include "common/net/http_client.h"
#include "common/os/files.h"
#include "common/os/process.h"
#include "nodeagent/links/leader_watch.h"
#include "proto/agent.pb.h"
#include "proto/api.pb.h"

namespace muster {
namespace {

class Roll {
 public:
  Roll(size_t nodes, size_t links) : nodes_(nodes), links_(links) {}

  void Mark(const agent::Link& link, bool is_first, bool is_open) {
    if (!is_open) {
      all_.erase(&link);
      first_.erase(&link);
      return;
    }
    if (is_first && first_.insert(&link).second && first_.size() == nodes_) Say(1);
    if (all_.insert(&link).second && all_.size() == nodes_ * links_) Say(links_);
  }

  [[nodiscard]] size_t links() const { return links_; }

 private:
  static void Say(size_t links) { (void)WriteAll(STDOUT_FILENO, Format("{}\n", links)); }

  size_t nodes_;
  size_t links_;
  std::set<const agent::Link*> first_;
  std::set<const agent::Link*> all_;
};

constexpr std::array kOtherLinks = {"/agent/logs", "/agent/files", "/agent/taps"};

class StandIn {
 public:
  StandIn(net::EventLoop& loop, const agent::Link::Route& route, std::string name, std::string cluster,
          Roll& roll)
      : name_(std::move(name)),
        cluster_(std::move(cluster)),
        roll_(roll),
        heartbeat_(loop),
        link_(loop, route, "/agent/control",
              {.on_open = [this] { SayHello(); },
               .on_message = [this](std::string_view bytes) { OnMessage(bytes); },
               .on_close =
                   [this](const Error&) {
                     heartbeat_.Cancel();
                     for (agent::Link& other : others_) other.Hold();
                     roll_.Mark(link_, true, false);
                     leader_watch_.OnBreak();
                   }}),
        leader_watch_(loop, route, {*route.scheduler}, [this](agent::Link& to_leader) {
          heartbeat_.Cancel();
          for (agent::Link& other : others_) other.Hold();
          roll_.Mark(link_, true, false);
          link_.TakeConnectionOf(to_leader);
        }) {
    for (size_t at = 0; at + 1 < roll.links(); ++at) {
      others_.emplace_back(
          loop, route, kOtherLinks.at(at),
          net::Channel::Listener{
              .on_open = [this, at] { roll_.Mark(others_[at], false, true); },
              .on_message = [](std::string_view) {},
              .on_close = [this, at](const Error&) { roll_.Mark(others_[at], false, false); }});
    }
    link_.Dial();
  }

 private:
  static constexpr int kGpus = 8;

  [[nodiscard]] std::string Uuid(int gpu) const { return Format("GPU-{}-{}", name_, gpu); }

  void Send(pb::AgentMessage message) {
    message.set_cluster_id(cluster_);
    link_.Send(message.SerializeAsString());
  }

  void SayHello() {
    pb::AgentMessage message;
    pb::Hello& hello = *message.mutable_hello();
    hello.set_protocol(pb::Protocol::CURRENT);
    hello.set_version(std::string(kVersion));
    pb::Inventory& inventory = *hello.mutable_inventory();
    inventory.set_address("127.0.0.1");
    inventory.set_interface("lo");
    inventory.set_cpus(64);
    inventory.set_follows_leader(true);
    inventory.set_memory_mib(512 << 10);
    for (int index = 0; index < kGpus; ++index) {
      pb::Gpu& gpu = *inventory.add_gpus();
      gpu.set_index(index);
      gpu.set_uuid(Uuid(index));
      gpu.set_model("Stand-in");
    }
    for (const auto& [key, report] : replicas_) *hello.add_replicas() = report;
    Send(std::move(message));
  }

  void Beat(Millis delay, Millis interval) {
    heartbeat_.Start(delay, [this, interval] {
      pb::AgentMessage message;
      for (int index = 0; index < kGpus; ++index) {
        pb::GpuReading& reading = *message.mutable_heartbeat()->add_gpus();
        reading.set_uuid(Uuid(index));
        reading.set_utilization_percent(replicas_.empty() ? 0 : 40 + RandomSeed() % 60);
      }
      Send(std::move(message));
      Beat(interval, interval);
    });
  }

  void OnMessage(std::string_view bytes) {
    pb::SchedulerMessage message;
    MUSTER_CHECK(message.ParseFromArray(bytes.data(), static_cast<int>(bytes.size())));
    if (message.has_refusal() && !message.has_schedulers()) log::Fatal(message.refusal());
    if (!leader_watch_.OnMessage(message).ok() || message.has_refusal()) return link_.Break({});
    if (message.has_welcome()) {
      const Millis interval(message.welcome().heartbeat_ms());
      link_.ResetBackOff();
      Beat(Millis(RandomSeed() % message.welcome().heartbeat_ms()), interval);
      roll_.Mark(link_, true, true);
      for (agent::Link& other : others_) other.DialAfter(Millis(message.welcome().side_links_after_ms()));
    }
    if (message.has_prepare()) Prepare(message.prepare());
    if (message.has_start()) Start(message.start());
    if (message.has_stop()) End(ReportOf(message.stop().id()), true);
    if (message.has_forget())
      replicas_.erase({message.forget().id().attempt_uid(), message.forget().id().position()});
  }

  pb::ReplicaReport& ReportOf(const pb::ReplicaId& id) {
    pb::ReplicaReport& report = replicas_[{id.attempt_uid(), id.position()}];
    *report.mutable_id() = id;
    return report;
  }

  void Tell(pb::ReplicaReport& report, pb::ReplicaStatus::Phase phase) {
    report.mutable_status()->set_phase(std::max(phase, report.status().phase()));
    pb::AgentMessage message;
    *message.mutable_report() = report;
    Send(std::move(message));
  }

  void Prepare(const pb::Prepare& prepare) {
    pb::ReplicaReport& report = ReportOf(prepare.id());
    report.mutable_ports()->Resize(static_cast<int>(prepare.ports()), 20000);
    *report.mutable_placement() = prepare.placement();
    Tell(report, pb::ReplicaStatus::PREPARED);
  }

  void Start(const pb::Start& start) {
    pb::ReplicaReport& report = ReportOf(start.id());
    if (report.status().phase() != pb::ReplicaStatus::PREPARED) return;
    for (const pb::ProcessLaunch& process : start.processes())
      report.mutable_status()->add_processes()->set_rank(process.rank());
    start.args(0) == "true" ? End(report, false) : Tell(report, pb::ReplicaStatus::RUNNING);
  }

  void End(pb::ReplicaReport& report, bool prompted) {
    for (pb::Process& process : *report.mutable_status()->mutable_processes()) {
      if (process.has_exit_code()) continue;
      process.set_exit_code(0);
      process.set_prompted(prompted);
    }
    *report.mutable_status()->mutable_ended_at() = ToTimestamp(WallMicros());
    report.set_logs_stored(true);
    Tell(report, pb::ReplicaStatus::ENDED);
  }

  std::string name_;
  std::string cluster_;
  Roll& roll_;
  net::Timer heartbeat_;
  agent::Link link_;
  agent::LeaderWatch leader_watch_;
  std::deque<agent::Link> others_;
  std::map<std::pair<std::string, uint32_t>, pb::ReplicaReport> replicas_;
};

Status Run(const std::string& address, const std::string& wanted) {
  MUSTER_ASSIGN(const net::HostPort scheduler, net::ParseHostPort(address));
  MUSTER_ASSIGN(const int64_t count, ParseInteger(wanted, 1, 10'000));
  MUSTER_ASSIGN(const std::string input, ReadAll(STDIN_FILENO, 4096));
  const std::string token(Trim(input));
  MUSTER_ASSIGN(const std::string authority, net::AuthorityOfToken(token));
  MUSTER_ASSIGN(const net::TlsContext anonymous, net::TlsContext::ForClient(authority, std::nullopt));
  MUSTER_ASSIGN(
      net::HttpClient client,
      net::HttpClient::ConnectTls(scheduler, anonymous, net::Patience::For(std::chrono::seconds(10))));
  const std::string key = net::MakeKey();
  pb::JoinNodeRequest request;
  MUSTER_ASSIGN(*request.mutable_public_key_pem(), net::PublicKeyOf(key));
  std::vector<std::pair<std::string, net::TlsContext>> members;
  pb::JoinNodeResponse joined;
  for (int number = 1; number <= count; ++number) {
    request.set_node(Format("gpu{:04}", number));
    MUSTER_ASSIGN(const net::HttpResponse answer,
                  client.Send({.target = "/api/v1/JoinNode",
                               .content_type = std::string(net::kProtobufType),
                               .authorization = "Bearer " + token,
                               .body = request.SerializeAsString()},
                              net::Patience::For(std::chrono::minutes(1))));
    if (answer.status != 200 || !joined.ParseFromString(answer.body))
      return Invalid("cannot join: " + Printable(answer.body));
    MUSTER_ASSIGN(net::TlsContext tls,
                  net::TlsContext::ForClient(authority, net::Credential{joined.certificate_pem(), key}));
    members.emplace_back(request.node(), std::move(tls));
  }
  net::EventLoop loop;
  std::deque<StandIn> nodes;
  constexpr rlim_t kOtherFiles = 500;
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
  Roll roll(count, std::clamp<size_t>((files.rlim_max - kOtherFiles) / count, 1, 1 + kOtherLinks.size()));
  for (const auto& [name, tls] : members) {
    nodes.emplace_back(loop,
                       agent::Link::Route{std::make_shared<net::TlsContext>(tls),
                                          std::make_shared<net::HostPort>(scheduler)},
                       name, joined.cluster_id(), roll);
  }
  loop.RunUntilSignalled();
  std::_Exit(0);
}

}  // namespace
}  // namespace muster

int main(int argc, char** argv) {
  std::signal(SIGPIPE, SIG_IGN);
  const muster::Status status = argc == 3
                                    ? muster::Run(argv[1], argv[2])
                                    : muster::Invalid("usage: muster-stand-ins HOST:PORT COUNT < JOIN_TOKEN");
  muster::log::Fatal(status.error().Line());
}
