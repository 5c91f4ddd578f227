#include "jobspec/formats/slurm_job.h"

#include <algorithm>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/os/files.h"
#include "jobspec/formats/slurm_values.h"
#include "jobspec/model/limits.h"
#include "jobspec/model/notify.h"
#include "jobspec/model/spec.h"
#include "jobspec/model/validation.h"

namespace muster::jobspec {
namespace {

using Given = SlurmOptions::Given;

class Reader {
 public:
  Reader(const SlurmOptions& options, const Submitter& submitter)
      : options_(options), submitter_(submitter), ineffective_(options.Ineffective(false)) {}

  Status Read(Draft& draft) {
    MUSTER_TRY(ReadCounts());
    MUSTER_TRY(ReadMemory());
    MUSTER_TRY(ReadPlace());
    MUSTER_TRY(ReadTiming());
    MUSTER_TRY(ReadFiles());
    ReadNames();
    ReadMail();
    ReadEnvironment();
    ReadContainer();
    draft.settings.insert(draft.settings.begin(), settings_.begin(), settings_.end());
    draft.slurm = std::move(slurm_);
    draft.gpu_type = gpu_type_;
    if (!ineffective_.empty()) draft.warnings.push_back(IneffectiveWarning(ineffective_));
    if (const uint32_t tasks = draft.slurm->tasks(); tasks > 0 && tasks < draft.slurm->min_nodes()) {
      draft.warnings.push_back(Format("{} cannot use {} nodes, so the job gets {}", Count(tasks, "task"),
                                      draft.slurm->min_nodes(), tasks));
    }
    return {};
  }

 private:
  void Set(std::string_view option, std::string value, std::string_view from) {
    settings_.push_back(
        {FindOption(option), std::move(value), options_.Has(from) ? options_.Find(from)->place : ""});
  }

  // Where Muster has the same option.
  void Pass(std::string_view name) {
    if (!options_.Value(name).empty()) Set(name, options_.Value(name), name);
  }

  void Repeat(std::string_view name, const char* variable) {
    if (!options_.Value(name).empty())
      (*slurm_.mutable_variables())[variable] = Printable(options_.Value(name));
  }

  // A placeholder that a site's template has left there must not refuse the job.
  void ReadMail() {
    static const std::map<std::string, std::string> own = {
        {"BEGIN", "start"},     {"END", "end"},         {"FAIL", "fail"},
        {"TIME_LIMIT", "fail"}, {"REQUEUE", "restart"}, {"ALL", "start,end,restart"},
        {"NONE", "none"}};
    std::vector<std::string> events;
    for (const std::string& type : options_.List("mail-type")) {
      own.contains(Upper(type)) ? events.push_back(own.at(Upper(type)))
                                : ineffective_.push_back("--mail-type=" + Printable(type));
    }
    if (!events.empty()) Set("notify", Join(events, ","), "mail-type");
    const std::string address = options_.Value("mail-user");
    if (!address.empty())
      CheckMailAddress(address).ok() ? Set("notify-to", address, "mail-user")
                                     : ineffective_.push_back("--mail-user");
  }

