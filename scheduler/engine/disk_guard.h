// Keeps room on the scheduler's disk for the store. Logs and new jobs stop short of a reserve. Against
// others who fill the disk, part of that is a file that the guard gives up when little else is left.
#pragma once

#include <string>

#include "common/base/result.h"

namespace muster::server {

class DiskGuard {
 public:
  DiskGuard(std::string state_dir, uint64_t reserve_mib)
      : dir_(std::move(state_dir)), reserve_(reserve_mib << 20) {}

  // Call it before the store writes. It takes the room back when there is plenty again.
  void MakeRoom();
  // An error while the reserve is being used.
  [[nodiscard]] Status CheckRoom() const;
  // That error on one line, or empty.
  [[nodiscard]] std::string Trouble() const;

 private:
  [[nodiscard]] uint64_t Free() const;

  std::string dir_;
  uint64_t reserve_;
  bool has_ballast_ = false;
};

}  // namespace muster::server
