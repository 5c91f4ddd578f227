#include "scheduler/engine/disk_guard.h"

#include <fcntl.h>
#include <unistd.h>

#include "common/base/text.h"
#include "common/base/units.h"
#include "common/logging/logging.h"
#include "common/os/files.h"

namespace muster::scheduler {

void DiskGuard::MakeRoom() {
  const std::string path = dir_ + "/ballast";
  const uint64_t ballast = reserve_ / 4;
  const uint64_t free = Free();
  if (free < ballast) {
    has_ballast_ = false;
    if (unlink(path.c_str()) == 0) log::Warn("{}; the store now uses the room that was set aside", Trouble());
  } else if (!has_ballast_ && free > reserve_ + ballast) {
    has_ballast_ = true;
    const auto file = Open(path, O_WRONLY | O_CREAT);
    // Where that cannot be done, the reserve alone must do.
    if (file.ok() && fallocate(file->get(), 0, 0, static_cast<off_t>(ballast)) != 0) unlink(path.c_str());
  }
}

Status DiskGuard::CheckRoom() const {
  if (Free() >= reserve_) return {};
  return Error{
      ErrorCode::kFailed,
      Format("the scheduler's disk is full: {} has less than {} free", dir_, FormatMebibytes(reserve_ >> 20)),
      "free some space, perhaps with `muster rm`; jobs run on meanwhile, and their nodes keep their output"};
}

std::string DiskGuard::Trouble() const {
  const Status room = CheckRoom();
  return room.ok() ? "" : Printable(room.error().Line());
}

// If it cannot be measured, the next write will tell what is wrong.
uint64_t DiskGuard::Free() const {
  const auto free = FreeBytes(dir_);
  return free.ok() ? *free : UINT64_MAX;
}

}  // namespace muster::scheduler