  Status ReadCounts() {
    MUSTER_ASSIGN(const auto nodes, ReadNodeRange(options_));
    slurm_.set_min_nodes(nodes.first);
    slurm_.set_max_nodes(nodes.second);
    using Setter = void (pb::SlurmSpec::*)(uint32_t);
    for (const auto& [name, set, max] : std::initializer_list<std::tuple<const char*, Setter, uint32_t>>{
             {"ntasks", &pb::SlurmSpec::set_tasks, kMaxProcesses},
             {"ntasks-per-node", &pb::SlurmSpec::set_tasks_per_node, kMaxProcsPerReplica},
             {"ntasks-per-gpu", &pb::SlurmSpec::set_tasks_per_gpu, kMaxProcsPerReplica},
             {"cpus-per-task", &pb::SlurmSpec::set_cpus_per_task, kMaxCpus},
             {"cpus-per-gpu", &pb::SlurmSpec::set_cpus_per_gpu, kMaxCpus},
             {"mincpus", &pb::SlurmSpec::set_cpus_per_node, kMaxCpus}}) {
      MUSTER_ASSIGN(const uint32_t count, options_.Count(name, max));
      (slurm_.*set)(count);
    }
    slurm_.set_overcommit(options_.Has("overcommit"));
    MUSTER_ASSIGN(const GpuRequest gpus, ReadGpus(options_));
    slurm_.set_gpus(gpus.total);
    slurm_.set_gpus_per_node(gpus.per_node);
    slurm_.set_gpus_per_task(gpus.per_task);
    slurm_.set_shards(gpus.shards);
    gpu_type_ = gpus.type;
    ineffective_.insert(ineffective_.end(), gpus.ineffective.begin(), gpus.ineffective.end());
    Repeat("gpus", "SLURM_GPUS");
    Repeat("gpus-per-node", "SLURM_GPUS_PER_NODE");
    Repeat("gpus-per-task", "SLURM_GPUS_PER_TASK");
    Repeat("gpu-bind", "SLURM_GPU_BIND");
    MUSTER_TRY(IsCyclic(options_.Value("distribution")));
    Repeat("distribution", "SLURM_DISTRIBUTION");
    return {};
  }

  Status ReadMemory() {
    const Given* last = options_.Last({"mem", "mem-per-cpu", "mem-per-gpu"});
    if (last == nullptr) return {};
    for (const char* name : {"mem", "mem-per-cpu", "mem-per-gpu"}) {
      const Given* other = options_.Find(name);
      if (other == nullptr || other == last || other->source != last->source) continue;
      return Invalid(last->place + ": --" + other->name + " gives the memory too", "keep one of the two");
    }
    const std::string_view text = Trim(last->value);
    const bool is_all = text.starts_with('0') && text.find_first_of("123456789") == std::string_view::npos;
    const auto mib = is_all ? 0 : ParseMebibytes(text);
    if (!mib.ok()) return mib.error().At(last->place);
    if (last->name == "mem" || is_all) slurm_.set_memory_mib(*mib);
    if (last->name == "mem-per-cpu") slurm_.set_memory_per_cpu_mib(*mib);
    if (last->name == "mem-per-gpu") slurm_.set_memory_per_gpu_mib(*mib);
    return {};
  }

  Status ReadPlace() {
    if (options_.Has("nodefile")) {
      if (submitter_.is_remote)
        return Invalid(options_.Find("nodefile")->place + ": the scheduler cannot read that",
                       "use --nodelist");
      const auto names = ReadFile(Resolve(submitter_.dir, options_.Value("nodefile")), kMaxScriptBytes);
      const auto text = names.ok() ? NormalizeTextFile(*names) : names;
      if (!text.ok()) return text.error().At(options_.Find("nodefile")->place);
      Set("nodelist", *text, "nodefile");
    }
    Pass("nodelist");
    Pass("exclude");
    Pass("reservation");
    // All nodes of one kind, in Slurm. Here they may be mixed.
    const std::string constraint = ReplaceAll(ReplaceAll(options_.Value("constraint"), "[", "("), "]", ")");
    if (!constraint.empty()) Set("constraint", constraint, "constraint");
    const std::string exclusive = Lower(options_.Value("exclusive"));
    if (exclusive == "user" || exclusive == "mcs") {
      ineffective_.push_back("--exclusive=" + exclusive);
    } else if (options_.Has("exclusive")) {
      Set("exclusive", "true", "exclusive");
    }
    slurm_.set_partition(Printable(options_.Value("partition")));
    return {};
  }

