#include "client/host/shipped.h"

#include <map>

namespace muster::host {

std::string Shipped(const std::string& name) {
  const std::map<std::string, const char*> files = {
#include "client/host/shipped.inc"
  };
  return files.at(name);
}

}  // namespace muster::host
