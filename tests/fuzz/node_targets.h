// The fuzz targets for what only a node's agent reads.
#pragma once

#include <string_view>

namespace muster::fuzz {

void AgentConfiguration(std::string_view bytes);
void CdiSpec(std::string_view bytes);
void Pmi1Requests(std::string_view bytes);

}  // namespace muster::fuzz
