#include "tests/fuzz/node_targets.h"

#include <sys/mman.h>
#include <sys/socket.h>

#include <array>

#include "common/os/files.h"
#include "nodeagent/config/config.h"
#include "nodeagent/gpus/cdi.h"
#include "nodeagent/pmi/pmi1.h"

namespace muster::fuzz {

void AgentConfiguration(std::string_view bytes) {
  const Fd file(memfd_create("agent.yaml", MFD_CLOEXEC));
  MUSTER_CHECK(WriteAll(file.get(), bytes).ok());
  const auto config = agent::ReadConfig({PathOfFd(file.get())});
  if (!config.ok()) return MUSTER_CHECK(!config.error().message.empty());
  MUSTER_CHECK(!config->schedulers.empty() && config->state_dir.starts_with('/'));
  // These go to each supervisor, and protobuf refuses text that is not UTF-8.
  MUSTER_CHECK(pb::SiteSettings().ParseFromString(config->site.SerializeAsString()));
}

// A container is never asked to have what the node lacks.
void CdiSpec(std::string_view bytes) {
  const auto edits = agent::ParseCdiEdits(bytes, "nvidia.yaml", {{"GPU-1", "0"}});
  if (!edits.ok() || !*edits) return;
  for (const auto& [inside, on_host] : (*edits)->devices) MUSTER_CHECK(Exists(on_host));
  for (const pb::Mount& mount : (*edits)->mounts) MUSTER_CHECK(Exists(mount.source()));
  for (const agent::ContainerEdits::Hook& hook : (*edits)->hooks) MUSTER_CHECK(Exists(hook.path));
}

// Whatever comes, the answers are whole lines.
void Pmi1Requests(std::string_view bytes) {
  // The answers to more might not fit in the socket, which nobody reads meanwhile.
  bytes = bytes.substr(0, 512);
  std::array<int, 2> ends{};
  MUSTER_CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) == 0);
  const Fd rank(ends[0]);
  Fd server(ends[1]);
  MUSTER_CHECK(WriteAll(rank.get(), bytes).ok());
  shutdown(rank.get(), SHUT_WR);
  pb::Step step;
  step.mutable_shape()->set_tasks(1);
  step.add_parts()->add_ranks(0);
  pmi::Ranks ranks(step, 0);
  pmi::Gatherer gatherer("key");
  pmi::Pmi1(ranks, gatherer, "x").Serve(server.get());
  server.Close();
  const auto answers = ReadAll(rank.get(), 1 << 20);
  MUSTER_CHECK(!answers.ok() || answers->empty() ||
               (answers->starts_with("cmd=") && answers->ends_with('\n')));
}

}  // namespace muster::fuzz
