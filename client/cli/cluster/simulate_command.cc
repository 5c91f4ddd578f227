#include "client/cli/cluster/commands.h"
#include "client/term/terminal.h"
#include "common/base/format.h"
#include "common/base/text.h"
#include "common/os/files.h"
#include "jobspec/model/limits.h"
#include "scheduler/config/config.h"
#include "scheduler/replay/replay.h"

namespace muster::cli {
namespace {

constexpr int64_t kMaxSimulatedNodes = 5000;

std::vector<Flag> SimulateFlags() {
  return {{.name = "nodes", .letter = 'N', .value = "N", .help = "The size of the cluster"},
          {.name = "gpus", .value = "N", .help = "For each node (default: 8)"},
          {.name = "policy",
           .value = "default|fifo|easy",
           .help = "Muster's own, first come first served, or that with EASY backfill"},
          {.name = "limits",
           .value = "exact|3x|rounded|none",
           .help = "The time limits of jobs that the trace gives none (default: rounded)"},
          {.name = "config",
           .value = "FILE",
           .help = "A scheduler's configuration, for its queues, shares and quotas"},
          {.name = "expected-starts", .help = "Also measure how far off the expected starts are"}};
}

// The first is the default.
template <typename T>
Result<T> ChooseOne(const ParsedFlags& given, const std::string& flag,
                    const std::vector<std::pair<std::string, T>>& choices) {
  std::vector<std::string> names;
  for (const auto& [name, value] : choices) {
    if (!given.Has(flag) || Lower(given.Value(flag)) == name) return value;
    names.push_back(name);
  }
  return Invalid(Format("--{}: there is no {}", flag, Quoted(given.Value(flag))),
                 "the choices are " + Join(names, ", "));
}

Result<replay::Setup> ReadSetup(const ParsedFlags& given) {
  using Order = policy::Rules::Order;
  using replay::Limits;
  if (!given.Has("nodes")) return Invalid("the cluster has no size", "give it with --nodes");
  replay::Setup setup{.gpus_per_node = 8, .checks_forecasts = given.Has("expected-starts")};
  MUSTER_ASSIGN(setup.nodes, given.Integer("nodes", 1, kMaxSimulatedNodes));
  if (given.Has("gpus")) {
    MUSTER_ASSIGN(setup.gpus_per_node, given.Integer("gpus", 1, jobspec::kMaxGpus));
  }
  if (given.Has("config")) {
    MUSTER_ASSIGN(const scheduler::Config config, scheduler::ReadConfig({given.Value("config")}));
    setup.rules = config.core.rules;
  }
  MUSTER_ASSIGN(
      setup.rules.order,
      ChooseOne<Order>(given, "policy",
                       {{"default", Order::kFair}, {"fifo", Order::kFifo}, {"easy", Order::kEasy}}));
  MUSTER_ASSIGN(setup.limits, ChooseOne<Limits>(given, "limits",
                                                {{"rounded", Limits::kRounded},
                                                 {"exact", Limits::kExact},
                                                 {"3x", Limits::kTriple},
                                                 {"none", Limits::kNone}}));
  return setup;
}

std::string ReplayText(const pb::Replay& result) {
  const auto wait = [](double seconds) {
    return FormatDuration(std::chrono::seconds(static_cast<int64_t>(seconds)));
  };
  Table table;
  table.Add({"jobs", std::to_string(result.jobs())});
  table.Add({"mean wait", wait(result.mean_wait_s())});
  table.Add({"median wait", wait(result.p50_wait_s())});
  table.Add({"99th percentile", wait(result.p99_wait_s())});
  table.Add({"longest wait", wait(result.max_wait_s())});
  table.Add({"mean wait, 16 GPUs or more",
             result.has_mean_wait_large_s() ? wait(result.mean_wait_large_s()) : "-"});
  table.Add({"utilization", Format("{:.1f}%", result.utilization() * 100)});
  if (const auto& starts = result.expected_starts(); result.has_expected_starts()) {
    table.Add({"expected starts", Format("given to {} of {} sampled", starts.foreseen(), starts.sampled())});
    table.Add({"their median error",
               Format("{}, for a median wait of {}", wait(starts.p50_error_s()), wait(starts.p50_wait_s()))});
  }
  return table.Text();
}

Result<int> Simulate(const ParsedFlags& given) {
  if (given.words.size() != 1) return Invalid("give one trace");
  MUSTER_ASSIGN(replay::Setup setup, ReadSetup(given));
  size_t refused = 0;
  if (given.Has("config")) {
    setup.on_refusal = [&](const std::string& why) {
      if (++refused == 1) Warn(why);
    };
  }
  const auto bytes = ReadFile(given.words[0], replay::kMaxTraceBytes);
  if (!bytes.ok()) return Invalid(bytes.error().message);
  MUSTER_ASSIGN(const replay::Trace trace, replay::ReadTrace(*bytes, Printable(given.words[0])));
  MUSTER_ASSIGN(const pb::Replay result, replay::Replay(trace, setup));
  if (refused > 0) Warn(Format("the figures leave out {} that would be refused", Count(refused, "job")));
  given.Has("json") ? PrintJson(result) : Print(ReplayText(result));
  return 0;
}

}  // namespace

std::vector<Command> SimulateCommands() {
  return {{.name = "simulate",
           .summary = "Replay a trace of jobs under a policy, with no cluster",
           .usage = {"[OPTIONS] --nodes N TRACE.csv"},
           .flags = SimulateFlags,
           .run = Simulate,
           .details = "The trace has the columns submit_s, duration_s and gpus, and perhaps user, project, "
                      "queue and\ntime_limit_s."}};
}

}  // namespace muster::cli
