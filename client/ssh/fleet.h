// Works on many hosts at once, through one muster-ssh for each.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "common/base/units.h"
#include "proto/admin_output.pb.h"

namespace muster::ssh {

struct Fleet {
  size_t parallel = 32;
  // For each host. The time that a question takes does not count.
  Millis timeout = std::chrono::minutes(5);
  std::function<std::optional<std::string>(const std::string& prompt)> ask;
  std::function<void(const std::string& host, const std::string& text)> on_progress;

  // Calls back once for each order, with its position, as it ends. An error is of no single host.
  Status Run(const std::vector<pb::SshOrder>& orders,
             const std::function<void(size_t, const Result<pb::HostSetup>&)>& on_end) const;
};

}  // namespace muster::ssh
