#include "scheduler/core/orders.h"

#include <algorithm>

#include "common/files.h"
#include "common/format.h"
#include "common/job_dirs.h"
#include "common/text.h"
#include "jobspec/model/output_pattern.h"
#include "jobspec/model/runtimes.h"
#include "jobspec/model/slurm_variables.h"
#include "jobspec/model/spec.h"
#include "scheduler/core/verdict.h"

namespace muster::core {
namespace {

using jobspec::Variables;
using std::to_string;

constexpr const char* kHostFile = "hostfile";

// As the replica's processes see it. An agent of 0.1.0 does not report that.
std::string FilesDirOf(const pb::JobRecord& job, const pb::Replica& replica) {
  if (!job.files_dir().empty()) return job.files_dir();
  return replica.files_dir().empty() ? UserDirOf(replica.dir()) : replica.files_dir();
}

// Writes the orders for one replica.
class Orders {
 public:
  Orders(const pb::JobRecord& job, int position)
      : job_(job),
        member_{
            job.id(),   job.spec(),  job.attempt(),     position,
            job.user(), job.array(), job.array_index(), FilesDirOf(job, job.attempt().replicas(position))},
        replica_(job.attempt().replicas(position)),
        role_(jobspec::RoleOf(job.spec(), replica_)),
        runtime_(jobspec::FindRuntime(role_.runtime())) {}

  void Write(pb::Prepare& prepare) const {
    *prepare.mutable_id() = IdOf(job_, member_.position);
    prepare.set_user(job_.user());
    prepare.set_chdir(role_.chdir());
    // A setup may be what makes the program.
    if (!role_.command().empty() && !replica_.idle() && (role_.setup().empty() || RunsSetup()) &&
        (!role_.expands_references() || role_.command(0).find('$') == std::string::npos)) {
      prepare.set_program(role_.command(0));
    }
    *prepare.mutable_env() = role_.env();
    *prepare.mutable_secret_variables() = role_.secrets();
    WriteFiles(prepare);
    if (!role_.image().empty()) Write(*prepare.mutable_container());
    if (RunsSetup()) prepare.set_setup(role_.setup());
    const bool installs = !prepare.requirements().empty() || !prepare.packages().empty();
    if (installs) prepare.set_role_setup(role_.setup());
    if (!prepare.setup().empty() || installs) {
      Export(PlaceVariables(), *prepare.mutable_setup_env());
    }
    prepare.set_ports(CountPorts());
    for (const std::string_view name : runtime_.links) prepare.add_links(std::string(name));
    prepare.set_script_path(ScriptPath());
    prepare.set_grace_s(job_.spec().grace_s());
    prepare.set_procs(replica_.procs());
    prepare.set_memory_uncapped(role_.memory_uncapped());
    prepare.set_epoch(job_.attempt().epoch());
    *prepare.mutable_placement() = job_.allocation().placements(member_.position);
  }

  void Write(pb::Start& start) const {
    *start.mutable_id() = IdOf(job_, member_.position);
    start.set_time_limit_s(job_.spec().time_limit_s());
    start.set_idle(replica_.idle());
    if (job_.spec().has_warning()) *start.mutable_warning() = job_.spec().warning();
    for (const std::string& argument : role_.command()) {
      const bool is_script = !argument.empty() && argument == job_.spec().script();
      start.add_args(is_script ? replica_.dir() + "/" + ScriptPath() : argument);
    }
    (*start.mutable_files())[kHostFile] = HostFile();
    const jobspec::RuntimeVariables variables = CommandVariables();
    if (role_.expands_references()) {
      const Variables known = AllOf(variables);
      for (std::string& argument : *start.mutable_args())
        argument = jobspec::ExpandReferences(argument, known);
    }
    start.mutable_files()->insert(variables.files.begin(), variables.files.end());
    Export(variables.shared, *start.mutable_env());
    Export(variables.defaults, *start.mutable_default_env());
    if (IsSlurm()) start.set_pid_variable("SLURM_TASK_PID");
    if (IsSlurm())
      start.set_time_limit_notice(
          Format("*** JOB {} ON {} CANCELLED DUE TO TIME LIMIT ***\n", job_.id(), replica_.host()));
    for (uint32_t local = 0; local < replica_.procs(); ++local) {
      pb::ProcessLaunch& process = *start.add_processes();
      process.set_rank(replica_.first_rank() + local);
      if (replica_.idle()) continue;
      process.set_pty(job_.spec().pty() && process.rank() == 0);
      Export(variables.per_process[local], *process.mutable_env());
      if (!role_.output().empty()) SetOutput(process);
      if (job_.spec().has_slurm()) SetSlurmFiles(process);
      if (process.rank() == jobspec::ReportingRank(job_.spec()))
        process.set_metrics_file(jobspec::ExpandOutputPattern(job_.spec().metrics_file(), FactsFor(process)));
    }
  }

