#include "client/cli/command.h"
#include "client/cli/terminal.h"
#include "common/format.h"
#include "common/net/event_loop.h"
#include "common/text.h"
#include "common/version.h"
#include "proto/cli.pb.h"

namespace muster::cli {
namespace {

Result<int> Runtimes(const ParsedFlags& given) {
  MUSTER_TRY(ExpectNoWords(given));
  MUSTER_ASSIGN(client::Client client, Connect());
  MUSTER_ASSIGN(const auto listing,
                client.Call<pb::ListRuntimesResponse>("ListRuntimes", pb::ListRuntimesRequest()));
  Table table({"NAME", "DESCRIPTION"});
  for (const pb::Runtime& runtime : listing.runtimes()) {
    table.Add({runtime.name(), runtime.description() + (runtime.is_default() ? " (default)" : "")});
  }
  given.Has("json") ? PrintJson(listing, "runtimes") : Print(table.Text());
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
           .summary = "List the runtimes that --runtime can name",
           .usage = {"[OPTIONS]"},
           .run = Runtimes},
          {.name = "version",
           .summary = "Print the version, and the scheduler's",
           .usage = {"[OPTIONS]"},
           .run = Version}};
}

}  // namespace muster::cli
