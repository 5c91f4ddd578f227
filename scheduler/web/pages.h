// Serves the web console's static files, which are compiled into the scheduler.
#pragma once

#include <optional>

#include "common/net/http.h"

namespace muster::web {

// The response for the file at `target`, or nothing if there is no such file. Needs no authentication.
// `other_origins` are those that the page may also call, each after a space.
std::optional<net::HttpResponse> FindPage(std::string_view target, std::string_view other_origins = "");

}  // namespace muster::web
