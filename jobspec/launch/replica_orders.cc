#include "jobspec/launch/replica_orders.h"

#include <algorithm>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/os/files.h"
#include "filetree/saves/job_dirs.h"
#include "jobspec/model/frameworks.h"
#include "jobspec/model/output_pattern.h"
#include "jobspec/model/runtimes.h"
#include "jobspec/model/slurm_variables.h"
#include "jobspec/model/spec.h"

namespace muster::jobspec {
namespace {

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
        role_(RoleOf(job.spec(), replica_)),
        runtime_(FindRuntime(role_.runtime())) {}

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
    prepare.set_reaches_peers(job_.attempt().replicas_size() > 1);
    prepare.set_script_path(ScriptPath());
    prepare.set_grace_s(job_.spec().grace_s());
    prepare.set_procs(replica_.procs());
    prepare.set_role(role_.name());
    prepare.set_warm(job_.spec().warm() && runtime_.name != kReducerRuntime);
    // Not the first, which tends to import more than its peers.
    prepare.set_reports_profiles(prepare.warm() && job_.spec().spares() > 0 &&
                                 &role_ == &job_.spec().roles(RoleWithSpares(job_.spec())) &&
                                 replica_.index() + 1 == role_.replicas());
    prepare.set_memory_uncapped(role_.memory_uncapped());
    prepare.set_epoch(job_.attempt().epoch());
    *prepare.mutable_placement() = job_.allocation().placements(member_.position);
  }

  void Write(pb::Start& start) const {
    *start.mutable_id() = IdOf(job_, member_.position);
    start.set_time_limit_s(job_.spec().time_limit_s());
    start.set_idle(replica_.idle());
    if (job_.spec().has_warning()) *start.mutable_warning() = job_.spec().warning();
    const RuntimeVariables variables = CommandVariables();
    start.mutable_args()->Assign(variables.launcher.begin(), variables.launcher.end());
    start.set_login_env(job_.spec().slurm().login_env());
    for (const std::string& argument : role_.command()) {
      const bool is_script = !argument.empty() && argument == job_.spec().script();
      start.add_args(is_script ? replica_.dir() + "/" + ScriptPath() : argument);
    }
    (*start.mutable_files())[kHostFile] = HostFile();
    if (role_.expands_references()) {
      const Variables known = AllOf(variables);
      for (std::string& argument : *start.mutable_args()) argument = ExpandReferences(argument, known);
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
      if (process.rank() != ReportingRank(job_.spec())) continue;
      process.set_metrics_file(ExpandOutputPattern(job_.spec().metrics_file(), FactsFor(process)));
      process.set_is_observed(true);
      process.set_reads_loggers(process.metrics_file().empty() && job_.spec().metrics_patterns().empty());
    }
  }

