// PyTorchJob, TFJob, JAXJob, XGBoostJob and MPIJob.
#include <algorithm>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/base/units.h"
#include "jobspec/formats/manifests/kinds.h"
#include "jobspec/formats/manifests/pod.h"
#include "jobspec/model/limits.h"

namespace muster::jobspec {
namespace {

struct OperatorKind {
  std::string_view name;
  const char* specs_key;
  const char* runtime;
  const char* container;
  const char* restart_policy;
  // In the order of their ranks.
  std::vector<std::string> roles;
};

const OperatorKind* FindKind(std::string_view name) {
  static const std::vector<OperatorKind> kinds = {
      {"PyTorchJob", "pytorchReplicaSpecs", "torch", "pytorch", "OnFailure", {"master", "worker"}},
      {"TFJob",
       "tfReplicaSpecs",
       "tensorflow",
       "tensorflow",
       "Never",
       {"chief", "master", "worker", "ps", "evaluator"}},
      {"JAXJob", "jaxReplicaSpecs", "jax", "jax", "Never", {"worker"}},
      {"XGBoostJob", "xgbReplicaSpecs", "xgboost", "xgboost", "Never", {"master", "worker"}},
      {"MPIJob", "mpiReplicaSpecs", "mpi", "mpi", "Never", {"launcher", "worker"}}};
  const auto found = std::ranges::find(kinds, name, &OperatorKind::name);
  return found == kinds.end() ? nullptr : &*found;
}

class Reader {
 public:
  Reader(const OperatorKind& kind, const Field& spec)
      : kind_(kind),
        spec_(spec),
        reading_(spec.reading()),
        job_(reading_.draft().base),
        specs_(spec[kind.specs_key]) {}

  void Read() {
    reading_.Set("runtime", kind_.runtime, spec_);
    for (const std::string& role : specs_.Keys()) {
      if (std::ranges::count(kind_.roles, Lower(role)) == 0) {
        specs_[role].Fail(Invalid(Format("a {} has no such role", kind_.name),
                                  DidYouMean(role, kind_.roles, "its roles are " + Join(kind_.roles, ", "))));
      }
    }
    if (kind_.name == "PyTorchJob") ReadTorchrun();
    if (kind_.name == "TFJob")
      job_.mutable_manifest()->set_dynamic_workers(spec_["enableDynamicWorker"].Flag());
    if (kind_.name == "MPIJob") CheckMpiFlavour(spec_["mpiImplementation"]);
    for (const std::string& role : kind_.roles) {
      if (Has(role)) ReadRole(role, specs_[role]);
    }
    if (reading_.draft().roles.empty())
      return specs_.Fail(Invalid(Format("there are no replicas in {}", kind_.specs_key),
                                 "check its spelling and indentation"));
    if (kind_.name == "MPIJob" && !Has("launcher")) specs_.Fail(Invalid("there is no Launcher"));
    ReadRunPolicy();
  }

 private:
  [[nodiscard]] bool Has(const std::string& role) const {
    const Field spec = specs_[role];
    const bool has_none = spec && spec["replicas"].Count(1, kMaxReplicas) == 0;
    if (has_none) spec.Skip();
    return spec && !has_none;
  }

  // Older ones have these beside the replicas.
  [[nodiscard]] Field Policy(std::string_view key) const { return spec_["runPolicy"][key].Or(spec_[key]); }

  void ReadRunPolicy() {
    const bool may_restart = std::ranges::any_of(
        reading_.draft().roles, [](const RoleDraft& role) { return role.base.restart_on() != "never"; });
    const uint32_t limit = Policy("backoffLimit").Count(kMaxRestarts, INT32_MAX);
    job_.set_max_restarts(may_restart ? std::min(limit, kMaxRestarts) : 0);
    ReadDeadline(Policy("activeDeadlineSeconds"));
    job_.set_hold(Policy("suspend").Flag());
    const std::string clean = Policy("cleanPodPolicy").Choice({"None", "Running", "All"});
    // Beside parameter servers, workers serve until they are stopped.
    if ((clean.empty() || clean == "None") && !Has("ps")) job_.set_linger_s(kLingerSeconds);
  }

  void ReadTorchrun() {
    const Field elastic = spec_["elasticPolicy"];
    pb::Manifest& manifest = *job_.mutable_manifest();
    manifest.set_procs_per_node(ReadProcsPerNode(spec_["nprocPerNode"].Or(elastic["nProcPerNode"])));
    manifest.set_elastic(static_cast<bool>(elastic));
    if (!elastic) return;

    if (const Field id = elastic["rdzvId"]) torchrun_["PET_RDZV_ID"] = id.Text();
    if (const Field restarts = elastic["maxRestarts"])
      torchrun_["PET_MAX_RESTARTS"] = std::to_string(restarts.Count(0, INT32_MAX));
    if (elastic["rdzvBackend"].Text("c10d") != "c10d")
      return reading_.Warn("torchrun's own c10d rendezvous is used, whatever rdzvBackend says");
    for (const Field& setting : elastic["rdzvConf"].Items()) {
      *manifest.mutable_rendezvous_settings() += setting["key"].Text() + "=" + setting["value"].Text() + ",";
    }
  }