  Status ReadTiming() {
    MUSTER_ASSIGN(const uint32_t limit, ReadTimeLimit(options_));
    Set("time", std::to_string(limit) + "s", "time");
    for (const char* name :
         {"signal", "array", "dependency", "kill-on-invalid-dep", "begin", "hold", "priority"})
      Pass(name);
    if (options_.Has("nice")) {
      const auto nice = options_.Value("nice") == "true"
                            ? 100
                            : ParseInteger(options_.Value("nice"), -INT32_MAX, INT32_MAX);
      if (!nice.ok()) return nice.error().At(options_.Find("nice")->place);
      Set("priority", std::to_string(std::clamp<int64_t>(-*nice, -kMaxPriority, kMaxPriority)), "nice");
    }
    const Given* requeue = options_.Last({"requeue", "no-requeue"});
    slurm_.set_no_requeue(options_.command() != SlurmCommand::kSbatch ||
                          (requeue != nullptr && requeue->name == "no-requeue"));
    if (slurm_.no_requeue()) Set("on-node-lost", "fail", "no-requeue");
    return {};
  }

  // srun writes its own.
  Status ReadFiles() {
    if (options_.command() != SlurmCommand::kSalloc) Pass("chdir");
    if (options_.command() != SlurmCommand::kSbatch) return {};
    const auto path = [&](const char* name) {
      return Lower(options_.Value(name)) == "none" ? "/dev/null" : options_.Value(name);
    };
    slurm_.set_output(path("output"));
    slurm_.set_error(path("error"));
    slurm_.set_input(path("input"));
    MUSTER_ASSIGN(*slurm_.mutable_open_mode(), ParseOpenMode(options_.Value("open-mode")));
    for (const char* name : {"output", "error", "input"}) {
      if (const Status valid = CheckText(path(name), kMaxPathBytes); !valid.ok())
        return valid.error().At(options_.Find(name)->place);
    }
    return {};
  }

  void ReadNames() {
    const std::string name = options_.Value("job-name");
    const bool is_number = name.find_first_not_of("0123456789_") == std::string::npos;
    if (!Trim(name).empty())
      Set("name", Shorten((is_number ? "job-" : "") + Printable(name), kMaxNameBytes), "job-name");
    if (is_number) slurm_.set_name(name);
    slurm_.set_account(Printable(options_.Value("account")));
    slurm_.set_comment(Printable(options_.Value("comment")));
    std::string project = slurm_.account().substr(0, kMaxIdentifierBytes);
    std::ranges::replace_if(project, [](char c) { return !CheckIdentifier(std::string{'a', c}).ok(); }, '-');
    if (CheckIdentifier(project).ok()) Set("project", project, "account");
    slurm_.mutable_variables()->insert(
        {{"SLURM_SUBMIT_DIR", submitter_.dir}, {"SLURM_SUBMIT_HOST", Printable(HostName())}});
  }

  void ReadEnvironment() {
    if (!options_.Has("export")) return;
    const ExportList list = ParseExport(options_.Value("export"), submitter_.environment);
    Set("export", list.all ? "all" : "none", "export");
    for (const auto& [name, value] : list.variables) Set("env", name + "=" + value, "export");
    if (!list.all) Repeat("export", "SLURM_EXPORT_ENV");
  }

  void ReadContainer() {
    const ImageRequest request = ReadImage(options_, submitter_.environment);
    if (!request.image.empty())
      Set("image", request.image, options_.Last({"container-image", "image"})->name);
    for (const std::string& mount : request.mounts)
      Set("mount", mount, options_.Has("volume") ? "volume" : "container-mounts");
    for (const std::string& name : request.variables) Set("env", name, "container-env");
    if (options_.Has("container-entrypoint")) Set("keep-entrypoint", "true", "container-entrypoint");
    if (options_.Has("container-workdir"))
      Set("chdir", options_.Value("container-workdir"), "container-workdir");
  }

  const SlurmOptions& options_;
  const Submitter& submitter_;
  std::vector<std::string> ineffective_;
  Settings settings_;
  pb::SlurmSpec slurm_;
  std::string gpu_type_;
};

}  // namespace

Status AddSlurmOptions(const SlurmOptions& options, const Submitter& submitter, Draft& draft) {
  return Reader(options, submitter).Read(draft);
}

}  // namespace muster::jobspec
