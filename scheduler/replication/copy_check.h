// The leader's part in `muster admin check`: it takes good copies from its standbys, and has theirs verified.
// The calls block. Use it from one thread, and for one check.
#pragma once

#include "scheduler/replication/standby_links.h"

namespace muster::replication {

class CopyCheck {
 public:
  struct Standby {
    std::string name;
    StandbyLink link;
    // A request that takes long is given up once this is false.
    std::function<bool()> is_alive;
  };
  struct Finding {
    // As STANDBY:PATH, with a path that is relative to the state directory.
    std::string place;
    std::string message;
    bool is_repaired = false;
  };

  CopyCheck() = default;
  CopyCheck(std::string state_dir, std::vector<Standby> standbys)
      : state_dir_(std::move(state_dir)), standbys_(std::move(standbys)) {}

  // Gives `mend` each standby's copy of the file at `path`, until it returns true. Its argument stands for
  // the state directory, and has only that file.
  bool TryCopies(const std::string& path, const std::function<bool(const std::string& dir)>& mend);
  // With `repairs`, what is damaged is sent anew. So mend this host's own files first.
  std::vector<Finding> CheckStandbys(bool repairs);

 private:
  Status CheckStandby(Standby& standby, bool repairs, std::vector<Finding>& findings);
  Status Resend(Standby& standby, const pb::StandbyReply::Damage& damage);

  std::string state_dir_;
  std::vector<Standby> standbys_;
};

}  // namespace muster::replication
