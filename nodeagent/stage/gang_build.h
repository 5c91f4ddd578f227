// Has one replica of a gang fetch or build something, and the others take it from that replica's node. See
// ShareBuild in proto/storage_api.proto. The calls block.
#pragma once

#include <deque>
#include <set>

#include "nodeagent/stage/downloads.h"
#include "nodeagent/stage/stage_context.h"

namespace muster::stage {

class GangBuild {
 public:
  struct Files {
    std::string dir;
    // With their blobs' names.
    trees::Entries entries;
  };

  using List = std::function<Result<Files>()>;

  // Waits until this replica is to lead, or the leader has a result. Replicas with equal keys, on machines of
  // one kind, share. `has` are the identities of what this node has already. Call it without a lock on the
  // cache.
  static Result<GangBuild> Join(StageContext& context, uint32_t topic, const std::string& key,
                                const std::vector<std::string>& has, const std::string& activity);

  // Also true for a gang on one host, where the cache does the sharing.
  [[nodiscard]] bool leads() const { return answer_.role() != pb::SharedBuild::FOLLOW; }
  // For the leader. Calls `build`. While that runs commands, the other nodes get what their downloads to
  // `places` unpack to, so that little is left to fetch once there is a result.
  Status PassOnDuring(std::vector<Downloads::Place> places, const std::function<Status()>& build);
  // Call it once this replica has the thing. `list` is called only if this replica leads, and another host
  // needs the files; if it fails, each makes its own. After a restart in place the replica takes part again
  // with what it has, so `list` must own what it uses.
  void Announce(const std::string& identity, const std::string& about, const List& list);

  // The rest is for a follower. The result has no trees if the leader has offered none.
  [[nodiscard]] const pb::BuildResult& result() const { return answer_.result(); }
  Result<trees::Entries> ReadTree(const std::string& tree);
  Status Fetch(const trees::Entries& entries, const client::DownloadTarget& target);

 private:
  GangBuild(StageContext& context, uint32_t topic, std::string key, std::string activity)
      : context_(context), topic_(topic), key_(std::move(key)), activity_(std::move(activity)) {}
  Status AwaitTurn(const std::vector<std::string>& has);
  void Publish(const std::string& identity, const std::string& about, const List& list);
  Status Ask();
  Status OfferEarly(const std::vector<std::string>& contents);
  Status TellOfEarly();
  Status Offer(const Files& files);
  [[nodiscard]] pb::GetTicketRequest Reading() const;

  StageContext& context_;
  uint32_t topic_;
  std::string key_;
  std::string activity_;
  pb::ShareBuildRequest request_;
  pb::SharedBuild answer_;
  std::set<std::string, std::less<>> offered_early_;
  // Those of them that the scheduler has yet to hear of.
  std::deque<std::string> untold_;
  Millis told_at_{};
};

}  // namespace muster::stage
