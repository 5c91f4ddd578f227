// Reads the kernel's files about devices. A file that is missing or cannot be read counts as empty.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>

namespace muster::agent {

// Without white space at either end.
std::string SysfsText(const std::string& path);
std::optional<uint64_t> SysfsNumber(const std::string& path);
// For a file of lines "NAME NUMBER".
std::map<std::string, uint64_t> SysfsProperties(const std::string& path);

// How many devices on the PCI bus have this vendor and a class that starts so, with or without a driver.
uint32_t CountPciDevices(std::string_view vendor, std::string_view device_class);
inline uint32_t CountNvidiaCards() { return CountPciDevices("0x10de", "0x03"); }

}  // namespace muster::agent
