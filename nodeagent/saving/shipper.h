// Sends a capture's files to the scheduler. What its quota, its disk or the size of a tree does not allow
// stays on the node, and the trees say where.
#pragma once

#include <deque>

#include "apiclient/transfer.h"
#include "nodeagent/saving/capture.h"

namespace muster::saving {

// The replica, as the scheduler finds its files again.
struct Origin {
  std::string node;
  // The name of its directory.
  std::string replica;
  std::string user_dir;
};

class Shipper {
 public:
  // How many entries a replica's changes may bring a tree to. The rest is room for its peers'.
  static constexpr size_t kUsualRoom = trees::kMaxEntries - 10'000;

  Shipper(client::Client& client, Origin origin) : client_(client), origin_(std::move(origin)) {}

  // Returns the trees of the changes. With more files than `room` allows, those of the most crowded
  // directories go into lists at the replica's end, and are deferred before.
  Result<pb::FileSet> Send(Capture& capture, size_t room, const trees::Meter& meter);
  // Why the last Send left files on the node. Empty if it did not.
  [[nodiscard]] const std::string& shortage() const { return shortage_; }

  // Deletes the copies that none of the last three saves needs.
  void DropOldCopies(std::span<const Tracker> trackers);
  // For a replica that has ended: leaves in its folder `user` only files that the scheduler lacks. False if
  // there are none.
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
  Origin origin_;
  std::string shortage_;
  std::deque<std::set<std::string>> needed_copies_;
};

}  // namespace muster::saving
