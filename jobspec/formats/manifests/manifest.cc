#include "jobspec/formats/manifests/manifest.h"

#include <algorithm>

#include "common/base/format.h"
#include "common/base/text.h"
#include "jobspec/formats/manifests/experiment.h"
#include "jobspec/formats/manifests/kinds.h"
#include "jobspec/model/validation.h"

namespace muster::jobspec {
namespace {

const YamlNode* Child(const YamlNode& node, std::string_view key) {
  const auto found = std::ranges::find(
      node.children, key, [](const YamlNode& child) { return ReplaceAll(child.NormalKey(), "_", ""); });
  return found == node.children.end() ? nullptr : &*found;
}

// Vertex's have no such key.
std::string KindOf(const YamlNode& document) {
  if (Child(document, "workerpoolspecs") != nullptr || Child(document, "jobspec") != nullptr)
    return "CustomJob";
  const YamlNode* kind = Child(document, "kind");
  if (kind == nullptr) return "";
  for (const char* known :
       {"PyTorchJob", "TFJob", "JAXJob", "MPIJob", "XGBoostJob", "TrainJob", "Experiment"}) {
    if (Lower(known) == Lower(kind->scalar)) return known;
  }
  return kind->scalar;
}

bool IsJob(const YamlNode& document) {
  const std::string kind = KindOf(document);
  return IsOperatorJob(kind) || kind == "TrainJob" || kind == "CustomJob" || kind == "Experiment";
}

void ReadLabels(const Field& labels) {
  for (const std::string& key : labels.Keys()) {
    if (CheckIdentifier(key).ok()) labels.reading().Set("label", key + "=" + labels[key].Text(), labels);
  }
}

void ReadMetadata(const Field& root) {
  Reading& reading = root.reading();
  for (const char* key : {"apiVersion", "kind", "status"}) root[key].Skip();
  const Field metadata = root["metadata"];
  const Field name = metadata["name"].Or(metadata["generateName"]);
  reading.Set("name", name.Text(), name);
  const Field project = metadata["namespace"];
  if (const Status valid = CheckIdentifier(project.Text("default")); !valid.ok()) project.Fail(valid.error());
  reading.draft().base.set_project(project.Text());
  ReadLabels(metadata["labels"]);
  // `kubectl get` adds these.
  for (const char* key :
       {"creationTimestamp", "generation", "managedFields", "resourceVersion", "selfLink", "uid"})
    metadata[key].Skip();
}

// Absent if the file does not have it.
Field OpenRuntime(std::span<const YamlNode> documents, const Field& reference, const YamlNode*& opened) {
  for (const YamlNode& document : documents) {
    const YamlNode* metadata = Child(document, "metadata");
    const YamlNode* name = metadata != nullptr ? Child(*metadata, "name") : nullptr;
    if (!KindOf(document).ends_with("TrainingRuntime") || name == nullptr || name->scalar != reference.Text())
      continue;
    opened = &document;
    const Field root = reference.reading().Open(document);
    for (const char* key : {"apiVersion", "kind", "metadata"}) root[key].Skip();
    return root["spec"];
  }
  return {reference.reading(), nullptr, reference.place()};
}

void ReadKubeflowJob(const std::string& kind, const Field& spec, std::span<const YamlNode> documents,
                     const YamlNode*& runtime) {
  spec.reading().draft().base.mutable_manifest()->set_kind(kind);
  kind == "TrainJob" ? ReadTrainJob(spec, OpenRuntime(documents, spec["runtimeRef"]["name"], runtime))
                     : ReadOperatorJob(kind, spec);
}

void ReadExperiment(const Field& spec, std::span<const YamlNode> documents, const YamlNode*& runtime) {
  ReadSearch(spec);
  const Field holder = spec["trialTemplate"];
  const Field trial = holder["trialSpec"];
  if (!trial) {
    return holder.Fail(holder["configMap"]
                           ? Invalid("there are no config maps here", "put the template in trialSpec")
                           : Invalid("there is no trialTemplate with a trialSpec"));
  }
  for (const char* key : {"apiVersion", "metadata"}) trial[key].Skip();
  ReadLabels(trial["metadata"]["labels"]);
  const std::string kind =
      trial["kind"].Choice({"Job", "PyTorchJob", "TFJob", "JAXJob", "MPIJob", "XGBoostJob", "TrainJob"});
  if (kind.empty()) return trial.Fail(Invalid("it has no kind"));
  kind == "Job" ? ReadBatchJob(trial["spec"], holder["primaryContainerName"].Text())
                : ReadKubeflowJob(kind, trial["spec"], documents, runtime);
  MountPbtDirectory(spec["algorithm"]);
  ReadMetricsCollector(spec["metricsCollectorSpec"]);
}

// Such a name resolves only in Kubernetes.
void WarnOfPodNames(Reading& reading, const std::string& job) {
  const std::vector<RoleDraft>& roles = reading.draft().roles;
  for (const RoleDraft& role : roles) {
    std::string text = Join(role.command, " ");
    for (const auto& [name, value] : role.base.env()) text += " " + value;
    for (const RoleDraft& peer : roles) {
      const std::string pod = Format("{}-{}-0", job, peer.name);
      if (text.find(pod) != std::string::npos)
        reading.Warn(Quoted(pod) +
                     " is no host's name here; use $(MASTER_ADDR) or the framework's own variables");
    }
  }
}

}  // namespace

bool IsManifest(const YamlNode& document) {
  return !KindOf(document).empty() || Child(document, "apiversion") != nullptr;
}

Result<Draft> ReadManifest(std::span<const YamlNode> documents, const Submitter& submitter) {
  const auto job = std::ranges::find_if(documents, IsJob);
  if (job == documents.end()) {
    const std::string kind = KindOf(*std::ranges::find_if(documents, IsManifest));
    return Invalid(documents[0].place + (kind.empty() ? ": the manifest has no kind"
                                                      : ": Muster does not run the kind " + Quoted(kind)),
                   kind.ends_with("TrainingRuntime")
                       ? "put it in one file with its TrainJob, after a line ---"
                       : "it runs PyTorchJob, TFJob, JAXJob, MPIJob, XGBoostJob, TrainJob, Katib's "
                         "Experiment and Vertex's CustomJob");
  }
  if (const auto second = std::find_if(job + 1, documents.end(), IsJob); second != documents.end()) {
    return Invalid(second->place + ": this is a second job", "put each in a file of its own");
  }
  Reading reading(submitter);
  const std::string kind = KindOf(*job);
  YamlNode document = *job;
  if (kind == "Experiment") MUSTER_TRY(MarkTrialParameters(document));
  const Field root = reading.Open(document);
  reading.draft().base.mutable_manifest()->set_kind(kind);
  const YamlNode* runtime = nullptr;
  if (kind == "CustomJob") {
    reading.Set("name", root["displayName"].Text(), root["displayName"]);
    ReadLabels(root["labels"]);
    ReadVertexJob(root["jobSpec"].Or(root));
  } else {
    ReadMetadata(root);
    kind == "Experiment" ? ReadExperiment(root["spec"], documents, runtime)
                         : ReadKubeflowJob(kind, root["spec"], documents, runtime);
    WarnOfPodNames(reading, root["metadata"]["name"].Text());
  }
  for (const YamlNode& other : documents) {
    if (&other != &*job && &other != runtime)
      reading.Warn(Format("{}: this {} is not started", other.place,
                          KindOf(other).empty() ? "document" : Shorten(Printable(KindOf(other)), 64)));
  }
  return reading.Finish();
}

}  // namespace muster::jobspec
