#pragma once

#include "scheduler/server/api.h"

namespace muster::server {

// The cluster's figures, in Prometheus's text format.
net::HttpResponse Exposition(const Services& services);

}  // namespace muster::server
