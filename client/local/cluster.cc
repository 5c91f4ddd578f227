#include "client/local/cluster.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "client/host/run.h"
#include "client/local/schedulers.h"
#include "client/requests/experiments.h"
#include "client/requests/jobs.h"
#include "common/base/format.h"
#include "common/base/text.h"
#include "common/config/yaml.h"
#include "common/net/event_loop.h"
#include "common/os/process.h"
#include "proto/sharing_api.pb.h"

namespace muster::local {
namespace {

constexpr Millis kNodeTimeout = std::chrono::seconds(30);

Daemon Scheduler(const std::string& dir) { return SchedulerDaemon(dir, 0); }
Daemon Agent(const std::string& dir, uint32_t index) { return {"muster-agent", dir, NodeName(index)}; }

bool IsFree(uint16_t port) {
  const Fd fd(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const int on = 1;
  setsockopt(fd.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
  const sockaddr_in address{
      .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
  return bind(fd.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)) == 0;
}

// Between the jobs' ports and the kernel's ephemeral ones, so that it is still free after a restart.
uint16_t ChoosePort(uint16_t port) {
  for (int tries = 0; tries < 100 && (port == 0 || !IsFree(port)); ++tries) {
    port = static_cast<uint16_t>(29000 + RandomSeed() % 3700);
  }
  return port;
}

Result<std::string> DialAddress(const std::string& url) {
  MUSTER_ASSIGN(net::HostPort address, net::ParseHostPort(url));
  if (address.host == "0.0.0.0") address.host = "127.0.0.1";
  if (address.host == "::") address.host = "::1";
  return address.Text();
}

// Or each cancelled trial would make room for another.
Status StopExperiments(client::Client& client) {
  MUSTER_ASSIGN(const pb::ListExperimentsResponse listing, client::ListAllExperiments(client, {}));
  for (const pb::Experiment& experiment : listing.experiments()) {
    pb::StopExperimentRequest request;
    request.set_experiment(experiment.id());
    request.set_drain(true);
    if (!experiment.has_ended_at()) MUSTER_TRY(client.Change<pb::Experiment>("StopExperiment", request));
  }
  return {};
}

}  // namespace

Result<Cluster> Cluster::Lock(const std::string& dir) {
  MUSTER_TRY(MakeDirs(dir));
  struct stat status{};
  if (stat(dir.c_str(), &status) == 0 && status.st_uid != geteuid()) {
    return Error{ErrorCode::kDenied, dir + " belongs to another user",
                 "set MUSTER_DIR to a directory of your own"};
  }
  MUSTER_ASSIGN(Fd lock, Open(dir + "/up.lock", O_RDWR | O_CREAT));
  if (flock(lock.get(), LOCK_EX) != 0) return SystemError("cannot lock " + dir);
  return Cluster(dir, std::move(lock));
}

Result<pb::LocalCluster> Cluster::Up(Shape shape) {
  pb::LocalCluster cluster;
  cluster.set_dir(dir_);
  MUSTER_TRY(StartSchedulers(shape, cluster));
  // It may have been reloaded since it started, and the file put back.
  if (!shape.config.empty())
    MUSTER_TRY(client_.Call<pb::ReloadConfigResponse>("ReloadConfig", pb::ReloadConfigRequest()));
  MUSTER_TRY(RemoveNodesFrom(shape.nodes));
  MUSTER_TRY(SaveShape(dir_, shape));
  MUSTER_TRY(StartAgents(shape, cluster));
  MUSTER_TRY(AwaitNodes(shape.nodes));
  return cluster;
}

Status Cluster::StartSchedulers(Shape& shape, pb::LocalCluster& cluster) {
  Daemon scheduler = Scheduler(dir_);
  std::string digest;
  if (!shape.config.empty()) {
    const auto content = ReadFile(shape.config, kMaxYamlBytes);
    if (!content.ok()) {
      return Invalid(content.error().message, "name another file with --config, or /dev/null for none");
    }
    MUSTER_TRY(CheckUserConfig(shape, *content));
    if (const Status valid = scheduler.RunOnce({"--check", "--config", shape.config}); !valid.ok()) {
      return Invalid(valid.error().message, valid.error().hint);
    }
    // So that a change to the user's file restarts the scheduler too.
    digest = Format("# --config has the SHA-256 {}\n", net::Sha256(*content));
  }
  // Members keep the port that they were invited with.
  if ((!scheduler.IsRunning() && shape.subnet == 0) || shape.port == 0) shape.port = ChoosePort(shape.port);
  if (shape.schedulers > 1 && shape.subnet == 0)
    shape.subnet = static_cast<uint16_t>(0x200 + RandomSeed() % 0xF000);
  const bool was_down = unlink(client::DownMarker(dir_).c_str()) == 0;
  Status started = local::StartSchedulers(dir_, shape, digest, client_, cluster);
  if (!started.ok() && was_down) {
    StopSchedulers(dir_);
    MUSTER_TRY(WriteFile(client::DownMarker(dir_), ""));
  }
  return started;
}

Status Cluster::RemoveNodesFrom(uint32_t first) {
  for (uint32_t index = kMaxNodes; index-- > first;) {
    const Daemon agent = Agent(dir_, index);
    if (!Exists(agent.state_dir())) continue;
    pb::RemoveNodeRequest request;
    request.set_node(NodeName(index));
    const auto removed = client_.Change<pb::Node>("RemoveNode", request);
    if (!removed.ok() && removed.error().code != ErrorCode::kNotFound) {
      return removed.error().At("cannot shrink the cluster");
    }
    MUSTER_TRY(agent.Remove());
  }
  return {};
}

Status Cluster::StartAgents(const Shape& shape, pb::LocalCluster& cluster) {
  const std::string token_file = dir_ + "/join-token";
  pb::CreateTokenRequest request;
  request.set_join(true);
  request.set_ttl_s(300);
  MUSTER_ASSIGN(const pb::Token token, client_.Call<pb::Token>("CreateToken", request));
  MUSTER_TRY(WriteFile(token_file, token.token()));
  std::vector<std::string> addresses;
  for (const pb::LocalCluster::Scheduler& each : cluster.schedulers()) {
    MUSTER_ASSIGN(addresses.emplace_back(), DialAddress(each.url()));
  }
  const std::string scheduler = Join(addresses, ",");
  MUSTER_ASSIGN(const pb::ListNodesResponse known, client::ListAllNodes(client_));
  std::vector<Daemon> agents;
  for (uint32_t index = 0; index < shape.nodes; ++index) {
    // One that was removed, or that a restored scheduler does not know, joins again.
    if (std::ranges::count(known.nodes(), NodeName(index), &pb::Node::name) == 0) {
      Agent(dir_, index).Stop();
      MUSTER_TRY(RemoveTree(Agent(dir_, index).state_dir() + "/identity.yaml"));
    }
    MUSTER_TRY(
        agents.emplace_back(Agent(dir_, index)).Ensure(AgentConfig(dir_, shape, index, scheduler), ""));
  }
  for (uint32_t index = 0; index < shape.nodes; ++index) {
    const auto pid = agents[index].AwaitReady();
    if (!pid.ok()) return pid.error().At(NodeName(index));
    pb::LocalCluster::Agent& agent = *cluster.add_agents();
    agent.set_name(NodeName(index));
    agent.set_pid(*pid);
  }
  unlink(token_file.c_str());
  return {};
}

// Agents that ran on through the scheduler's outage dial again by themselves.
Status Cluster::AwaitNodes(uint32_t count) {
  const client::Deadline deadline = net::MonotonicNow() + kNodeTimeout;
  while (true) {
    MUSTER_ASSIGN(const pb::ListNodesResponse listing, client::ListAllNodes(client_));
    const auto is_ready = [&](uint32_t index) {
      const auto node = std::ranges::find(listing.nodes(), NodeName(index), &pb::Node::name);
      return node != listing.nodes().end() && node->state() != pb::NodeState::UNREACHABLE &&
             node->state() != pb::NodeState::DOWN;
    };
    uint32_t ready = 0;
    while (ready < count && is_ready(ready)) ++ready;
    if (ready == count) return {};
    if (net::MonotonicNow() >= deadline) {
      return Error{ErrorCode::kFailed, NodeName(ready) + " did not get ready",
                   Format("see {}/{}.log", dir_, NodeName(ready))};
    }
    pb::WatchRequest request;
    request.set_after(listing.last_event());
    request.set_wait_ms(client::WaitMillis(deadline));
    MUSTER_TRY(client_.Call<pb::WatchResponse>("Watch", request));
  }
}

Result<std::string> Cluster::RunInPlaceOfScheduler(std::vector<std::string> options, bool starts,
                                                   const std::string& input) {
  MUSTER_ASSIGN(const Shape shape, LoadShape(dir_));
  const Daemon scheduler = Scheduler(dir_);
  const bool was_running = scheduler.IsRunning();
  const std::string config = dir_ + "/scheduler.yaml";
  if (!Exists(config)) MUSTER_TRY(WriteFile(config, SchedulerConfig(dir_, shape, 0)));
  scheduler.Stop();
  options.push_back("--config=" + config);
  auto outcome = host::RunDaemon("muster-scheduler", options, input);
  // Without a majority, its standbys would not come up with it.
  if ((outcome.ok() && starts) || (was_running && shape.schedulers == 1)) MUSTER_TRY(Up(shape));
  if (was_running && !scheduler.IsRunning()) {
    MUSTER_ASSIGN(const std::string text, ReadFile(config, kMaxYamlBytes));
    MUSTER_TRY(Scheduler(dir_).Ensure(text, shape.config));
  }
  return outcome;
}

Result<pb::Shutdown> Cluster::Down(const std::function<void(const std::string&)>& note) {
  pb::Shutdown shutdown;
  shutdown.set_dir(dir_);
  if (!Exists(client::DownMarker(dir_))) {
    if (const Status cancelled = CancelJobs(note, shutdown); !cancelled.ok()) {
      note("the jobs are stopped but not cancelled, and will restart with the cluster: " +
           cancelled.error().message);
    }
  }
  MUSTER_TRY(WriteFile(client::DownMarker(dir_), ""));
  StopSchedulers(dir_);
  for (uint32_t index = 0; index < kMaxNodes; ++index) Agent(dir_, index).Stop();
  StopSupervisors(dir_);
  for (const std::string& socket : client::LocalSockets(dir_)) unlink(socket.c_str());
  return shutdown;
}

// Whatever has crashed is started first: only a whole cluster can record how its jobs end.
Status Cluster::CancelJobs(const std::function<void(const std::string&)>& note, pb::Shutdown& shutdown) {
  MUSTER_ASSIGN(const Shape shape, LoadShape(dir_));
  const auto idle = StopExperiments(client_).ok() ? client::ListAllJobs(client_, {}) : Error();
  if (idle.ok() && idle->jobs().empty()) return {};
  if (!Up(shape).ok() && !Scheduler(dir_).IsRunning()) {
    // The user's configuration may have gone, and jobs can be cancelled without it.
    Shape plain = shape;
    plain.config.clear();
    const auto started = Up(plain);
    MUSTER_TRY(SaveShape(dir_, shape));
    MUSTER_TRY(started);
  }
  MUSTER_TRY(StopExperiments(client_));
  while (true) {
    MUSTER_ASSIGN(pb::ListJobsResponse listing, client::ListAllJobs(client_, {}));
    client::PutWaitingFirst(listing);
    if (listing.jobs().empty()) return {};
    note("cancelling " + Count(listing.jobs_size(), "job"));
    std::vector<pb::Job> jobs(listing.jobs().begin(), listing.jobs().end());
    for (const pb::Job& job : jobs) {
      pb::CancelJobRequest request;
      request.set_job(job.id());
      MUSTER_TRY(client_.Change<pb::Job>("CancelJob", request));
      shutdown.add_cancelled_jobs(job.id());
    }
    MUSTER_TRY(client::AwaitJobs(client_, jobs, client::Until::kEnded, client::kNoDeadline));
  }
}

}  // namespace muster::local
