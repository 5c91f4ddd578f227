#include "jobspec/formats/manifests/pod.h"

#include <algorithm>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/os/files.h"
#include "jobspec/formats/manifests/quantity.h"
#include "jobspec/model/limits.h"
#include "jobspec/model/validation.h"

namespace muster::jobspec {
namespace {

uint64_t Amount(const Field& field, uint64_t unit, uint64_t max) {
  const auto amount = ParseQuantity(field.Text("0"), unit);
  if (!amount.ok()) field.Fail(amount.error());
  if (amount.ok() && *amount > max) field.Fail(Invalid(Quoted(field.Text()) + " is over the limit"));
  return amount.ok() ? std::min(*amount, max) : 0;
}

// As a text for the start to expand.
std::string ValueOfReference(const Field& source, const pb::JobSpec& job) {
  const std::map<std::string, std::string> values = {
      {"metadata.name", "$(MUSTER_JOB_NAME)-$(MUSTER_ROLE)-$(MUSTER_REPLICA)"},
      {"metadata.namespace", job.project().empty() ? "default" : job.project()},
      {"spec.nodeName", "$(MUSTER_NODE)"},
      {"status.podIP", "$(MUSTER_ADDRESS)"},
      {"status.hostIP", "$(MUSTER_ADDRESS)"}};
  const std::string path = source["fieldRef"]["fieldPath"].Text();
  source.Skip();
  if (values.contains(path)) return values.at(path);
  if (path.ends_with("/replica-index']") || path.ends_with("/job-completion-index']"))
    return "$(MUSTER_REPLICA)";
  if (path.ends_with("/replica-type']")) return "$(MUSTER_ROLE)";
  if (source["secretKeyRef"]) {
    source.Block("there are no Kubernetes secrets here",
                 "drop it, store the value with `muster secret set NAME`, and pass --secret NAME");
  } else {
    source.Block("Muster has no such value", "give `value` instead");
  }
  return "";
}

// Where the name of a bucket follows `prefix` at the start of a word.
size_t FindBucket(const std::string& text, std::string_view prefix, size_t from) {
  size_t at = text.find(prefix, from);
  while (at != std::string::npos && at > 0 &&
         std::string_view(" \t\n=,:;\"'[(<>").find(text[at - 1]) == std::string_view::npos) {
    at = text.find(prefix, at + 1);
  }
  return at;
}

}  // namespace

Pod::Pod(const std::string& role, const Field& from)
    : from_(from), draft_{.name = role, .place = from.place()} {
  draft_.base.set_expands_references(true);
}

void Pod::ReadSpec(const Field& spec, std::string_view container) {
  const std::vector<Field> containers = spec["containers"].Items();
  auto own = std::ranges::find(containers, container, [](const Field& each) { return each["name"].Text(); });
  if (own == containers.end()) own = containers.begin();
  for (const Field& other : containers) {
    if (&other != &*own)
      other.Block("a replica has one container", "start this one's program from the other's command");
  }
  if (const Field init = spec["initContainers"])
    init.Block("a replica has one container", "drop them, and pass --setup");
  for (const Field& volume : spec["volumes"].Items())
    volumes_.insert_or_assign(volume["name"].Text(), volume);
  if (const Field grace = spec["terminationGracePeriodSeconds"]) {
    pb::JobSpec& job = from_.reading().draft().base;
    job.set_grace_s(std::max(job.grace_s(), grace.Count(0, kMaxGraceSeconds)));
  }
  if (own == containers.end()) return;
  ReadImage((*own)["image"]);
  ReadProgram(*own);
  ReadResources((*own)["resources"]);
  if (const Field dir = (*own)["workingDir"]) role().set_chdir(Resolve("/", dir.Text()));
  if (const Field from = (*own)["envFrom"])
    from.Block("there are no Kubernetes secrets or config maps here", "use `env`, or --secret");
  std::ranges::move((*own)["volumeMounts"].Items(), std::back_inserter(mounts_));
}

void Pod::ReadImage(const Field& image) {
  if (image.Text().empty()) return;
  const Status valid = CheckImage(image.Text());
  // Likely a placeholder.
  if (!valid.ok()) image.Block(valid.error().message, valid.error().hint);
  if (valid.ok()) image_ = {{FindOption("image"), image.Text(), image.place()}};
}

void Pod::ReadDefaultImage(const std::string& image) {
  if (!image.empty()) image_ = {{FindOption("image"), image, from_.place()}};
}

void Pod::ReadProgram(const Field& container) {
  for (const auto& [key, words] : {std::pair("command", &draft_.command), {"args", &args_}}) {
    const Field field = container[key];
    if (field) *words = field.Texts();
    if (!field) continue;
    for (std::string& word : *words) word = MapBuckets(word, field);
  }
  for (const Field& variable : container["env"].Items()) ReadVariable(variable);
}

void Pod::ReadVariable(const Field& variable) {
  const std::string name = variable["name"].Text();
  const Field source = variable["valueFrom"];
  const std::string value = source ? ValueOfReference(source, from_.reading().draft().base)
                                   : MapBuckets(variable["value"].Text(), variable);
  if (name == "CUDA_VISIBLE_DEVICES")
    return from_.reading().Warn("CUDA_VISIBLE_DEVICES is set by Muster, to the replica's own GPUs");
  const auto is_named = [&](const pb::Setting& late) {
    return value.find("$(" + late.name() + ")") != std::string::npos;
  };
  const bool is_late = source || std::ranges::any_of(role().late_env(), is_named) ||
                       value.find("$(MUSTER_") != std::string::npos ||
                       value.find("$(MASTER_") != std::string::npos;
  const std::string expanded = is_late ? value : ExpandReferences(value, env_);
  const Status valid =
      role().late_env_size() < kMaxLateVariables && (env_bytes_ += expanded.size()) < kMaxSpecBytes
          ? CheckVariable(name, expanded)
          : Invalid("there are too many variables", "put them in a file");
  if (!valid.ok()) return variable.Fail(valid.error());
  if (is_late) {
    pb::Setting& late = *role().add_late_env();
    late.set_name(name);
    late.set_value(value);
    env_.erase(name);
  } else {
    env_[name] = expanded;
  }
}

void Pod::ReadResources(const Field& resources) {
  const Field limits = resources["limits"];
  const Field requests = resources["requests"];
  if (const Field cpus = requests["cpu"].Or(limits["cpu"]))
    role().set_cpus(static_cast<uint32_t>(Amount(cpus, 1, kMaxCpus)));
  if (const Field memory = limits["memory"].Or(requests["memory"])) {
    role().set_memory_mib(Amount(memory, uint64_t{1} << 20, kMaxMemoryMib));
    role().set_memory_uncapped(!limits["memory"]);
    if (role().memory_mib() == 1)
      memory.Fail(Invalid(Quoted(memory.Text()) + " is at most 1 MiB", "write it like 512Mi or 16Gi"));
  }
  for (const Field& list : {requests, limits}) {
    for (const std::string& key : list.Keys()) {
      constexpr std::string_view kSlice = "nvidia.com/mig-";
      const std::string make = Lower(key) == "nvidia.com/gpu" ? "nvidia"
                               : Lower(key) == "amd.com/gpu"  ? "amd"
                                                              : "";
      const bool is_gpu = Lower(key) == "gpu" || !make.empty() || key.starts_with(kSlice);
      const auto count = static_cast<uint32_t>(is_gpu ? Amount(list[key], 1, kMaxGpus) : 0);
      const std::string type = key.starts_with(kSlice) ? key.substr(kSlice.size()) : make;
      // A template may name each make, with 0 for those that it does not use.
      if (count > 0 && !type.empty() && !role().gpu_type().empty() &&
          (type == "amd") != (role().gpu_type() == "amd"))
        list[key].Block("a job has GPUs of one make", "drop nvidia.com/gpu or amd.com/gpu");
      if (count > 0 || (is_gpu && type == role().gpu_type())) {
        role().set_gpus(count);
        role().set_gpu_type(count > 0 ? type : "");
      }
      const auto has = [&](const char* word) { return Lower(key).find(word) != std::string::npos; };
      const bool is_other = !is_gpu && (has("gpu") || has("/tpu") || has("/neuron") || has("habana.ai/"));
      if (is_other)
        list[key].Block("Muster schedules only NVIDIA's and AMD's GPUs",
                        "ask for nvidia.com/gpu or amd.com/gpu");
    }
  }
}

std::string Pod::MapBuckets(const std::string& text, const Field& from) {
  std::string mapped = text;
  for (const std::string_view prefix : {"/gcs/", "gs://"}) {
    for (size_t at = 0;
         (at = FindBucket(mapped, prefix, at)) != std::string::npos && mapped.size() <= kMaxArgumentBytes;) {
      MountBuckets();
      if (buckets_dir_.empty()) {
        if (prefix == "/gcs/")
          from.Block("there is no /gcs here", "set buckets_dir in the scheduler's configuration");
        if (prefix == "gs://")
          from_.reading().Warn("gs:// paths stay as they are, since the scheduler has no buckets_dir");
        break;
      }
      from_.reading().Warn("gs://BUCKET and /gcs/BUCKET are " + buckets_dir_ + "/BUCKET here");
      mapped.replace(at, prefix.size(), buckets_dir_ + "/");
      at += buckets_dir_.size() + 1;
    }
  }
  return mapped;
}

void Pod::MountBuckets() {
  const pb::Site* site = from_.reading().submitter().site();
  if (site != nullptr) buckets_dir_ = site->buckets_dir();
}

void Pod::Mount(const Field& mount) {
  const auto volume = volumes_.find(mount["name"].Text());
  if (volume == volumes_.end() || volume->first.empty())
    return mount.Fail(Invalid("there is no volume " + Quoted(mount["name"].Text()), "add it to `volumes`"));
  pb::Mount made;
  made.set_target(Normalize(Resolve("/", mount["mountPath"].Text())));
  made.set_read_only(mount["readOnly"].Flag());
  const Field host = volume->second["hostPath"];
  const std::vector<std::string> keys = volume->second.Keys();
  const bool is_scratch = keys.size() == 1 || std::ranges::any_of(keys, [](const std::string& key) {
                            return Lower(key).starts_with("empty");
                          });
  if (!host && !is_scratch) {
    return volume->second.Block(
        Format("the volume {} is of the kind {}, which Muster lacks", Quoted(volume->first),
               Printable(keys[Lower(keys[0]) == "name" ? 1 : 0])),
        "put its files on the nodes, and use a hostPath");
  }
  volume->second["emptyDir"].Skip();
  made.set_scratch(!host);
  if (host) made.set_source(Normalize(Resolve(host["path"].Text(), "./" + mount["subPath"].Text())));
  if (host && !host["path"].Text().starts_with('/')) host.Fail(Invalid("its path must be absolute"));
  if (host["type"].Text() == "DirectoryOrCreate") role().add_make_dirs(made.source());
  // A replica has one of its own anyway.
  if (made.target() == "/dev/shm") return;
  if (const Status valid = CheckMount(made); !valid.ok()) mount.Fail(valid.error());
  if (has_image()) {
    *role().add_mounts() = made;
  } else if (made.source() != made.target()) {
    mount.Block("without an image, nothing can be mounted", "use the node's own path");
  }
}

void Pod::Finish() {
  for (const Field& mount : mounts_) Mount(mount);
  if (!buckets_dir_.empty()) role().add_make_dirs(buckets_dir_);
  for (const std::string& target : std::set<std::string>{buckets_dir_, "/gcs"}) {
    if (buckets_dir_.empty() || !has_image() ||
        std::ranges::count(role().mounts(), target, &pb::Mount::target) != 0)
      continue;
    pb::Mount& mount = *role().add_mounts();
    mount.set_source(buckets_dir_);
    mount.set_target(target);
  }
  role().mutable_env()->insert(env_.begin(), env_.end());
  role().set_keep_entrypoint(draft_.command.empty() && !args_.empty() && has_image());
  draft_.command.insert(draft_.command.end(), args_.begin(), args_.end());
  draft_.settings = image_;
  from_.reading().draft().roles.push_back(std::move(draft_));
}

void SetReplicas(Pod& pod, const Field& count, uint32_t otherwise) {
  pod.role().set_replicas(count.Count(otherwise, kMaxReplicas));
  if (count && pod.role().replicas() == 0) count.Fail(Invalid("it must be at least 1"));
}

}  // namespace muster::jobspec
