#include <algorithm>
#include <array>
#include <cmath>

#include "client/requests/jobs.h"
#include "client/session/connect.h"
#include "client/slurm/columns.h"
#include "client/slurm/commands.h"
#include "client/slurm/job_fields.h"
#include "client/slurm/selection.h"
#include "client/term/terminal.h"
#include "common/base/format.h"
#include "common/base/text.h"
#include "common/config/flags.h"
#include "jobspec/formats/begin.h"
#include "jobspec/model/gpus.h"
#include "jobspec/model/hostlist.h"

namespace muster::slurm {
namespace {

using std::to_string;

constexpr std::string_view kUnits = "KMGTP";

// A job, its batch script or one of its steps.
struct Row {
  const pb::Job& job;
  // ".batch" or ".0"; empty for the job.
  std::string suffix = {};
  std::string name = JobName(job);
  std::string state = StateName(job);
  std::string exit = ExitText(job);
  std::string nodes = NodeList(job);
  Totals totals = TotalsOf(job);
  Timestamp start = job.started_at();
  Timestamp end = job.ended_at();
  // One of kUnits, if it was asked for.
  char unit = 0;

  [[nodiscard]] std::string Memory(uint64_t mib, char otherwise) const {
    const char letter = unit != 0 ? unit : otherwise;
    const double size = std::ldexp(static_cast<double>(mib), 10 - 10 * static_cast<int>(kUnits.find(letter)));
    return Format("{:.{}f}{}", size, size == std::floor(size) ? 0 : 2, letter);
  }

