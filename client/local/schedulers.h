// The schedulers of a local cluster and, if there are several, their members of etcd.
#pragma once

#include "apiclient/client.h"
#include "client/local/daemons.h"
#include "client/local/shape.h"
#include "proto/cli.pb.h"

namespace muster::local {

Daemon SchedulerDaemon(const std::string& dir, uint32_t index);

// Starts those that are not running, and adds or removes standbys until there are as many as `shape` has.
// `suffix` ends each one's configuration. Fills in the schedulers of `cluster`.
Status StartSchedulers(const std::string& dir, const Shape& shape, const std::string& suffix,
                       client::Client& client, pb::LocalCluster& cluster);
void StopSchedulers(const std::string& dir);

}  // namespace muster::local
