#include "scheduler/core/orders.h"

#include <algorithm>

#include "common/files.h"
#include "common/format.h"
#include "common/text.h"
#include "jobspec/model/output_pattern.h"
#include "jobspec/model/runtimes.h"
#include "jobspec/model/spec.h"
#include "scheduler/core/verdict.h"

namespace muster::core {
namespace {

using jobspec::Variables;
using std::to_string;

constexpr const char* kHostFile = "hostfile";

// Writes the orders for one replica.
class Orders {
 public:
  Orders(const pb::JobRecord& job, int position)
      : job_(job),
        member_{job.id(), job.spec(), job.attempt(), position},
        replica_(job.attempt().replicas(position)),
        role_(jobspec::RoleOf(job.spec(), replica_)),
        runtime_(jobspec::FindRuntime(role_.runtime())) {}

  void Write(pb::Prepare& prepare) const {
    *prepare.mutable_id() = IdOf(job_, member_.position);
    prepare.set_user(job_.user());
    prepare.set_chdir(role_.chdir());
    // A setup may be what makes the program.
    if (!role_.command().empty() && (role_.setup().empty() || RunsSetup())) {
      prepare.set_program(role_.command(0));
    }
    *prepare.mutable_env() = role_.env();
    *prepare.mutable_secret_variables() = role_.secrets();
    WriteFiles(prepare);
    if (!role_.image().empty()) Write(*prepare.mutable_container());
    if (RunsSetup()) prepare.set_setup(role_.setup());
    if (!prepare.requirements().empty()) prepare.set_role_setup(role_.setup());
    if (!prepare.setup().empty() || !prepare.requirements().empty()) {
      Export(PlaceVariables(), *prepare.mutable_setup_env());
    }
    prepare.set_ports(runtime_.ports(member_));
    prepare.set_script_path(ScriptPath());
    prepare.set_grace_s(job_.spec().grace_s());
    prepare.set_procs(replica_.procs());
    prepare.set_epoch(job_.attempt().epoch());
    *prepare.mutable_placement() = job_.allocation().placements(member_.position);
  }

  void Write(pb::Start& start) const {
    *start.mutable_id() = IdOf(job_, member_.position);
    start.set_time_limit_s(job_.spec().time_limit_s());
    for (const std::string& argument : role_.command()) {
      const bool is_script = !argument.empty() && argument == job_.spec().script();
      start.add_args(is_script ? replica_.dir() + "/" + ScriptPath() : argument);
    }
    for (const pb::Replica& peer : job_.attempt().replicas()) {
      const uint32_t slots = std::max<uint32_t>(peer.procs(), peer.gpus_size());
      (*start.mutable_files())[kHostFile] += Format("{} slots={}\n", peer.address(), slots);
    }
    jobspec::RuntimeVariables variables{OwnVariables(), Defaults(), std::vector<Variables>(replica_.procs())};
    runtime_.add_variables(member_, variables);
    Export(variables.shared, *start.mutable_env());
    Export(variables.defaults, *start.mutable_default_env());
    for (uint32_t local = 0; local < replica_.procs(); ++local) {
      pb::ProcessLaunch& process = *start.add_processes();
      process.set_rank(replica_.first_rank() + local);
      variables.per_process[local].insert(
          {{"MUSTER_RANK", to_string(process.rank())}, {"MUSTER_LOCAL_RANK", to_string(local)}});
      Export(variables.per_process[local], *process.mutable_env());
      if (!role_.output().empty()) SetOutput(process);
    }
  }

 private:
  [[nodiscard]] std::string ScriptPath() const {
    return job_.spec().script().empty() ? "" : "script/" + BaseName(job_.spec().script());
  }

  void WriteFiles(pb::Prepare& prepare) const {
    prepare.set_dir(job_.spec().dir());
    prepare.set_snapshot(job_.spec().snapshot());
    prepare.set_requirements(job_.spec().requirements());
    pb::JobFiles& files = *prepare.mutable_files();
    files.set_dir(job_.files_dir());
    files.set_output(job_.output_tree());
    // One replica fills a shared directory for all.
    if (!files.dir().empty() && member_.position != 0) return;
    files.set_checkpoint(job_.checkpoint_tree());
    files.set_resume_dir(job_.resume_dir());
  }

  void Write(pb::Container& container) const {
    container.set_image(role_.image());
    container.set_image_tree(role_.image_tree());
    *container.mutable_mounts() = role_.mounts();
    container.set_keep_entrypoint(role_.keep_entrypoint());
    container.set_registry_auth(role_.registry_auth());
  }

  // Once on each node, unless each replica has files of its own for it to work on.
  [[nodiscard]] bool RunsSetup() const {
    if (role_.setup().empty()) return false;
    if (!role_.image().empty() || !job_.spec().snapshot().empty()) return true;
    return &replica_ == &*std::ranges::find_if(job_.attempt().replicas(), [&](const pb::Replica& peer) {
      if (peer.node() != replica_.node()) return false;
      const pb::RoleSpec& role = jobspec::RoleOf(job_.spec(), peer);
      return role.setup() == role_.setup() && role.chdir() == role_.chdir() && role.image().empty();
    });
  }

