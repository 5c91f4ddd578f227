#include "client/cli/cluster/commands.h"
#include "client/term/terminal.h"
#include "common/base/format.h"
#include "common/base/text.h"
#include "common/base/version.h"
#include "common/net/event_loop.h"
#include "proto/cli.pb.h"

namespace muster::cli {
namespace {

Result<int> Runtimes(const ParsedFlags& given) {
  MUSTER_TRY(ExpectNoWords(given));
  MUSTER_ASSIGN(client::Client client, Connect());
  MUSTER_ASSIGN(const auto listing,
                client.Call<pb::ListRuntimesResponse>("ListRuntimes", pb::ListRuntimesRequest()));
  Table table({"NAME", "RUNTIME", "DEFAULTS", "DESCRIPTION"});
  for (const pb::Runtime& runtime : listing.runtimes()) {
    std::vector<std::string> defaults(runtime.defaults().begin(), runtime.defaults().end());
    if (runtime.has_image()) defaults.insert(defaults.begin(), "image=" + runtime.image());
    table.Add({runtime.name(), runtime.runtime(), defaults.empty() ? "-" : Join(defaults, " "),
               runtime.description() + (runtime.is_default() ? " (default)" : "")});
  }
  Table gpus({"ACCELERATOR", "COUNT", "MOST PER NODE"});
  for (const pb::Accelerator& kind : listing.site().accelerators())
    gpus.Add({kind.model(), std::to_string(kind.count()), std::to_string(kind.most_per_node())});
  const std::string on_offer =
      listing.site().accelerators().empty() ? "There are no accelerators.\n" : gpus.Text();
  given.Has("json") ? PrintJson(listing, "runtimes") : Print(table.Text() + "\n" + on_offer);
  return 0;
}

Result<int> Version(const ParsedFlags& given) {
  MUSTER_TRY(ExpectNoWords(given));
  pb::Versions versions;
  versions.set_version(std::string(kVersion));
  if (auto client = Connect(); client.ok()) {
    const auto cluster =
        client->Call<pb::Cluster>("GetCluster", pb::GetClusterRequest(), net::MonotonicNow());
    if (cluster.ok()) versions.set_scheduler(cluster->version());
  }
  const std::string scheduler =
      versions.has_scheduler() ? "scheduler " + Printable(versions.scheduler()) + "\n" : "";
  given.Has("json") ? PrintJson(versions) : Print(Format("muster {}\n{}", kVersion, scheduler));
  return 0;
}

}  // namespace

std::vector<Command> ClusterCommands() {
  return {{.name = "runtimes",
           .summary = "List the runtimes and presets that --runtime can name, and the accelerators",
           .usage = {"[OPTIONS]"},
           .run = Runtimes},
          {.name = "version",
           .summary = "Print the version, and the scheduler's",
           .usage = {"[OPTIONS]"},
           .run = Version}};
}

}  // namespace muster::cli
