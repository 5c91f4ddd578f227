// Works on many hosts at once, through one muster-ssh process for each host.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "common/base/units.h"
#include "proto/admin_output.pb.h"

namespace muster::ssh {

struct Fleet {
  size_t parallel = 32;
  // For each host. Time spent waiting for the user to answer a prompt does not count.
  Millis timeout = std::chrono::minutes(5);
  // Asks the user for a password or passphrase. Returns nullopt if there is no answer.
  std::function<std::optional<std::string>(const std::string& prompt)> ask;
  std::function<void(const std::string& host, const std::string& text)> on_progress;

  // Blocks until all orders have ended. As each ends, calls `on_end` with its index and result. All callbacks
  // run on the calling thread. Run itself fails only if muster-ssh cannot be started.
  Status Run(const std::vector<pb::SshOrder>& orders,
             const std::function<void(size_t, const Result<pb::HostSetup>&)>& on_end) const;
};

}  // namespace muster::ssh