  // What is known before the peers are.
  [[nodiscard]] Variables PlaceVariables() const {
    return {{"MUSTER_JOB_ID", to_string(job_.id())},
            {"MUSTER_JOB_NAME", job_.spec().name()},
            {"MUSTER_ATTEMPT", to_string(job_.attempt().number())},
            {"MUSTER_ROLE", replica_.role()},
            {"MUSTER_REPLICA", to_string(replica_.index())},
            {"MUSTER_NODE", replica_.node()},
            {"MUSTER_NODE_RANK", to_string(member_.position)},
            {"MUSTER_NUM_NODES", to_string(job_.attempt().replicas_size())},
            {"MUSTER_NUM_PROCS", to_string(jobspec::CountProcesses(job_.spec()))},
            {"MUSTER_CPUS", to_string(replica_.cpus())},
            {"MUSTER_GPUS", to_string(replica_.gpus_size())},
            {"CUDA_VISIBLE_DEVICES", Join(replica_.gpus(), ",")},
            {"PYTHONUNBUFFERED", "1"}};
  }

  [[nodiscard]] Variables OwnVariables() const {
    std::vector<std::string_view> hosts;
    for (const pb::Replica& peer : job_.attempt().replicas()) hosts.emplace_back(peer.address());
    Variables variables = PlaceVariables();
    variables.insert(
        {{"MUSTER_HOSTS", Join(hosts, ",")}, {"MUSTER_HOSTFILE", replica_.dir() + "/" + kHostFile}});
    return variables;
  }

  // Left alone, the libraries guess an interface from the host's name and start a thread for each of its
  // CPUs.
  [[nodiscard]] Variables Defaults() const {
    const uint32_t workers = role_.starts_own_workers() ? std::max(role_.gpus(), 1U) : replica_.procs();
    return {{"GLOO_SOCKET_IFNAME", replica_.interface()},
            {"NCCL_SOCKET_IFNAME", "=" + replica_.interface()},
            {"OMP_NUM_THREADS", to_string(std::max(replica_.cpus() / workers, 1U))}};
  }

  // What the user set explicitly stands.
  void Export(const Variables& variables, google::protobuf::Map<std::string, std::string>& into) const {
    for (const auto& [name, value] : variables) {
      if (!role_.env().contains(name)) into[name] = value;
    }
  }

  void SetOutput(pb::ProcessLaunch& process) const {
    process.set_output(jobspec::ExpandOutputPattern(
        role_.output(), {job_.id(), job_.spec().name(), job_.user(), replica_.node(), replica_.name(),
                         static_cast<uint32_t>(member_.position), process.rank()}));
    if (jobspec::CountProcesses(job_.spec()) > 1 &&
        !jobspec::SeparatesProcesses(role_.output(), replica_.procs())) {
      process.set_output_prefix(Format("[{}] ", jobspec::ProcessLabel(replica_, process.rank())));
    }
  }

  const pb::JobRecord& job_;
  jobspec::Member member_;
  const pb::Replica& replica_;
  const pb::RoleSpec& role_;
  const jobspec::Runtime& runtime_;
};

}  // namespace

pb::ReplicaId IdOf(const pb::JobRecord& job, int position) {
  pb::ReplicaId id;
  id.set_job(job.id());
  id.set_attempt(job.attempt().number());
  id.set_attempt_uid(job.attempt().uid());
  id.set_position(position);
  return id;
}

void Drive(State& state, const pb::JobRecord& job, int position) {
  const pb::Attempt& attempt = job.attempt();
  const pb::Replica& replica = attempt.replicas(position);
  const Orders orders(job, position);
  pb::SchedulerMessage message;
  if (HasEnded(replica)) {
    // Until then its node must be able to say that the logs are stored.
    if (!replica.logs_stored()) return;
    *message.mutable_forget()->mutable_id() = IdOf(job, position);
  } else if (attempt.phase() == pb::Attempt::STOPPING) {
    *message.mutable_stop()->mutable_id() = IdOf(job, position);
    message.mutable_stop()->set_grace_s(job.spec().grace_s());
    message.mutable_stop()->set_without_saving(replica.save_timed_out() || job.remove_requested());
  } else if (attempt.phase() == pb::Attempt::PREPARING && replica.state() == pb::Replica::PREPARING) {
    orders.Write(*message.mutable_prepare());
    message.mutable_prepare()->set_log_quota_bytes(state.settings.log_quota_mib << 20);
  } else if (attempt.phase() == pb::Attempt::STARTED && replica.state() == pb::Replica::PREPARED) {
    orders.Write(*message.mutable_start());
  } else {
    return;
  }
  Send(state, replica.node(), std::move(message));
}

void DriveAll(State& state, const pb::JobRecord& job) {
  for (int position = 0; position < job.attempt().replicas_size(); ++position) {
    if (!HasEnded(job.attempt().replicas(position))) Drive(state, job, position);
  }
}

void DeliverSignal(State& state, const pb::JobRecord& job, int position, int index) {
  const pb::Replica& replica = job.attempt().replicas(position);
  if (HasEnded(replica)) return;
  pb::SchedulerMessage message;
  *message.mutable_signal()->mutable_id() = IdOf(job, position);
  message.mutable_signal()->set_sequence(job.attempt().signal_events(index));
  message.mutable_signal()->set_number(job.attempt().signals(index));
  Send(state, replica.node(), std::move(message));
}

}  // namespace muster::core
