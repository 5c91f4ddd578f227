// The cluster's figures, in Prometheus's text format.
#pragma once

#include "scheduler/api/console_api.h"

namespace muster::scheduler {

net::HttpResponse PrometheusText(const Committed& committed, const ConsoleServices& services);

}  // namespace muster::scheduler
