#include "nodeagent/gpus/cuda_probe.h"

#include <dlfcn.h>

#include <cstdlib>

#include "common/base/format.h"
#include "common/base/text.h"

namespace muster::agent {
namespace {

template <typename... Args>
Status CallCuda(void* library, const char* name, Args... args) {
  const auto function = reinterpret_cast<int (*)(Args...)>(dlsym(library, name));
  if (function == nullptr) return Error{ErrorCode::kFailed, Format("libcuda.so.1 lacks {}", name)};
  const int code = function(args...);
  if (code == 0) return {};
  const char* text = nullptr;
  if (const auto describe = reinterpret_cast<int (*)(int, const char**)>(dlsym(library, "cuGetErrorString")))
    describe(code, &text);
  return Error{ErrorCode::kFailed, Format("{} (error {})", text != nullptr ? Printable(text) : name, code)};
}

}  // namespace

Result<uint32_t> ProbeCuda(const pb::HelperRequest::Probe& probe) {
  setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID", 1);
  probe.uuid().empty() ? unsetenv("CUDA_VISIBLE_DEVICES")
                       : setenv("CUDA_VISIBLE_DEVICES", probe.uuid().c_str(), 1);
  void* library = dlopen("libcuda.so.1", RTLD_NOW);
  if (library == nullptr) return Error{ErrorCode::kFailed, "libcuda.so.1 is not installed"};
  MUSTER_TRY(CallCuda(library, "cuInit", 0U));
  int device = 0;
  MUSTER_TRY(probe.uuid().empty() ? CallCuda(library, "cuDeviceGetByPCIBusId", &device, probe.card().c_str())
                                  : CallCuda(library, "cuDeviceGet", &device, 0));
  if (void* context = nullptr; probe.makes_context()) {
    MUSTER_TRY(CallCuda(library, "cuDevicePrimaryCtxRetain", &context, device));
    MUSTER_TRY(CallCuda(library, "cuDevicePrimaryCtxRelease_v2", device));
  }
  return static_cast<uint32_t>(device);
}

}  // namespace muster::agent