  void Write(const pb::Step& step, const pb::Step::Part& part, pb::Start& start) const {
    start.set_step(step.number());
    start.set_kind(step.kind());
    jobspec::RuntimeVariables variables{OwnVariables(), Defaults(),
                                        std::vector<Variables>(part.ranks_size())};
    if (step.kind() == pb::Step::SRUN) {
      Export(jobspec::SlurmJobVariables(member_), *start.mutable_job_env());
      jobspec::AddTaskVariables(member_, step, variables);
      start.set_pid_variable("SLURM_TASK_PID");
    } else {
      // As if it were the replica's first process.
      jobspec::RuntimeVariables first = CommandVariables();
      Export(first.shared, *start.mutable_job_env());
      Export(first.per_process[0], *start.mutable_job_env());
      variables.defaults = std::move(first.defaults);
    }
    start.mutable_env()->insert(variables.shared.begin(), variables.shared.end());
    Export(variables.defaults, *start.mutable_default_env());
    for (int local = 0; local < part.ranks_size(); ++local) {
      pb::ProcessLaunch& process = *start.add_processes();
      process.set_rank(part.ranks(local));
      process.mutable_env()->insert(variables.per_process[local].begin(), variables.per_process[local].end());
    }
  }

  [[nodiscard]] uint32_t CountPorts() const { return runtime_.ports(member_) + role_.ports_size(); }

 private:
  [[nodiscard]] bool IsSlurm() const { return runtime_.name == jobspec::kSlurmRuntime; }

  [[nodiscard]] std::string HostFile() const {
    std::string text;
    for (const pb::Replica& peer : job_.attempt().replicas()) {
      const uint32_t tasks = jobspec::RoleOf(job_.spec(), peer).tasks();
      const uint32_t slots = tasks > 0 ? tasks : std::max<uint32_t>(peer.procs(), peer.gpus_size());
      text.append(peer.address()).append(" slots=").append(to_string(slots)).push_back('\n');
    }
    return text;
  }

  [[nodiscard]] jobspec::RuntimeVariables CommandVariables() const {
    jobspec::RuntimeVariables variables{OwnVariables(), Defaults(), std::vector<Variables>(replica_.procs())};
    runtime_.add_variables(member_, variables);
    for (uint32_t local = 0; local < replica_.procs(); ++local) {
      variables.per_process[local].insert({{"MUSTER_RANK", to_string(replica_.first_rank() + local)},
                                           {"MUSTER_LOCAL_RANK", to_string(local)}});
    }
    for (const pb::Setting& late : role_.late_env())
      variables.shared[late.name()] = jobspec::ExpandReferences(late.value(), AllOf(variables));
    return variables;
  }

  // Of the first process.
  [[nodiscard]] Variables AllOf(const jobspec::RuntimeVariables& variables) const {
    Variables all(role_.env().begin(), role_.env().end());
    all.insert(variables.per_process[0].begin(), variables.per_process[0].end());
    all.insert(variables.shared.begin(), variables.shared.end());
    all.insert({{"MUSTER_ADDRESS", replica_.address()},
                {"MUSTER_OUTPUT_DIR", OutputDir(member_.files_dir)},
                {"MUSTER_CHECKPOINT_DIR", CheckpointDir(member_.files_dir)}});
    return all;
  }

  [[nodiscard]] std::string ScriptPath() const {
    return job_.spec().script().empty() ? "" : "script/" + BaseName(job_.spec().script());
  }