  void Write(const pb::Step& step, const pb::Step::Part& part, pb::Start& start) const {
    start.set_step(step.number());
    start.set_kind(step.kind());
    RuntimeVariables variables{OwnVariables(), Defaults(), std::vector<Variables>(part.ranks_size())};
    if (step.kind() == pb::Step::SRUN) {
      Export(SlurmJobVariables(member_), *start.mutable_job_env());
      AddTaskVariables(member_, step, variables);
      start.set_component(part.component());
      Write(step, *start.mutable_peers());
      start.set_pid_variable("SLURM_TASK_PID");
    } else {
      // As if it were the replica's first process.
      RuntimeVariables first = CommandVariables();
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
  [[nodiscard]] bool IsSlurm() const { return runtime_.name == kSlurmRuntime; }

  [[nodiscard]] std::string HostFile() const {
    std::string text;
    for (const pb::Replica& peer : job_.attempt().replicas()) {
      const uint32_t tasks = RoleOf(job_.spec(), peer).tasks();
      const uint32_t slots = tasks > 0 ? tasks : std::max<uint32_t>(peer.procs(), peer.gpus_size());
      text.append(peer.address()).append(" slots=").append(to_string(slots)).push_back('\n');
    }
    return text;
  }

  [[nodiscard]] RuntimeVariables CommandVariables() const {
    RuntimeVariables variables{OwnVariables(), Defaults(), std::vector<Variables>(replica_.procs())};
    runtime_.add_variables(member_, variables);
    for (uint32_t local = 0; local < replica_.procs(); ++local) {
      variables.per_process[local].insert({{"MUSTER_RANK", to_string(replica_.first_rank() + local)},
                                           {"MUSTER_LOCAL_RANK", to_string(local)}});
    }
    for (const pb::Setting& late : role_.late_env())
      variables.shared[late.name()] = ExpandReferences(late.value(), AllOf(variables));
    return variables;
  }

  // Of the first process.
  [[nodiscard]] Variables AllOf(const RuntimeVariables& variables) const {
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
    if (runtime_.name == kReducerRuntime) return;
    prepare.set_dir(job_.spec().dir());
    prepare.set_snapshot(job_.spec().snapshot());
    prepare.set_requirements(job_.spec().requirements());
    *prepare.mutable_packages() = job_.spec().packages();
    prepare.set_modules(job_.spec().modules());
    *prepare.mutable_data() = job_.spec().data();
    *prepare.mutable_make_dirs() = role_.make_dirs();
    pb::JobFiles& files = *prepare.mutable_files();
    files.set_dir(job_.files_dir());
    files.set_output(job_.output_tree());
    files.set_workspace(job_.files().saved().files().workspace());
    files.set_inherited(job_.files().saved().files().inherited());
    files.set_inherits(
        job_.files().inherits_again() || job_.files().has_drained() ||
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
    container.set_inherits_env(job_.spec().has_slurm());
  }

  void Write(const pb::Step& step, pb::TaskPeers& peers) const {
    const int first = static_cast<int>(step.parts(0).position());
    peers.set_first_address(job_.attempt().replicas(first).address());
    if (step.parts_size() == 1) return;
    peers.set_gathers(first == member_.position);
    peers.set_some_share_a_host(AnyShareAHost(job_.attempt()));
    Export(OpenMpiDefaults(member_), *peers.mutable_mpi_env());
  }

  // Once on each node, unless each replica has files of its own for it to work on.
  [[nodiscard]] bool RunsSetup() const {
    if (role_.setup().empty()) return false;
    if (!role_.image().empty() || !job_.spec().snapshot().empty()) return true;
    return &replica_ == &*std::ranges::find_if(job_.attempt().replicas(), [&](const pb::Replica& peer) {
      if (peer.node() != replica_.node()) return false;
      const pb::RoleSpec& role = RoleOf(job_.spec(), peer);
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
                           {"MUSTER_NUM_PROCS", to_string(CountProcesses(job_.spec()))},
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
    if (const std::string reducers = ReducerAddresses(member_); !reducers.empty())
      variables["MUSTER_REDUCERS"] = reducers;
    for (int i = 0; i < role_.ports_size(); ++i) {
      variables[PortVariable(role_.ports(i))] =
          to_string(replica_.ports(replica_.ports_size() - role_.ports_size() + i));
    }
    return variables;
  }

  // Left alone, the libraries guess an interface from the host's name and start a thread for each of its
  // CPUs.
  [[nodiscard]] Variables Defaults() const {
    const uint32_t workers = role_.starts_own_workers() ? std::max(role_.gpus(), 1U) : SlotsOf(role_);
    Variables defaults = {{"GLOO_SOCKET_IFNAME", replica_.interface()},
                          {"NCCL_SOCKET_IFNAME", "=" + replica_.interface()}};
    // Or torchrun kills its workers 30 s after TERM.
    if (job_.spec().grace_s() > kDefaultGraceSeconds)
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

  [[nodiscard]] OutputFacts FactsFor(const pb::ProcessLaunch& process) const {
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
    OutputFacts facts = FactsFor(process);
    facts.node = replica_.host();
    if (!slurm.name().empty()) facts.name = slurm.name();
    process.set_output(ExpandSlurmPattern(slurm.output(), facts));
    process.set_error(ExpandSlurmPattern(slurm.error(), facts));
    process.set_input(ExpandSlurmPattern(slurm.input(), facts));
    if (process.error() == process.output()) process.clear_error();
    process.set_truncate(slurm.open_mode().empty() ? facts.attempt == 0 : slurm.open_mode() == "truncate");
  }

  void SetOutput(pb::ProcessLaunch& process) const {
    process.set_output(ExpandOutputPattern(role_.output(), FactsFor(process)));
    if (CountProcesses(job_.spec()) > 1 && !runtime_.runs_once &&
        !SeparatesProcesses(role_.output(), replica_.procs())) {
      process.set_output_prefix(Format("[{}] ", ProcessLabel(replica_, process.rank())));
    }
  }

  const pb::JobRecord& job_;
  Member member_;
  const pb::Replica& replica_;
  const pb::RoleSpec& role_;
  const Runtime& runtime_;
};

}  // namespace

std::string LabelOf(const pb::JobRecord& job) {
  return job.array() != 0 ? Format("{}_{}", job.array(), job.array_index()) : std::to_string(job.id());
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

pb::Prepare PrepareOrder(const pb::JobRecord& job, int position) {
  pb::Prepare prepare;
  Orders(job, position).Write(prepare);
  return prepare;
}

pb::Start StartOrder(const pb::JobRecord& job, int position) {
  pb::Start start;
  Orders(job, position).Write(start);
  return start;
}

pb::Start StepOrder(const pb::JobRecord& job, const pb::Step& step, const pb::Step::Part& part) {
  pb::Start start;
  Orders(job, static_cast<int>(part.position())).Write(step, part, start);
  return start;
}

}  // namespace muster::jobspec
