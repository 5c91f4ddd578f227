// Loads NVML, and has the small queries that both the listing and the samples need.
#pragma once

#include <map>
#include <string>

#include "common/base/result.h"
#include "nodeagent/gpus/nvml.h"

namespace muster::nvml {

// Loads and initialises the library. Fails with kNotFound if it is not installed.
Result<Api> Load();
// The file that would be loaded now, with links resolved. An upgrade of the driver changes it. Call it after
// Load.
std::string InstalledFile(const Api& api);

std::string ErrorText(const Api& api, Code code);
// As in 0000:3b:00.0.
std::string AddressOf(const Pci& pci);
// How many of a card's NVLinks are up, by the address at their far end, or "switch".
std::map<std::string, uint32_t> LinksOf(const Api& api, Device card);

}  // namespace muster::nvml
