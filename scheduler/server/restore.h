#pragma once

#include "scheduler/config/config.h"

namespace muster::server {

// Replaces the store with the newest backup in `backup_dir`, and keeps the old one beside it. Until its
// last step, a failure or a crash changes nothing. The caller holds the state directory's lock.
Status Restore(const Config& config, const std::string& backup_dir);

}  // namespace muster::server