  [[nodiscard]] std::string OfJob(const std::string& text) const { return suffix.empty() ? text : ""; }
  [[nodiscard]] int64_t Elapsed() const {
    if (suffix.empty() || start.seconds() == 0) return ElapsedSeconds(job);
    return std::max<int64_t>(
        (end.seconds() != 0 ? end.seconds() : WallMicros() / 1'000'000) - start.seconds(), 0);
  }
};

// It is known for whole replicas, so the job's row has it.
pb::Usage UsageOf(const pb::Job& job) {
  pb::Usage total;
  for (const pb::Replica& replica : job.replicas()) {
    total.set_cpu_ms(total.cpu_ms() + replica.usage().cpu_ms());
    total.set_peak_memory_mib(std::max(total.peak_memory_mib(), replica.usage().peak_memory_mib()));
  }
  return total;
}

struct AccountField {
  std::string_view name;
  // Below 0, it stands left.
  int width;
  std::string (*text)(const Row&);
};

using R = const Row&;
const auto kAccountFields = std::to_array<AccountField>({
    {"JobID", -12, [](R r) { return JobId(r.job) + r.suffix; }},
    {"JobIDRaw", -12,
     [](R r) { return (r.job.number() != 0 ? to_string(r.job.number()) : r.job.array_id()) + r.suffix; }},
    {"JobName", 10, [](R r) { return r.name; }},
    {"User", 9, [](R r) { return r.OfJob(r.job.user()); }},
    {"Account", 10, [](R r) { return r.job.spec().project(); }},
    {"Partition", 10, [](R r) { return r.OfJob(r.job.spec().queue()); }},
    {"Cluster", 10, [](R) { return std::string("muster"); }},
    {"QOS", 10, [](R) { return std::string(); }},
    {"State", 10, [](R r) { return r.state; }},
    {"Reason", 22, [](R r) { return r.OfJob(ReasonName(r.job)); }},
    {"ExitCode", 8, [](R r) { return r.exit; }},
    {"Submit", 19, [](R r) { return TimeText(r.job.submitted_at(), "Unknown"); }},
    {"Start", 19, [](R r) { return TimeText(r.start, "Unknown"); }},
    {"End", 19, [](R r) { return TimeText(r.end, "Unknown"); }},
    {"Elapsed", 10, [](R r) { return DurationText(r.Elapsed(), true); }},
    {"ElapsedRaw", 10, [](R r) { return to_string(r.Elapsed()); }},
    {"Timelimit", 10, [](R r) { return r.OfJob(LimitText(r.job, true)); }},
    {"CPUTime", 10,
     [](R r) { return DurationText(r.Elapsed() * static_cast<int64_t>(r.totals.cpus), true); }},
    {"CPUTimeRAW", 10, [](R r) { return to_string(r.Elapsed() * static_cast<int64_t>(r.totals.cpus)); }},
    {"Priority", 10, [](R r) { return r.OfJob(to_string(r.job.spec().priority())); }},
    {"ReqNodes", 8, [](R r) { return to_string(r.totals.nodes); }},
    {"TotalCPU", 10,
     [](R r) { return r.OfJob(DurationText(static_cast<int64_t>(UsageOf(r.job).cpu_ms() / 1000), true)); }},
    {"MaxRSS", 10, [](R r) { return r.OfJob(r.Memory(UsageOf(r.job).peak_memory_mib(), 'K')); }},
    {"NodeList", 15, [](R r) { return r.nodes.empty() ? "None assigned" : r.nodes; }},
    {"NNodes", 8, [](R r) { return to_string(r.totals.nodes); }},
    {"AllocNodes", 10, [](R r) { return to_string(r.totals.nodes); }},
    {"NTasks", 8, [](R r) { return r.suffix.empty() ? "" : to_string(r.totals.tasks); }},
    {"AllocCPUS", 10, [](R r) { return to_string(r.totals.cpus); }},
    {"NCPUS", 10, [](R r) { return to_string(r.totals.cpus); }},
    {"ReqCPUS", 8, [](R r) { return to_string(r.totals.cpus); }},
    {"ReqMem", 10,
     [](R r) {
       return r.OfJob(r.unit == 0 ? MemoryText(r.totals.memory_mib) : r.Memory(r.totals.memory_mib, r.unit));
     }},
    {"AllocTRES", 10, [](R r) { return r.nodes.empty() ? "" : Tres(r.totals); }},
    {"ReqTRES", 10, [](R r) { return r.OfJob(Tres(r.totals)); }},
    {"WorkDir", 20, [](R r) { return r.OfJob(r.job.spec().roles(0).chdir()); }},
    {"Comment", 14, [](R r) { return r.OfJob(r.job.spec().slurm().comment()); }},
    {"Reservation", 20, [](R r) { return r.OfJob(r.job.spec().reservation()); }},
    {"Restarts", 8, [](R r) { return r.OfJob(to_string(r.job.attempt())); }},
});

// Sites recommend these, so they are empty instead of an error.
constexpr auto kUnmeasured = std::to_array<std::string_view>(
    {"AveCPU",    "AveCPUFreq",     "AveDiskRead",    "AveDiskWrite", "AvePages",
     "AveRSS",    "AveVMSize",      "ConsumedEnergy", "MaxDiskRead",  "MaxDiskWrite",
     "MaxPages",  "MaxRSSNode",     "MaxRSSTask",     "MaxVMSize",    "MinCPU",
     "SystemCPU", "TRESUsageInMax", "TRESUsageInTot", "UserCPU",      "WCKey"});

class Printer {
 public:
  Status Read(const ParsedFlags& given) {
    std::string format = given.Has("format") ? Join(given.List("format"), ",") : GetEnv("SACCT_FORMAT");
    if (given.Has("long"))
      format =
          "JobID,JobIDRaw,JobName,Partition,MaxRSS,NTasks,AllocCPUS,Elapsed,State,ExitCode,ReqMem,ReqTRES,"
          "AllocTRES";
    if (Lower(format) == "all") {
      format.clear();
      for (const AccountField& field : kAccountFields) format += Format("{},", field.name);
    }
    if (given.Has("brief")) format = "JobID,State,ExitCode";
    if (format.empty()) format = "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode";
    for (const std::string_view item : Split(format, ',')) {
      if (!Trim(item).empty()) MUSTER_TRY(Add(Trim(item)));
    }
    if (const std::string unit = Upper(given.Value("units")); !unit.empty()) {
      if (kUnits.find(unit[0]) == std::string_view::npos)
        return Invalid("--units: " + Quoted(unit) + " is none of K, M, G, T and P");
      unit_ = unit[0];
    }
    is_parsable_ = given.Has("parsable") || given.Has("parsable2");
    delimiter_ = !is_parsable_ ? " " : given.Value("delimiter").empty() ? "|" : given.Value("delimiter");
    ends_with_delimiter_ = !given.Has("parsable2");
    return {};
  }

  [[nodiscard]] std::string Headings() const {
    const std::string names = Line([](const AccountField& field) { return std::string(field.name); });
    return is_parsable_ ? names : names + Line([](const AccountField& field) {
                                    return std::string(std::abs(field.width), '-');
                                  });
  }

  [[nodiscard]] std::string Text(Row row) const {
    row.unit = unit_;
    return Line([&](const AccountField& field) { return field.text(row); });
  }

