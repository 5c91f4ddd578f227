#pragma once

#include <optional>

#include "common/net/http.h"

namespace muster::web {

// One of the web console's files, which anybody may have.
std::optional<net::HttpResponse> FindPage(std::string_view target);

}  // namespace muster::web