  void WriteFiles(pb::Prepare& prepare) const {
    // It runs nothing of the user's, and its node may have neither Python nor the shared paths.
    if (runtime_.name == jobspec::kReducerRuntime) return;
    prepare.set_dir(job_.spec().dir());
    prepare.set_snapshot(job_.spec().snapshot());
    prepare.set_requirements(job_.spec().requirements());
    *prepare.mutable_packages() = job_.spec().packages();
    prepare.set_modules(job_.spec().modules());
    *prepare.mutable_make_dirs() = role_.make_dirs();
    pb::JobFiles& files = *prepare.mutable_files();
    files.set_dir(job_.files_dir());
    files.set_output(job_.output_tree());
    files.set_workspace(job_.files().saved().files().workspace());
    files.set_inherited(job_.files().saved().files().inherited());
    files.set_inherits(
        job_.files().inherits_again() ||
        (!job_.files().inherited() && (!job_.files().predecessors().empty() ||
                                       job_.files().resume_job() != 0 || job_.files().has_resumed())));
    *files.mutable_scratch() = job_.spec().scratch();
    if (member_.position == 0) *files.mutable_notes() = job_.files().notes();
    files.set_in_gang(job_.attempt().replicas_size() > 1);
    if (!job_.spec().snapshot().empty()) *prepare.mutable_command() = role_.command();
    // Slurm runs a copy.
    if (!job_.spec().snapshot().empty() && !IsSlurm()) prepare.set_script_origin(job_.spec().script());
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
    Variables variables = {{"MUSTER_JOB_ID", LabelOf(job_)},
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
    if (job_.array() != 0)
      variables.insert({{"MUSTER_ARRAY_ID", to_string(job_.array())},
                        {"MUSTER_ARRAY_INDEX", to_string(job_.array_index())}});
    if (job_.spec().has_trial())
      variables.insert({{"MUSTER_EXPERIMENT", to_string(job_.spec().trial().experiment())},
                        {"MUSTER_TRIAL", to_string(job_.spec().trial().number())}});
    return variables;
  }

  [[nodiscard]] Variables OwnVariables() const {
    std::vector<std::string_view> hosts;
    for (const pb::Replica& peer : job_.attempt().replicas()) hosts.emplace_back(peer.address());
    Variables variables = PlaceVariables();
    variables.insert(
        {{"MUSTER_HOSTS", Join(hosts, ",")}, {"MUSTER_HOSTFILE", replica_.dir() + "/" + kHostFile}});
    if (const std::string reducers = jobspec::ReducerAddresses(member_); !reducers.empty())
      variables["MUSTER_REDUCERS"] = reducers;
    for (int i = 0; i < role_.ports_size(); ++i) {
      variables[jobspec::PortVariable(role_.ports(i))] =
          to_string(replica_.ports(replica_.ports_size() - role_.ports_size() + i));
    }
    return variables;
  }

  // Left alone, the libraries guess an interface from the host's name and start a thread for each of its
  // CPUs.
  [[nodiscard]] Variables Defaults() const {
    const uint32_t workers =
        role_.starts_own_workers() ? std::max(role_.gpus(), 1U) : jobspec::SlotsOf(role_);
    Variables defaults = {{"GLOO_SOCKET_IFNAME", replica_.interface()},
                          {"NCCL_SOCKET_IFNAME", "=" + replica_.interface()}};
    // Or torchrun kills its workers 30 s after TERM.
    if (job_.spec().grace_s() > jobspec::kDefaultGraceSeconds)
      defaults["TORCH_ELASTIC_SHUTDOWN_TIMEOUT"] = to_string(job_.spec().grace_s());
    // A Slurm script has its own ideas of that.
    if (!IsSlurm()) defaults["OMP_NUM_THREADS"] = to_string(std::max(replica_.cpus() / workers, 1U));
    return defaults;
  }

  // What the user set explicitly stands.
  void Export(const Variables& variables, google::protobuf::Map<std::string, std::string>& into) const {
    for (const auto& [name, value] : variables) {
      if (!role_.env().contains(name)) into[name] = value;
    }
  }

  [[nodiscard]] jobspec::OutputFacts FactsFor(const pb::ProcessLaunch& process) const {
    return {job_.id(),
            job_.spec().name(),
            job_.user(),
            replica_.node(),
            replica_.name(),
            static_cast<uint32_t>(member_.position),
            process.rank(),
            job_.array(),
            job_.array_index(),
            job_.attempt().number(),
            "batch"};
  }

  void SetSlurmFiles(pb::ProcessLaunch& process) const {
    const pb::SlurmSpec& slurm = job_.spec().slurm();
    jobspec::OutputFacts facts = FactsFor(process);
    facts.node = replica_.host();
    if (!slurm.name().empty()) facts.name = slurm.name();
    process.set_output(jobspec::ExpandSlurmPattern(slurm.output(), facts));
    process.set_error(jobspec::ExpandSlurmPattern(slurm.error(), facts));
    process.set_input(jobspec::ExpandSlurmPattern(slurm.input(), facts));
    if (process.error() == process.output()) process.clear_error();
    process.set_truncate(slurm.open_mode().empty() ? facts.attempt == 0 : slurm.open_mode() == "truncate");
  }

  void SetOutput(pb::ProcessLaunch& process) const {
    process.set_output(jobspec::ExpandOutputPattern(role_.output(), FactsFor(process)));
    if (jobspec::CountProcesses(job_.spec()) > 1 && !runtime_.runs_once &&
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

// Every framework meets at the first replica.
void AddRendezvous(const State& state, const pb::Attempt& attempt, const pb::Replica& replica,
                   pb::Prepare& prepare) {
  if (auto target = LinkTargetOf(state, replica.node(), attempt.replicas(0).node()))
    *prepare.mutable_rendezvous() = std::move(*target);
}

void AddSite(const State& state, const pb::JobRecord& job, const pb::Replica& replica, pb::JobFiles& files) {
  files.set_save_interval_ms(static_cast<uint32_t>(state.settings.save_interval.count()));
  files.set_dir_is_shared(std::ranges::any_of(
      state.settings.shared_paths, [&](const std::string& dir) { return IsWithin(job.spec().dir(), dir); }));
  const auto host_of = [&](const pb::Replica& each) -> std::string_view {
    const auto node = state.nodes.find(each.node());
    const std::string_view address =
        node == state.nodes.end() ? std::string_view() : node->second.record.inventory().address();
    return address.starts_with("127.") ? "::1" : address;
  };
  files.set_spans_hosts(std::ranges::any_of(job.attempt().replicas(), [&](const pb::Replica& peer) {
    return peer.node() != replica.node() && host_of(peer) != host_of(replica);
  }));
}

}  // namespace

std::optional<pb::LinkTarget> LinkTargetOf(const State& state, const std::string& from,
                                           const std::string& to) {
  if (state.settings.link_timeout == Millis(0) || !state.nodes.contains(from) || !state.nodes.contains(to))
    return std::nullopt;
  const pb::Inventory& peer = state.nodes.at(to).record.inventory();
  if (peer.probe_port() == 0 || peer.address() == state.nodes.at(from).record.inventory().address())
    return std::nullopt;
  pb::LinkTarget target;
  target.set_node(to);
  target.set_address(peer.address());
  target.set_port(peer.probe_port());
  target.set_timeout_ms(static_cast<uint32_t>(state.settings.link_timeout.count()));
  return target;
}

pb::ReplicaId IdOf(const pb::JobRecord& job, int position) {
  pb::ReplicaId id;
  id.set_job(job.id());
  id.set_attempt(job.attempt().number());
  id.set_attempt_uid(job.attempt().uid());
  id.set_position(position);
  return id;
}

uint32_t CountPorts(const pb::JobRecord& job, int position) { return Orders(job, position).CountPorts(); }

uint32_t GraceSeconds(const State& state, const pb::JobRecord& job) {
  const auto longest = static_cast<uint32_t>(state.settings.rules.max_preemption_grace.count() / 1000);
  return job.preemptor() != 0 ? std::min(job.spec().grace_s(), longest) : job.spec().grace_s();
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
    message.mutable_stop()->set_grace_s(GraceSeconds(state, job));
    if (attempt.stop_reason() == pb::Reason::PREEMPTED && job.spec().has_warning())
      *message.mutable_stop()->mutable_warning() = job.spec().warning();
    message.mutable_stop()->set_without_saving(replica.save_timed_out() || job.remove_requested());
  } else if (attempt.phase() == pb::Attempt::PREPARING && replica.state() == pb::Replica::PREPARING) {
    orders.Write(*message.mutable_prepare());
    AddRendezvous(state, attempt, replica, *message.mutable_prepare());
    if (message.prepare().has_files())
      AddSite(state, job, replica, *message.mutable_prepare()->mutable_files());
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

void DriveSteps(State& state, const pb::JobRecord& job, int position) {
  const pb::Replica& replica = job.attempt().replicas(position);
  if (HasEnded(replica)) return;
  const auto has_exit = [](const pb::Step::Part& part) {
    return std::ranges::any_of(part.processes(), &pb::Process::has_exit_code);
  };
  pb::SchedulerMessage message;
  *message.mutable_steps()->mutable_id() = IdOf(job, position);
  for (const pb::Step& step : job.attempt().steps()) {
    const auto part = std::ranges::find(step.parts(), position, &pb::Step::Part::position);
    if (part == step.parts().end() || part->done()) continue;
    pb::Steps::Wanted& wanted = *message.mutable_steps()->add_wanted();
    wanted.set_number(step.number());
    *wanted.mutable_signals() = step.signals();
    if (step.wait_s() > 0 && std::ranges::any_of(step.parts(), has_exit))
      wanted.set_stop_after_s(step.wait_s());
    if (step.stopping() || job.cancel_requested()) {
      wanted.set_stop_after_s(0);
    } else if (part->processes().empty()) {
      Orders(job, position).Write(step, *part, *wanted.mutable_start());
    }
  }
  Send(state, replica.node(), std::move(message));
}

void DeliverSignal(State& state, const pb::JobRecord& job, int position, int index) {
  const pb::Replica& replica = job.attempt().replicas(position);
  if (HasEnded(replica)) return;
  pb::SchedulerMessage message;
  *message.mutable_signal()->mutable_id() = IdOf(job, position);
  message.mutable_signal()->set_sequence(job.attempt().signal_events(index));
  message.mutable_signal()->set_number(job.attempt().signals(index));
  if (index < job.attempt().signal_audiences_size())
    message.mutable_signal()->set_audience(job.attempt().signal_audiences(index));
  Send(state, replica.node(), std::move(message));
}

}  // namespace muster::core
