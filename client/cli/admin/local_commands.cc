#include "apiclient/contexts.h"
#include "client/cli/admin/commands.h"
#include "client/local/cluster.h"
#include "client/term/terminal.h"
#include "common/base/format.h"
#include "common/base/text.h"
#include "common/os/process.h"
#include "jobspec/model/limits.h"

namespace muster::cli {
namespace {

std::vector<Flag> UpFlags() {
  return {{.name = "nodes", .letter = 'N', .value = "N", .help = "How many agents to run (default: 1)"},
          {.name = "cpus", .letter = 'c', .value = "N", .help = "CPUs per node (default: the machine's)"},
          {.name = "mem", .value = "SIZE", .help = "Memory per node (default: the machine's)"},
          {.name = "gpus",
           .value = "N",
           .help = "GPUs per node; those that the machine lacks are simulated (default: an equal part of the "
                   "machine's)"},
          {.name = "schedulers",
           .value = "N",
           .help = "1, or 3 or 5 that take over from one another; those need etcd (default: 1)"},
          {.name = "unshared", .help = "Take no path for shared, as a real cluster does by default"},
          {.name = "shared", .help = "Take all paths for shared (the default)"},
          {.name = "config", .value = "FILE", .help = "A configuration for the scheduler"}};
}

Status Reshape(const ParsedFlags& given, local::Shape& shape) {
  const auto read = [&](const char* name, int64_t min, int64_t max, auto& field) -> Status {
    if (!given.Has(name)) return {};
    MUSTER_ASSIGN(const int64_t number, given.Integer(name, min, max));
    field = static_cast<uint32_t>(number);
    return {};
  };
  MUSTER_TRY(read("nodes", 1, local::kMaxNodes, shape.nodes));
  MUSTER_TRY(read("schedulers", 1, local::kMaxSchedulers, shape.schedulers));
  if (shape.schedulers % 2 == 0)
    return Invalid(Format("--schedulers: half of {} cannot outvote the other half, so none could take over",
                          shape.schedulers),
                   "give 1, 3 or 5");
  MUSTER_TRY(read("cpus", 1, jobspec::kMaxCpus, shape.cpus));
  MUSTER_TRY(read("gpus", 0, jobspec::kMaxGpus, shape.gpus));
  if (given.Has("mem")) {
    const auto memory = ParseMebibytes(given.Value("mem"));
    if (!memory.ok()) return memory.error().At("--mem");
    shape.memory_mib = *memory;
  }
  if (given.Has("shared") && given.Has("unshared"))
    return Invalid("--shared and --unshared contradict each other", "drop one of the two");
  if (given.Has("shared") || given.Has("unshared")) shape.unshared = given.Has("unshared");
  if (given.Has("config")) {
    MUSTER_ASSIGN(const std::string here, CurrentDir());
    shape.config = Resolve(here, given.Value("config"));
  }
  return {};
}

Result<int> Up(const ParsedFlags& given) {
  MUSTER_TRY(ExpectNoWords(given));
  local::Shape shape;
  // Before anything is made.
  MUSTER_TRY(Reshape(given, shape));
  MUSTER_ASSIGN(const std::string dir, client::LocalClusterDir());
  MUSTER_ASSIGN(local::Cluster cluster, local::Cluster::Lock(dir));
  MUSTER_ASSIGN(shape, local::LoadShape(dir));
  MUSTER_TRY(Reshape(given, shape));
  MUSTER_ASSIGN(const pb::LocalCluster running, cluster.Up(shape));
  if (const Status set = client::SetContext(client::kLocalContext, client::LocalEndpoint(dir)); !set.ok()) {
    Warn("it is not the current context: " + set.error().message);
  }
  if (!GetEnv("MUSTER_ADDR").empty()) Warn("MUSTER_ADDR is set, so other commands go there instead");
  Note(Format("the cluster in {} is up, with {}{}", dir, Count(shape.nodes, "node"),
              shape.unshared ? " and no shared path" : ""));
  if (given.Has("json")) PrintJson(running);
  return 0;
}

Result<int> Down(const ParsedFlags& given) {
  MUSTER_TRY(ExpectNoWords(given));
  MUSTER_ASSIGN(const std::string dir, client::LocalClusterDir());
  pb::Shutdown shutdown;
  if (Exists(dir + "/scheduler.yaml") && Exists(dir + "/up.lock")) {
    MUSTER_ASSIGN(local::Cluster cluster, local::Cluster::Lock(dir));
    MUSTER_ASSIGN(shutdown, cluster.Down(Note));
    Note(Format("the cluster in {} is down; its jobs' records and logs are kept there", dir));
  } else {
    Note("there is no cluster in " + dir);
  }
  shutdown.set_dir(dir);
  if (given.Has("json")) PrintJson(shutdown);
  return 0;
}

}  // namespace

std::vector<Command> LocalCommands() {
  return {
      {.name = "up",
       .summary = "Start a cluster on this machine",
       .usage = {"[OPTIONS]"},
       .flags = UpFlags,
       .run = Up,
       .details =
           "It runs a scheduler and agents as you, and returns when they are ready. Sizes may exceed the\n"
           "machine's. Run again, it starts whatever is not running, and keeps the jobs and the options.\n"
           "The cluster lies in MUSTER_DIR, or else in ~/.local/state/muster/local."},
      {.name = "down",
       .summary = "Cancel the local cluster's jobs and stop it",
       .usage = {"[OPTIONS]"},
       .run = Down}};
}

}  // namespace muster::cli
