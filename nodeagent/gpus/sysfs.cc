#include "nodeagent/gpus/sysfs.h"

#include <algorithm>

#include "common/base/text.h"
#include "common/os/files.h"

namespace muster::agent {

std::string SysfsText(const std::string& path) {
  const auto text = ReadFile(path, 65536);
  return text.ok() ? std::string(Trim(*text)) : "";
}

std::optional<uint64_t> SysfsNumber(const std::string& path) { return ParseDigits(SysfsText(path)); }

std::map<std::string, uint64_t> SysfsProperties(const std::string& path) {
  std::map<std::string, uint64_t> properties;
  const std::string text = SysfsText(path);
  for (const std::string_view line : Split(text, '\n')) {
    const auto words = Split(Trim(line), ' ');
    if (const auto number = ParseDigits(words.back())) properties[std::string(words.front())] = *number;
  }
  return properties;
}

uint32_t CountPciDevices(std::string_view vendor, std::string_view device_class) {
  const std::string bus = "/sys/bus/pci/devices";
  return static_cast<uint32_t>(std::ranges::count_if(NamesIn(bus), [&](const std::string& name) {
    const std::string device = Resolve(bus, name);
    // A card that is kept for a virtual machine is not this host's.
    return SysfsText(device + "/vendor") == vendor &&
           SysfsText(device + "/class").starts_with(device_class) &&
           SysfsText(device + "/uevent").find("DRIVER=vfio") == std::string::npos;
  }));
}

}  // namespace muster::agent
