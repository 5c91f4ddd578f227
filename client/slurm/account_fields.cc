#include "client/slurm/account_fields.h"

#include <cmath>

#include "common/base/format.h"
#include "common/base/text.h"
#include "jobspec/model/slurm_variables.h"

namespace muster::slurm {
namespace {

using std::to_string;

constexpr std::string_view kUnits = "KMGTP";

struct Cells : Row {
  char unit;
  bool has_usage;

  [[nodiscard]] std::string Memory(uint64_t mib, char otherwise = 0) const {
    const char letter = unit != 0 ? unit : otherwise;
    if (letter == 0) return MemoryText(mib);
    const double size = std::ldexp(static_cast<double>(mib), 10 - 10 * static_cast<int>(kUnits.find(letter)));
    return Format("{:.{}f}{}", size, size == std::floor(size) ? 0 : 2, letter);
  }
  [[nodiscard]] std::string Resources() const {
    return ReplaceAll(Tres(totals), ",mem=" + MemoryText(totals.memory_mib),
                      ",mem=" + Memory(totals.memory_mib));
  }
  [[nodiscard]] std::string OfJob(const std::string& text) const { return suffix.empty() ? text : ""; }
  [[nodiscard]] std::string OfUsage(const std::string& text) const { return has_usage ? text : ""; }
  [[nodiscard]] int64_t CpuSeconds() const { return Elapsed() * static_cast<int64_t>(totals.cpus); }
};

struct AccountField {
  ReportField field;
  std::string (*text)(const Cells&);
};

// Muster does not measure or have these. Sites recommend them, so they are empty instead of an error.
constexpr std::string_view kEmptyFields =
    "AdminComment AssocID AveCPUFreq AveDiskRead AveDiskWrite AvePages AveRSS AveVMSize BlockID "
    "ConsumedEnergy "
    "ConsumedEnergyRaw Container DBIndex Extra Flags Layout MaxDiskRead MaxDiskReadNode MaxDiskReadTask "
    "MaxDiskWrite "
    "MaxDiskWriteNode MaxDiskWriteTask MaxPages MaxPagesNode MaxPagesTask MaxRSSNode MaxRSSTask MaxVMSize "
    "MaxVMSizeNode "
    "MaxVMSizeTask McsLabel MinCPU MinCPUNode MinCPUTask OriginalSLUID OverSubscribe PlannedCPU "
    "PlannedCPURAW QOSRAW "
    "ReqCPUFreq ReqCPUFreqGov ReqCPUFreqMax ReqCPUFreqMin ReservationId SegmentSize SLUID SubmitLine "
    "SystemComment "
    "SystemCPU TRESUsageInAve TRESUsageInMax TRESUsageInMaxNode TRESUsageInMaxTask TRESUsageInMin "
    "TRESUsageInMinNode "
    "TRESUsageInMinTask TRESUsageInTot TRESUsageOutAve TRESUsageOutMax TRESUsageOutMaxNode "
    "TRESUsageOutMaxTask "
    "TRESUsageOutMin TRESUsageOutMinNode TRESUsageOutMinTask TRESUsageOutTot UserCPU WCKeyID";

std::string PidList(const Cells& row) {
  std::vector<std::string> pids;
  std::ranges::transform(row.pids, std::back_inserter(pids), [](uint32_t pid) { return to_string(pid); });
  return Join(pids, ",");
}

const std::vector<AccountField>& AccountFields() {
  using R = const Cells&;
  static const std::vector<AccountField> all = [] {
    std::vector<AccountField> fields = {
        {{"JobID", -12}, [](R r) { return JobId(r.job) + r.suffix; }},
        {{"JobIDRaw", -12}, [](R r) { return RawId(r.job) + r.suffix; }},
        {{"JobName", 10}, [](R r) { return r.name; }},
        {{"User", 9}, [](R r) { return r.OfJob(r.job.user()); }},
        {{"UID", 6}, [](R r) { return r.OfJob(OwnerOf(r.job).uid); }},
        {{"Group", 9}, [](R r) { return r.OfJob(OwnerOf(r.job).group); }},
        {{"GID", 6}, [](R r) { return r.OfJob(OwnerOf(r.job).gid); }},
        {{"Account", 10}, [](R r) { return r.job.spec().project(); }},
        {{"Partition", 10}, [](R r) { return r.OfJob(r.job.spec().queue()); }},
        {{"Cluster", 10}, [](R) { return std::string(jobspec::kSlurmClusterName); }},
        {{"QOS", 10}, [](R r) { return r.OfJob(r.job.spec().slurm().qos()); }},
        {{"QOSREQ", 10}, [](R r) { return r.OfJob(r.job.spec().slurm().qos()); }},
        {{"WCKey", 10}, [](R r) { return r.OfJob(r.job.spec().slurm().wckey()); }},
        {{"Licenses", 10}, [](R r) { return r.OfJob(r.job.spec().slurm().licenses()); }},
        {{"State", 10}, [](R r) { return r.state; }},
        {{"Reason", 22}, [](R r) { return r.OfJob(ReasonName(r.job)); }},
        {{"ExitCode", 8}, [](R r) { return r.exit; }},
        {{"DerivedExitCode", 15}, [](R r) { return r.OfJob(r.derived_exit); }},
        {{"FailedNode", 10},
         [](R r) { return r.OfJob(r.state == "NODE_FAIL" ? r.job.failure().node() : ""); }},
        {{"Submit", 19}, [](R r) { return TimeText(r.job.submitted_at(), "Unknown"); }},
        {{"Start", 19}, [](R r) { return TimeText(r.start, "Unknown"); }},
        {{"End", 19}, [](R r) { return TimeText(r.end, "Unknown"); }},
        {{"Elapsed", 10}, [](R r) { return DurationText(r.Elapsed(), true); }},
        {{"ElapsedRaw", 10}, [](R r) { return to_string(r.Elapsed()); }},
        {{"Eligible", 19}, [](R r) { return TimeText(EligibleTime(r.job), "Unknown"); }},
        {{"Planned", 10}, [](R r) { return r.OfJob(DurationText(PendingSeconds(r.job), true)); }},
        {{"Suspended", 10}, [](R) { return DurationText(0, true); }},
        {{"Timelimit", 10}, [](R r) { return r.OfJob(LimitText(r.job, true)); }},
        {{"TimelimitRaw", 10},
         [](R r) {
           return r.OfJob(r.job.spec().time_limit_s() == 0 ? "UNLIMITED" : to_string(LimitMinutes(r.job)));
         }},
        {{"CPUTime", 10}, [](R r) { return DurationText(r.CpuSeconds(), true); }},
        {{"CPUTimeRAW", 10}, [](R r) { return to_string(r.CpuSeconds()); }},
        {{"Priority", 10}, [](R r) { return r.OfJob(to_string(r.job.spec().priority())); }},
        {{"ReqNodes", 8}, [](R r) { return to_string(r.totals.nodes); }},
        {{"TotalCPU", 10},
         [](R r) { return r.OfUsage(DurationText(static_cast<int64_t>(r.usage.cpu_ms() / 1000), true)); }},
        {{"AveCPU", 10},
         [](R r) {
           return r.OfUsage(DurationText(
               static_cast<int64_t>(r.usage.cpu_ms() / 1000 / std::max<uint64_t>(r.totals.tasks, 1)), true));
         }},
        {{"MaxRSS", 10}, [](R r) { return r.OfUsage(r.Memory(r.usage.peak_memory_mib(), 'K')); }},
        {{"NodeList", 15}, [](R r) { return r.nodes.empty() ? "None assigned" : r.nodes; }},
        {{"NNodes", 8}, [](R r) { return to_string(r.totals.nodes); }},
        {{"AllocNodes", 10}, [](R r) { return to_string(r.totals.nodes); }},
        {{"NTasks", 8}, [](R r) { return r.suffix.empty() ? "" : to_string(r.totals.tasks); }},
        {{"AllocCPUS", 10}, [](R r) { return to_string(r.totals.cpus); }},
        {{"NCPUS", 10}, [](R r) { return to_string(r.totals.cpus); }},
        {{"ReqCPUS", 8}, [](R r) { return to_string(r.totals.cpus); }},
        {{"ReqMem", 10}, [](R r) { return r.OfJob(r.Memory(r.totals.memory_mib)); }},
        {{"AllocTRES", 10}, [](R r) { return r.nodes.empty() ? "" : r.Resources(); }},
        {{"ReqTRES", 10}, [](R r) { return r.OfJob(r.Resources()); }},
        {{"WorkDir", 20}, [](R r) { return r.OfJob(r.job.spec().roles(0).chdir()); }},
        {{"Comment", 14}, [](R r) { return r.OfJob(r.job.spec().slurm().comment()); }},
        {{"Constraints", 19}, [](R r) { return r.OfJob(r.job.spec().roles(0).constraint()); }},
        {{"Exclusive", 9}, [](R r) { return r.OfJob(r.job.spec().roles(0).exclusive() ? "NODE" : "NO"); }},
        {{"Reservation", 20}, [](R r) { return r.OfJob(r.job.spec().reservation()); }},
        {{"ReqReservation", 20}, [](R r) { return r.OfJob(r.job.spec().reservation()); }},
        {{"Restarts", 8}, [](R r) { return r.OfJob(to_string(r.job.attempt())); }},
        {{"StdOut", 20}, [](R r) { return r.OfJob(FilesOf(r.job).output); }},
        {{"StdErr", 20}, [](R r) { return r.OfJob(FilesOf(r.job).error); }},
        {{"StdIn", 20}, [](R r) { return r.OfJob(FilesOf(r.job).input); }},
        {{"Pids", 20}, PidList}};
    for (const std::string_view name : Split(kEmptyFields, ' '))
      fields.push_back({{name, 10}, [](R) { return std::string(); }});
    return fields;
  }();
  return all;
}

}  // namespace

Result<AccountReport> AccountReport::Make(const ParsedFlags& given, std::string_view format,
                                          bool usage_of_steps) {
  AccountReport made;
  auto report = MakeReport(given, format, AccountFields());
  if (!report.ok() && report.error().hint.starts_with("the fields"))
    return Invalid(report.error().message, "--helpformat lists the fields");
  MUSTER_ASSIGN(made.report_, std::move(report));
  made.usage_of_steps_ = usage_of_steps;
  const std::string unit = Upper(given.Value("units"));
  if (!unit.empty() && kUnits.find(unit[0]) == std::string_view::npos)
    return Invalid("--units: " + Quoted(unit) + " is none of K, M, G, T and P");
  made.unit_ = !unit.empty() ? unit[0] : given.Has("noconvert") ? 'M' : '\0';
  return made;
}

std::string AccountReport::FieldNames() {
  std::string names;
  for (const AccountField& each : AccountFields()) names += Format("{}\n", each.field.name);
  return names;
}

std::string AccountReport::Line(const Row& row) const {
  const Cells cells{row, unit_, usage_of_steps_ || row.suffix.empty()};
  return report_.Line([&](size_t index) { return AccountFields()[index].text(cells); });
}

}  // namespace muster::slurm