 private:
  // The start of a name will do.
  Status Add(std::string_view item) {
    const std::string name = Lower(item.substr(0, item.find('%')));
    const auto* field =
        std::ranges::find(kAccountFields, name, [](const AccountField& known) { return Lower(known.name); });
    if (field == kAccountFields.end())
      field = std::ranges::find_if(
          kAccountFields, [&](const AccountField& known) { return Lower(known.name).starts_with(name); });
    const auto* const unknown = std::ranges::find(kUnmeasured, name, Lower);
    const AccountField blank{unknown == kUnmeasured.end() ? "" : *unknown, 10,
                             [](R) { return std::string(); }};
    if (!blank.name.empty()) field = &blank;
    if (field == kAccountFields.end())
      return Invalid("Invalid field requested: " + Quoted(item), "--helpformat lists the fields");
    MUSTER_ASSIGN(const int64_t width, name.size() < item.size()
                                           ? ParseInteger(item.substr(name.size() + 1), -1000, 1000)
                                           : field->width);
    fields_.push_back({field->name, static_cast<int>(width), field->text});
    return {};
  }

  [[nodiscard]] std::string Line(const std::function<std::string(const AccountField&)>& text_of) const {
    std::vector<std::string> cells;
    for (const AccountField& field : fields_) {
      const std::string text = Printable(text_of(field));
      const size_t width = std::abs(field.width);
      // A job's name must not add a column.
      if (is_parsable_) cells.push_back(ReplaceAll(text, delimiter_, "_"));
      if (!is_parsable_)
        cells.push_back(width > 1 && Width(text) > width ? Fit(text, width - 1, false) + "+"
                                                         : Fit(text, width, field.width > 0));
    }
    return Join(cells, delimiter_) + (ends_with_delimiter_ ? delimiter_ : "") + "\n";
  }

