#pragma once

#include <string>

namespace muster::host {

// A file of config/, by its base name.
std::string Shipped(const std::string& name);

}  // namespace muster::host
