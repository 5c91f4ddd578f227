#include "client/cli/admin/commands.h"

#include <thread>

#include "client/term/terminal.h"
#include "common/base/format.h"
#include "common/base/text.h"
#include "common/net/event_loop.h"
#include "proto/sharing_api.pb.h"
#include "proto/storage_api.pb.h"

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

Result<int> MoveFiles(const ParsedFlags& given) {
  MUSTER_TRY(ExpectNoWords(given));
  MUSTER_ASSIGN(client::Client client, Connect());
  MUSTER_TRY(client.Call<pb::ReloadConfigResponse>("ReloadConfig", pb::ReloadConfigRequest()));
  pb::GetStorageRequest request;
  request.set_brief(true);
  ProgressLine progress("moving");
  const Millis patient_until = net::MonotonicNow() + std::chrono::seconds(10);
  for (uint64_t most = 0;; std::this_thread::sleep_for(Millis(250))) {
    MUSTER_ASSIGN(const pb::Storage storage, client.Call<pb::Storage>("GetStorage", request));
    const pb::Storage::FileStore& store = storage.file_store();
    // The scheduler may not have tried again since the cause was mended.
    if (!store.trouble().empty() && net::MonotonicNow() > patient_until)
      return Error{ErrorCode::kFailed, store.trouble(),
                   "the scheduler keeps trying, and jobs run on; run this again to follow it"};
    most = std::max(most, store.moving_bytes());
    progress.meter()(most - store.moving_bytes(), most);
    if (!store.trouble().empty() || !store.is_counted() || store.moving_bytes() > 0) continue;
    Note("all files are in " + store.url());
    if (given.Has("json")) PrintJson(store);
    return 0;
  }
}

}  // namespace

std::vector<Command> AdminCommands() {
  return {{.name = "admin move-files",
           .summary = "Move all files to the configuration's file_store, while jobs run",
           .usage = {"[OPTIONS]"},
           .run = MoveFiles,
           .details = "Change `file_store` in the scheduler's configuration first. This reloads that, and "
                      "waits until the earlier\n"
                      "store is empty. The move goes on if the command is interrupted."},
          {.name = "admin reload",
           .summary = "Have the scheduler read its configuration again",
           .usage = {"[--check]"},
           .flags = [] { return std::vector<Flag>{{.name = "check", .help = "Only say what would change"}}; },
           .run = Reload,
           .details = "A configuration with an error changes nothing. Running jobs run on."}};
}

}  // namespace muster::cli
