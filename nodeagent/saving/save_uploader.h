// Uploads a Capture's files: to a second node if they are large, and else to the scheduler. Files that do not
// fit the scheduler's quota, its disk or the size limit of a tree stay on the node, and their entries in the
// tree say where.
#pragma once

#include <deque>

#include "nodeagent/saving/agent_blobs.h"
#include "nodeagent/saving/capture.h"

namespace muster::saving {

// Identifies the replica, so that the scheduler can find the files that stay on its node.
struct Origin {
  std::string node;
  // The name of the replica's directory.
  std::string replica;
  std::string user_dir;
};

class SaveUploader {
 public:
  // The most entries to which one replica's changes may grow a tree. The rest of kMaxEntries is left for its
  // peers.
  static constexpr size_t kUsualRoom = trees::kMaxEntries - 10'000;

  SaveUploader(client::Client& client, AgentBlobs& agent, Origin origin)
      : client_(client), agent_(agent), origin_(std::move(origin)) {}

  // Uploads the changes, and returns the names of their trees. If a tree would have over `room` entries, the
  // files of the most crowded directories are deferred or, in the final save, go into lists (see
  // filetree/saves/stored_changes.h).
  Result<pb::FileSet> Send(Capture& capture, size_t room, const trees::Meter& meter);
  // Why the last Send left files on the node. Empty if it left none.
  [[nodiscard]] const std::string& shortage() const { return shortage_; }

  // Deletes the copies in HeldDir that none of the last three saves needs.
  void DropOldCopies(std::span<const Tracker> trackers);
  // For a replica that has ended: prunes its tracked directories to the files that the scheduler lacks.
  // Returns false, and prunes nothing, if the scheduler has all files.
  bool KeepUnsaved(Capture& unsent);

 private:
  Result<std::string> SendArea(Capture& capture, Tracker& tracker, size_t room, const trees::Meter& meter);
  Status ListOverflow(Capture& capture, Tracker& tracker, const std::vector<std::string>& paths,
                      trees::Entries& entries);
  Status Keep(Capture& capture, const Tracker& tracker, Change& change);
  [[nodiscard]] bool IsInUserDir(const Tracker& tracker) const {
    return IsWithin(tracker.root(), origin_.user_dir);
  }

  client::Client& client_;
  AgentBlobs& agent_;
  Origin origin_;
  std::string shortage_;
  std::deque<std::set<std::string>> needed_copies_;
};

}  // namespace muster::saving
