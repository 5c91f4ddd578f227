#include "client/cli/admin/commands.h"

#include "client/term/terminal.h"
#include "common/base/format.h"
#include "common/base/text.h"
#include "proto/sharing_api.pb.h"

namespace muster::cli {
namespace {

Result<int> Reload(const ParsedFlags& given) {
  MUSTER_TRY(ExpectNoWords(given));
  pb::ReloadConfigRequest request;
  request.set_check(given.Has("check"));
  MUSTER_ASSIGN(client::Client client, Connect());
  MUSTER_ASSIGN(const auto keys, client.Call<pb::ReloadConfigResponse>("ReloadConfig", request));
  const std::string changed = keys.changed().empty() ? "nothing" : Join(keys.changed(), ", ");
  Note(request.check() ? "the configuration is valid; a reload would change " + changed
                       : "reloaded, which changed " + changed);
  if (!keys.need_restart().empty())
    Warn("these take a restart of the scheduler: " + Join(keys.need_restart(), ", "));
  for (const std::string& warning : keys.warnings()) Warn(warning);
  if (given.Has("json")) PrintJson(keys);
  return 0;
}

}  // namespace

std::vector<Command> AdminCommands() {
  return {{.name = "admin reload",
           .summary = "Have the scheduler read its configuration again",
           .usage = {"[--check]"},
           .flags = [] { return std::vector<Flag>{{.name = "check", .help = "Only say what would change"}}; },
           .run = Reload,
           .details = "A configuration with an error changes nothing. Running jobs run on."}};
}

}  // namespace muster::cli
