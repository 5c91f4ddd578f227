// The cluster's figures, in Prometheus's text format.
#pragma once

#include "scheduler/api/console_api.h"

namespace muster::server {

net::HttpResponse PrometheusText(const Committed& committed, const ConsoleServices& services);

}  // namespace muster::server
