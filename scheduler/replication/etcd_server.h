// Runs this host's member of etcd.
#pragma once

#include "scheduler/replication/membership.h"

namespace muster::replication {

// The path of the etcd program. Fails, and says how to install it, if there is none.
Result<std::string> FindEtcd();
// Replaces this process with etcd, which holds the lock on EtcdDir. `ready` is called just before.
Status BecomeEtcd(const Config& config, const std::function<void()>& ready);

}  // namespace muster::replication
