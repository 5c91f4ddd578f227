// Kubeflow Trainer's TrainJob, with its runtime.
#include <algorithm>

#include "common/base/format.h"
#include "common/base/text.h"
#include "jobspec/formats/manifests/kinds.h"
#include "jobspec/formats/manifests/pod.h"
#include "jobspec/formats/presets.h"
#include "jobspec/model/limits.h"
#include "jobspec/model/spec.h"

namespace muster::jobspec {
namespace {

// What a TrainJob's runtime says, besides its pod.
struct Policy {
  std::string runtime = "plain";
  uint32_t nodes = 0;
  std::string procs;
};

// The one that TrainJob.spec.trainer stands for. Beside it, an MPI runtime has one that only runs sshd.
std::string ReadPods(const Field& runtime, Pod& pod) {
  const Field set = runtime["template"]["spec"];
  const std::vector<Field> jobs = set["replicatedJobs"].Items();
  auto trainer = std::ranges::find(jobs, "trainer", [](const Field& job) {
    return job["template"]["metadata"]["labels"]["trainer.kubeflow.org/trainjob-ancestor-step"].Text();
  });
  if (trainer == jobs.end())
    trainer = std::ranges::find(jobs, "node", [](const Field& job) { return job["name"].Text(); });
  for (const Field& job : jobs) {
    if (trainer != jobs.end() && &job == &*trainer) {
      pod.ReadSpec(job["template"]["spec"]["template"]["spec"], "node");
    } else if (job["name"].Text() == "node") {
      job.Skip();
    } else {
      job.Block("Muster runs only the trainer, not " + Quoted(job["name"].Text()),
                "drop it, and pass --setup");
    }
  }
  set["successPolicy"].Skip();
  if (const Field restarts = set["failurePolicy"]["maxRestarts"])
    runtime.reading().draft().base.set_max_restarts(restarts.Count(0, kMaxRestarts));
  return trainer == jobs.end() ? "node" : (*trainer)["name"].Text();
}

Policy ReadPolicy(const Field& policy) {
  Policy read{.nodes = policy["numNodes"].Count(0, kMaxReplicas)};
  for (const std::string& key : policy.Keys()) {
    const std::string name = Lower(key);
    if (name == "torch" || name == "jax" || name == "xgboost" || name == "mpi") {
      read.runtime = name;
      read.procs = ReadProcsPerNode(policy[key]["numProcPerNode"]);
      CheckMpiFlavour(policy[key]["mpiImplementation"]);
    } else if (!name.starts_with("num")) {
      policy[key].Block("Muster has no such runtime", "it has torch, jax, xgboost and mpi");
    }
  }
  if (read.runtime == "mpi" && !policy["mpi"]["runLauncherAsNode"].Flag())
    policy.reading().Warn("the launcher runs on the first node");
  return read;
}

Policy UsePreset(const Field& name, Pod& pod) {
  Reading& reading = name.reading();
  const auto preset = FindPreset(name.Text(), reading.submitter());
  if (!preset) {
    if (CheckRuntime(name.Text()).ok()) return {name.Text()};
    name.Block("there is no runtime " + Quoted(name.Text()),
               "`muster runtimes` lists them; one of Kubeflow's can follow in this file, after a line ---");
    return {};
  }
  pod.ReadDefaultImage(OptionOf(*preset, "image"));
  const std::string base = OptionOf(*preset, "runtime");
  reading.Set("runtime", preset->name(), name);
  return {.runtime = base.empty() ? std::string(kDefaultRuntime) : Lower(base),
          .procs = Lower(OptionOf(*preset, "procs"))};
}

void ReadPatches(const Field& spec, const std::string& trainer, Pod& pod) {
  for (const Field& patch : spec["runtimePatches"].Items()) {
    patch["manager"].Skip();
    for (const Field& job : patch["trainingRuntimeSpec"]["template"]["spec"]["replicatedJobs"].Items()) {
      const std::string name = job["name"].Text();
      if (name == trainer || name == "node" || name == "launcher")
        pod.ReadSpec(job["template"]["spec"]["template"]["spec"], "node");
    }
  }
  // Their earlier forms.
  for (const Field& patch : spec["podTemplateOverrides"].Or(spec["podSpecOverrides"]).Items()) {
    patch["targetJobs"].Skip();
    pod.ReadSpec(patch["spec"].Or(patch), "node");
  }
}

}  // namespace

void ReadTrainJob(const Field& spec, const Field& runtime) {
  Reading& reading = spec.reading();
  pb::JobSpec& job = reading.draft().base;
  const Field name = spec["runtimeRef"]["name"];
  if (!name) spec.Fail(Invalid("it names no runtime", "add runtimeRef: {name: torch-distributed}"));
  spec["runtimeRef"].Skip();
  Pod pod(std::string(kDefaultRole), spec);
  const Policy policy = runtime ? ReadPolicy(runtime["mlPolicy"]) : UsePreset(name, pod);
  if (std::ranges::count(reading.draft().settings, FindOption("runtime"), &Setting::option) == 0)
    reading.Set("runtime", policy.runtime, name);
  ReadPatches(spec, ReadPods(runtime, pod), pod);

  const Field trainer = spec["trainer"];
  pod.ReadImage(trainer["image"]);
  pod.ReadProgram(trainer);
  pod.ReadResources(trainer["resourcesPerNode"]);
  SetReplicas(pod, trainer["numNodes"], policy.nodes);
  const std::string asked = ReadProcsPerNode(trainer["numProcPerNode"]);
  const std::string procs = asked.empty() ? policy.procs : asked;
  // Its command is the launcher, whatever a preset says.
  pod.role().set_procs(1);
  job.mutable_manifest()->set_procs_per_node(procs);
  if (policy.runtime == "mpi")
    pod.role().set_tasks(static_cast<uint32_t>(
        std::max<uint64_t>(ParseDigits(procs).value_or(1), asked.empty() ? pod.role().gpus() : 1)));
  if (!pod.has_image() && pod.command().empty())
    trainer.Block("there is neither a command nor an image", "give one in `trainer`");
  pod.Finish();

  if (const Field initializer = spec["initializer"])
    initializer.Block("Muster has no initializers", "drop it, and fetch the files with --setup");
  ReadDeadline(spec["activeDeadlineSeconds"]);
  job.set_hold(spec["suspend"].Flag());
}

}  // namespace muster::jobspec
