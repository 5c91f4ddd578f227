// Serves the web console's static files, which are compiled into the scheduler.
#pragma once

#include <optional>

#include "common/net/http.h"

namespace muster::web {

// The response for the file at `target`, or nothing if there is no such file. Needs no authentication.
std::optional<net::HttpResponse> FindPage(std::string_view target);

}  // namespace muster::web