  std::vector<AccountField> fields_;
  std::string delimiter_;
  bool is_parsable_ = false;
  bool ends_with_delimiter_ = false;
  char unit_ = 0;
};

Row BatchRow(const pb::Job& job) {
  const pb::Replica& first = job.replicas(0);
  Row row{job, ".batch", "batch"};
  if (row.state == "TIMEOUT") row.state = "CANCELLED";
  row.nodes = first.host();
  row.totals = {
      1, 1, first.cpus(), first.memory_mib(), jobspec::Milligpus(first), job.spec().slurm().shards()};
  return row;
}

Row StepRow(const pb::Job& job, const pb::Step& step) {
  Row row{job,
          "." + to_string(step.srun_id()),
          step.name(),
          "RUNNING",
          ExitText(step),
          "",
          {},
          step.started_at(),
          step.ended_at()};
  if (step.has_ended_at())
    row.state = step.exit_code() == 0 ? "COMPLETED" : row.exit.starts_with("0:") ? "CANCELLED" : "FAILED";
  std::vector<std::string> hosts;
  for (const pb::Step::Part& part : step.parts()) {
    hosts.push_back(job.replicas(static_cast<int>(part.position())).host());
    row.totals.cpus += part.cpus();
    row.totals.milligpus +=
        part.gpus_size() * jobspec::PartOfEachGpu(job.replicas(static_cast<int>(part.position())));
    if (!part.gpus().empty()) row.totals.shards += job.spec().slurm().shards();
  }
  row.nodes = CompressHostList(hosts);
  row.totals.nodes = hosts.size();
  row.totals.tasks = step.shape().tasks();
  return row;
}

Result<int64_t> ReadMoment(const ParsedFlags& given, const char* flag, const char* otherwise) {
  constexpr int64_t kDay = 86400;
  const int64_t now = WallMicros() / 1'000'000;
  const std::string text = given.Has(flag) ? given.Value(flag) : otherwise;
  const auto moment = jobspec::ParseMoment(text, now);
  if (!moment.ok()) return moment.error().At(Format("--{}", flag));
  // Here a time of day is today's.
  const bool is_tomorrows = !moment->is_relative && text.find_first_of("-/") == std::string::npos &&
                            moment->seconds >= jobspec::ParseMoment("tomorrow", now)->seconds;
  return moment->seconds + (moment->is_relative ? now : 0) -
         (is_tomorrows && Lower(text) != "tomorrow" ? kDay : 0);
}

Result<std::vector<pb::Job>> FindRows(client::Client& client, const ParsedFlags& given) {
  std::vector<std::string> lists;
  for (const ParsedFlags::Given& flag : given.given) {
    if (flag.name == "jobs") lists.push_back(flag.value);
  }
  MUSTER_ASSIGN(const std::vector<std::string> ids, ExpandJobIds(lists));
  std::vector<pb::Job> rows;
  for (const std::string& id : ids) {
    auto found = RowsOf(client, id);
    if (IsMissing(found)) continue;
    MUSTER_TRY(found);
    std::ranges::move(*found, std::back_inserter(rows));
  }
  if (!given.Has("jobs")) {
    MUSTER_ASSIGN(const pb::Cluster cluster, client.Call<pb::Cluster>("GetCluster", pb::GetClusterRequest()));
    MUSTER_ASSIGN(rows,
                  AllRows(client, true, given.Has("allusers") || given.Has("user") ? "" : cluster.user()));
  }
  MUSTER_ASSIGN(const int64_t from,
                ReadMoment(given, "starttime", given.Has("jobs") ? "1970-01-02" : "today"));
  MUSTER_ASSIGN(const int64_t to, ReadMoment(given, "endtime", "now+1day"));
  std::erase_if(rows, [&](const pb::Job& job) {
    return job.submitted_at().seconds() > to || (job.has_ended_at() && job.ended_at().seconds() < from);
  });
  MUSTER_TRY(Filter(client, given, rows));
  return given.Has("array") ? Unfold(std::move(rows)) : rows;
}

}  // namespace

std::vector<Flag> SacctFlags() {
  return {{"jobs", 'j', "job", "ID,...", "Only these jobs; may be repeated"},
          {"user", 'u', "uid", "NAME,...", "These users' jobs (default: yours)"},
          {.name = "allusers", .letter = 'a', .help = "Everybody's"},
          {"starttime", 'S', "", "WHEN", "Those that had not ended by then (default: midnight)"},
          {"endtime", 'E', "", "WHEN", "Those that were submitted by then"},
          {"states", 's', "state", "STATE,...", "Only in these states"},
          {"name", 0, "", "NAME,...", "Only of these names"},
          {"account", 'A', "accounts", "NAME,...", "Only of these projects"},
          {"partition", 'r', "", "NAME,...", "Only in these queues"},
          {"nodelist", 'N', "", "NODES", "Only on these nodes"},
          {"format", 'o', "fields", "FIELD[%WIDTH],...", "The fields"},
          {.name = "helpformat", .letter = 'e', .help = "List the fields"},
          {.name = "brief", .letter = 'b', .help = "Id, state and exit code"},
          {.name = "long", .letter = 'l', .help = "More fields"},
          {"units", 0, "", "K|M|G|T|P", "For memory"},
          {.name = "allclusters", .letter = 'L'},
          {.name = "allocations", .letter = 'X', .help = "No lines for steps"},
          {.name = "array", .help = "A line for each element of an array"},
          {.name = "noheader", .letter = 'n', .help = "No headings"},
          {.name = "parsable", .letter = 'p', .help = "A | after each field"},
          {.name = "parsable2", .letter = 'P', .help = "A | between fields"},
          {"delimiter", 0, "", "TEXT", "In place of the |"}};
}

Result<int> Sacct(const ParsedFlags& given) {
  MUSTER_TRY(ExpectNoWords(given));
  if (given.Has("helpformat")) {
    for (const AccountField& field : kAccountFields) cli::Print(Format("{}\n", field.name));
    return 0;
  }
  Printer printer;
  MUSTER_TRY(printer.Read(given));
  MUSTER_ASSIGN(client::Client client, cli::Connect());
  MUSTER_ASSIGN(const std::vector<pb::Job> jobs, FindRows(client, given));
  const std::vector<std::string> ids = given.List("jobs");
  std::string text = given.Has("noheader") ? "" : printer.Headings();
  for (const pb::Job& job : jobs) {
    // A job that is named only by its steps shows only those.
    const auto add = [&](const Row& row) {
      const auto names = [&](const std::string& id) { return std::ranges::count(ids, id) != 0; };
      const auto is_its_step = [&](const std::string& id) { return id.starts_with(job.id() + "."); };
      if (row.suffix.empty() || names(job.id()) || names(job.id() + row.suffix) ||
          std::ranges::none_of(ids, is_its_step))
        text += printer.Text(row);
    };
    add({job});
    if (given.Has("allocations") || NodeList(job).empty()) continue;
    if (job.spec().has_slurm() && !job.spec().alloc()) add(BatchRow(job));
    const auto full =
        job.step_count() > 0 ? client::GetJob(client, job.id(), client::Detail::kFull) : pb::Job();
    if (IsMissing(full)) continue;
    MUSTER_TRY(full);
    for (const pb::Step& step : full->steps()) {
      if (step.kind() == pb::Step::SRUN && step.has_started_at()) add(StepRow(*full, step));
    }
  }
  cli::Print(text);
  return 0;
}

}  // namespace muster::slurm
