#include "nodeagent/cgroups/device_filter.h"

#include <fcntl.h>
#include <linux/bpf.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstring>

namespace muster::cgroups {
namespace {

bpf_attr EmptyAttributes() {
  bpf_attr attributes;
  std::memset(&attributes, 0, sizeof(attributes));
  return attributes;
}

}  // namespace

Result<Fd> LoadDeviceFilter(const std::vector<DeviceNumber>& denied) {
  std::vector<bpf_insn> code;
  const auto load = [&](size_t offset) {
    code.push_back({BPF_LDX | BPF_MEM | BPF_W, BPF_REG_2, BPF_REG_1, static_cast<int16_t>(offset), 0});
  };
  const auto jump = [&](uint8_t test, uint32_t value, size_t target) {
    code.push_back({static_cast<uint8_t>(BPF_JMP | test), BPF_REG_2, 0,
                    static_cast<int16_t>(target - code.size() - 1), static_cast<int32_t>(value)});
  };
  const size_t allow = 7 + denied.size();
  const size_t deny = allow + 2;
  load(offsetof(bpf_cgroup_dev_ctx, access_type));
  code.push_back({BPF_ALU | BPF_AND, BPF_REG_2, 0, 0, 0xFFFF});
  jump(BPF_JNE, BPF_DEVCG_DEV_CHAR, allow);
  load(offsetof(bpf_cgroup_dev_ctx, major));
  // Both numbers in one word, as the kernel packs them.
  constexpr int kMinorBits = 20;
  code.push_back({BPF_ALU | BPF_LSH, BPF_REG_2, 0, 0, kMinorBits});
  code.push_back({BPF_LDX | BPF_MEM | BPF_W, BPF_REG_3, BPF_REG_1, offsetof(bpf_cgroup_dev_ctx, minor), 0});
  code.push_back({BPF_ALU | BPF_OR | BPF_X, BPF_REG_2, BPF_REG_3, 0, 0});
  for (const DeviceNumber& device : denied) jump(BPF_JEQ, device.major << kMinorBits | device.minor, deny);
  for (const int verdict : {1, 0}) {
    code.push_back({BPF_ALU64 | BPF_MOV, BPF_REG_0, 0, 0, verdict});
    code.push_back({BPF_JMP | BPF_EXIT, 0, 0, 0, 0});
  }
  bpf_attr attributes = EmptyAttributes();
  attributes.prog_type = BPF_PROG_TYPE_CGROUP_DEVICE;
  attributes.insns = reinterpret_cast<uintptr_t>(code.data());
  attributes.insn_cnt = code.size();
  attributes.license = reinterpret_cast<uintptr_t>("Apache-2.0");
  Fd filter(static_cast<int>(syscall(SYS_bpf, BPF_PROG_LOAD, &attributes, sizeof(attributes))));
  if (!filter.valid()) return SystemError("cannot load a filter for devices");
  return filter;
}

Status AttachDeviceFilter(const Fd& filter, const std::string& cgroup_dir) {
  MUSTER_ASSIGN(const Fd dir, Open(cgroup_dir, O_RDONLY | O_DIRECTORY));
  bpf_attr attributes = EmptyAttributes();
  attributes.target_fd = dir.get();
  attributes.attach_bpf_fd = filter.get();
  attributes.attach_type = BPF_CGROUP_DEVICE;
  attributes.attach_flags = BPF_F_ALLOW_MULTI;
  if (syscall(SYS_bpf, BPF_PROG_ATTACH, &attributes, sizeof(attributes)) != 0) {
    return SystemError("cannot filter the devices of " + cgroup_dir);
  }
  return {};
}

}  // namespace muster::cgroups
