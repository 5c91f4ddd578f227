#include "nodeagent/gpus/nvml_library.h"

#include <dlfcn.h>

#include <filesystem>

#include "common/base/format.h"
#include "common/base/text.h"

namespace muster::nvml {
namespace {

template <typename Function>
void Bind(void* library, const char* name, Function& function) {
  if (void* symbol = dlsym(library, name)) function = reinterpret_cast<Function>(symbol);
}

}  // namespace

Result<Api> Load() {
  void* library = dlopen("libnvidia-ml.so.1", RTLD_NOW);
  if (library == nullptr) return Error{ErrorCode::kNotFound, "NVIDIA's driver is not installed"};
  Api api;
#define MUSTER_NVML_BIND(name, parameters) Bind(library, "nvml" #name, api.name);
  MUSTER_NVML_FUNCTIONS(MUSTER_NVML_BIND)
#undef MUSTER_NVML_BIND
  Bind(library, "nvmlErrorString", api.ErrorString);
  const Code code = api.Init_v2();
  if (code != kSuccess) return Error{ErrorCode::kFailed, "NVML says: " + ErrorText(api, code)};
  return api;
}

std::string InstalledFile(const Api& api) {
  Dl_info info{};
  if (dladdr(reinterpret_cast<void*>(api.Init_v2), &info) == 0) return "";
  std::error_code ignored;
  return std::filesystem::canonical(info.dli_fname, ignored);
}

std::string ErrorText(const Api& api, Code code) { return Printable(api.ErrorString(code)); }

std::string AddressOf(const Pci& pci) {
  return Format("{:04x}:{:02x}:{:02x}.0", pci.domain, pci.bus, pci.device);
}

std::map<std::string, uint32_t> LinksOf(const Api& api, Device card) {
  std::map<std::string, uint32_t> links;
  for (unsigned link = 0; link < kMaxLinks; ++link) {
    int active = 0;
    int far_end = 0;
    Pci pci{};
    if (api.DeviceGetNvLinkState(card, link, &active) != kSuccess || active == 0) continue;
    if (api.DeviceGetNvLinkRemoteDeviceType(card, link, &far_end) == kSuccess && far_end == kSwitchAtFarEnd) {
      ++links["switch"];
    } else if (api.DeviceGetNvLinkRemotePciInfo_v2(card, link, &pci) == kSuccess) {
      ++links[AddressOf(pci)];
    }
  }
  return links;
}

}  // namespace muster::nvml
