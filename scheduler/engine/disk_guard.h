// Keeps free space on the scheduler's disk for the store. Logs and new jobs are refused once less than a
// reserve is free. In case other programs fill the disk, the guard also holds a ballast file, a quarter of
// the reserve in size, which it deletes when little else is left.
#pragma once

#include <string>

#include "common/base/result.h"

namespace muster::scheduler {

class DiskGuard {
 public:
  DiskGuard(std::string state_dir, uint64_t reserve_mib)
      : dir_(std::move(state_dir)), reserve_(reserve_mib << 20) {}

  // Call before the store writes. Deletes the ballast file if the disk is nearly full, and creates it again
  // once there is plenty of space.
  void MakeRoom();
  // Fails while less than the reserve is free.
  [[nodiscard]] Status CheckRoom() const;
  // The error of CheckRoom on one line, or empty.
  [[nodiscard]] std::string Trouble() const;

 private:
  [[nodiscard]] uint64_t Free() const;

  std::string dir_;
  uint64_t reserve_;
  bool has_ballast_ = false;
};

}  // namespace muster::scheduler