  // A missing bound is the other. They count a master too.
  void ReadRange(pb::RoleSpec& role) {
    const Field elastic = spec_["elasticPolicy"];
    const Field least = elastic["minReplicas"].Or(elastic["maxReplicas"]);
    if (!least) return;
    const uint32_t masters = Has("master") ? 1 : 0;
    const auto workers = [&](const Field& bound) {
      return std::max(bound.Count(1, kMaxReplicas), masters + 1) - masters;
    };
    const uint32_t min = workers(least);
    const uint32_t max = workers(elastic["maxReplicas"].Or(least));
    if (max < min) return least.Fail(Invalid("it is over maxReplicas"));
    if (min == max) return;
    role.set_min_replicas(min);
    role.set_max_replicas(max);
  }

  void ReadRole(const std::string& name, const Field& spec) {
    Pod pod(name, spec);
    const Field inner = spec["template"]["spec"];
    spec["template"]["metadata"]["name"].Skip();
    if (!inner["containers"]) inner.Fail(Invalid("there is no container", "give template.spec.containers"));
    pod.ReadSpec(inner, kind_.container);
    pb::RoleSpec& role = pod.role();
    SetReplicas(pod, spec["replicas"], 1);
    if (job_.manifest().elastic() && name == "worker") ReadRange(role);
    role.set_leader(name == "master" || name == "chief" || name == "launcher");
    role.set_service(name == "ps" || name == "evaluator");
    if (role.leader() && role.replicas() > 1) spec["replicas"].Fail(Invalid("there is at most one " + name));
    if (kind_.name == "TFJob" && name == "worker" && spec_["successPolicy"].Choice({"AllWorkers"}).empty() &&
        !Has("chief") && !Has("master")) {
      role.set_leader(true);
      role.set_only_first_leads(true);
    }
    const Field restart = spec["restartPolicy"].Or(inner["restartPolicy"]);
    const std::string policy =
        restart ? restart.Choice({"Always", "OnFailure", "Never", "ExitCode"}) : kind_.restart_policy;
    if (policy == "Never") role.set_restart_on("never");
    if (policy == "ExitCode") role.set_restart_on("signal");
    if (policy == "Always" && !role.service()) reading_.Warn("restartPolicy Always is taken as OnFailure");
    if (kind_.name == "MPIJob") AdaptToMpi(name, pod);
    pod.Finish();
    auto& env = *reading_.draft().roles.back().base.mutable_env();
    for (const auto& [variable, value] : torchrun_) env[variable] = value;
    if (kind_.name != "PyTorchJob") return;
    for (const char* variable : {"MASTER_ADDR", "MASTER_PORT", "RANK", "WORLD_SIZE"}) {
      if (env.erase(variable) != 0)
        reading_.Warn(Format("{} is set by Muster, as it is by the operator", variable));
    }
  }

  void AdaptToMpi(const std::string& name, Pod& pod) {
    pb::RoleSpec& role = pod.role();
    role.set_only_launches(name == "launcher" && Has("worker") && !spec_["runLauncherAsWorker"].Flag());
    role.set_tasks(role.only_launches() ? 1 : spec_["slotsPerWorker"].Count(1, kMaxProcsPerReplica));
    (*role.mutable_env())["K_MPI_JOB_ROLE"] = name;
    const std::string line = Join(pod.command(), " ") + " " + Join(pod.args(), " ");
    if (name == "worker" && !Trim(line).empty() && line.find("sshd") == std::string::npos &&
        line.find("sleep") == std::string::npos) {
      reading_.Warn("the workers' own command is not run: they only take mpirun's ranks");
    }
    if (line.find("horovodrun") != std::string::npos)
      spec_.Block("horovodrun needs ssh between the replicas", "start the program with mpirun");
    for (std::vector<std::string>* words : {&pod.command(), &pod.args()}) {
      for (std::string& word : *words)
        word = ReplaceAll(word, "/etc/mpi/hostfile", "$(OMPI_MCA_orte_default_hostfile)");
    }
  }

  const OperatorKind& kind_;
  Field spec_;
  Reading& reading_;
  pb::JobSpec& job_;
  Field specs_;
  Variables torchrun_;
};

}  // namespace

bool IsOperatorJob(std::string_view kind) { return FindKind(kind) != nullptr; }

void ReadOperatorJob(const std::string& kind, const Field& spec) { Reader(*FindKind(kind), spec).Read(); }

void CheckMpiFlavour(const Field& flavour) {
  if (const std::string name = Lower(flavour.Text("OpenMPI")); name != "openmpi" && name != "mpich")
    flavour.Block("Muster does not start " + Quoted(flavour.Text()) + " MPI",
                  "use an image with Open MPI or MPICH");
}

std::string ReadProcsPerNode(const Field& field) {
  if (ParseDigits(field.Text()).value_or(0) > 0) return std::to_string(field.Count(1, kMaxProcsPerReplica));
  const std::string word = Lower(field.Text());
  if (!word.empty() && word != "auto" && word != "cpu" && word != "gpu")
    field.Fail(Invalid(Quoted(word) + " is not a number of processes", "give one, or auto, cpu or gpu"));
  return word;
}

void ReadDeadline(const Field& seconds) {
  if (seconds.Count(1, INT32_MAX) == 0)
    seconds.Fail(Invalid("it must be at least 1", "for no limit, drop it"));
  if (seconds) seconds.reading().Set("time", Format("{}s", seconds.Count(0, INT32_MAX)), seconds);
}

}  // namespace muster::jobspec
