#include "jobspec/formats/slurm_job.h"

#include <algorithm>
#include <set>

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
  // `ineffective` is for the warning, beside what `options` has.
  Reader(const SlurmOptions& options, const Submitter& submitter, const std::vector<std::string>& ineffective)
      : options_(options), submitter_(submitter), ineffective_(options.Ineffective(false)) {
    ineffective_.insert(ineffective_.end(), ineffective.begin(), ineffective.end());
  }

  Status Read(Draft& draft, bool has_container) {
    MUSTER_TRY(ReadCounts());
    MUSTER_TRY(ReadMemory());
    MUSTER_TRY(ReadPlace());
    MUSTER_TRY(ReadTiming());
    MUSTER_TRY(ReadFiles());
    ReadNames();
    ReadMail();
    ReadEnvironment();
    if (has_container) MUSTER_TRY(ReadContainer());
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
    for (const char* name : {"nodelist", "exclude"}) {
      MUSTER_ASSIGN(const std::string nodes,
                    ReadNodes(options_, name, submitter_.is_remote ? "" : submitter_.dir));
      if (!nodes.empty()) Set(name, nodes, options_.Has(name) ? name : "nodefile");
    }
    Pass("reservation");
    // All nodes of one kind, in Slurm. Here they may be mixed.
    const std::string constraint = ReplaceAll(ReplaceAll(options_.Value("constraint"), "[", "("), "]", ")");
    if (!constraint.empty()) Set("constraint", constraint, "constraint");
    const std::string exclusive = Lower(options_.Value("exclusive"));
    if (exclusive == "user" || exclusive == "mcs" || exclusive == "topo") {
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
    slurm_.set_qos(Printable(options_.Value("qos")));
    slurm_.set_wckey(Printable(options_.Value("wckey")));
    slurm_.set_licenses(Printable(options_.Value("licenses")));
    slurm_.set_comment(Printable(options_.Value("comment")));
    std::string project = slurm_.account().substr(0, kMaxIdentifierBytes);
    std::ranges::replace_if(project, [](char c) { return !CheckIdentifier(std::string{'a', c}).ok(); }, '-');
    if (CheckIdentifier(project).ok()) Set("project", project, "account");
    slurm_.mutable_variables()->insert(
        {{"SLURM_SUBMIT_DIR", submitter_.dir}, {"SLURM_SUBMIT_HOST", Printable(HostName())}});
  }

  void ReadEnvironment() {
    const ExportList list = ParseExport(options_.Value("export"), submitter_.environment);
    slurm_.set_login_env(
        options_.command() == SlurmCommand::kSbatch &&
        (options_.Has("get-user-env") || (!list.all && Upper(options_.Value("export")) != "NIL")));
    if (!options_.Has("export")) return;
    Set("export", list.all ? "all" : "none", "export");
    for (const auto& [name, value] : list.variables) Set("env", name + "=" + value, "export");
    if (!list.all) Repeat("export", "SLURM_EXPORT_ENV");
  }

  Status ReadContainer() {
    const ImageRequest request = ReadImage(options_, submitter_.environment);
    if (request.image.empty() && options_.Has("container-name"))
      return Invalid(options_.Find("container-name")->place +
                         ": a named container ends with its job, and this is a new job",
                     "add --container-image, or run the steps in one job");
    if (!request.image.empty())
      Set("image", request.image, options_.Last({"container-image", "image"})->name);
    for (const std::string& mount : request.mounts)
      Set("mount", mount, options_.Has("volume") ? "volume" : "container-mounts");
    for (const std::string& name : request.variables) Set("env", name, "container-env");
    if (options_.Has("container-entrypoint")) Set("keep-entrypoint", "true", "container-entrypoint");
    if (options_.Has("container-workdir"))
      Set("chdir", options_.Value("container-workdir"), "container-workdir");
    return {};
  }

  const SlurmOptions& options_;
  const Submitter& submitter_;
  std::vector<std::string> ineffective_;
  Settings settings_;
  pb::SlurmSpec slurm_;
  std::string gpu_type_;
};

// A heterogeneous job is one job, so it has only one time limit, one queue and so on: the first that is
// given.
Result<SlurmOptions> OptionsOfWholeJob(const SlurmOptions& options, std::vector<std::string>& ineffective) {
  static const std::set<std::string> decisive = {"dependency", "begin", "exclude", "reservation", "export"};
  static const std::set<std::string> of_script = {"output", "error", "input", "open-mode"};
  SlurmOptions whole = options.Component(0);
  for (const Given& given : options.LaterJobOptions()) {
    if (!whole.Has(given.name) && !of_script.contains(given.name)) whole.Adopt(given);
    if (whole.Value(given.name) == given.value) continue;
    if (decisive.contains(given.name))
      return Invalid(
          given.place + ": this holds for all components, but differs from " + whole.Find(given.name)->place,
          "give it once, in the first component");
    ineffective.push_back(Format("--{} of component {}", given.name, given.component));
  }
  return whole;
}

Result<ComponentDraft> ReadComponent(const SlurmOptions& options, const Submitter& submitter) {
  Draft own;
  MUSTER_TRY(Reader(options, submitter, {}).Read(own, false));
  std::erase_if(own.settings, [](const Setting& setting) {
    return setting.option->flag.name != "constraint" && setting.option->flag.name != "exclusive";
  });
  pb::SlurmSpec slurm = own.slurm.value_or(pb::SlurmSpec());
  slurm.set_name(Shorten(Printable(options.Value("job-name")), kMaxNameBytes));
  return ComponentDraft{slurm, own.gpu_type, own.settings};
}

}  // namespace

Status AddSlurmOptions(const SlurmOptions& options, const Submitter& submitter, Draft& draft) {
  std::vector<std::string> ineffective;
  MUSTER_ASSIGN(const SlurmOptions whole, OptionsOfWholeJob(options, ineffective));
  // Each component of srun's step has a container of its own.
  const bool has_container = options.command() != SlurmCommand::kSrun || options.components() == 1;
  MUSTER_TRY(Reader(whole, submitter, ineffective).Read(draft, has_container));
  for (int index = 1; index < options.components(); ++index) {
    MUSTER_ASSIGN(draft.components.emplace_back(), ReadComponent(options.Component(index), submitter));
  }
  return {};
}

}  // namespace muster::jobspec
