#include "nodeagent/gpus/nvidia_listing.h"

#include <algorithm>

#include "common/base/format.h"
#include "common/base/text.h"
#include "nodeagent/gpus/accelerator.h"
#include "nodeagent/gpus/nvml_library.h"
#include "nodeagent/gpus/sysfs.h"

namespace muster::agent {
namespace {

using nvml::kSuccess;

template <typename Get>
std::string TextFrom(Get get) {
  std::array<char, nvml::kTextBytes + 1> text{};
  return get(text.data(), nvml::kTextBytes) == kSuccess ? Printable(text.data()) : "";
}

class Lister {
 public:
  Lister(const nvml::Api& api, pb::GpuListing& listing) : api_(api), listing_(listing) {}

  void Run(uint32_t cards_on_bus) {
    unsigned count = 0;
    if (const nvml::Code code = api_.DeviceGetCount_v2(&count); code != kSuccess)
      return listing_.add_warnings("no GPUs, as NVML says: " + nvml::ErrorText(api_, code));
    listing_.set_driver(TextFrom(api_.SystemGetDriverVersion));
    if (count == 0 && cards_on_bus > 0)
      listing_.add_warnings(Format("the driver finds none of its {}", Count(cards_on_bus, "NVIDIA card")));
    for (unsigned index = 0; index < count; ++index) {
      nvml::Device card = nullptr;
      nvml::Pci pci{};
      nvml::Code code = api_.DeviceGetHandleByIndex_v2(index, &card);
      if (code == kSuccess) code = api_.DeviceGetPciInfo_v3(card, &pci);
      code == kSuccess ? AddCard(index, card, nvml::AddressOf(pci))
                       : listing_.add_warnings(Format("the driver's GPU {} is left out: {}", index,
                                                      nvml::ErrorText(api_, code)));
    }
    MeasureDistances();
  }

 private:
  void AddCard(unsigned index, nvml::Device card, const std::string& address) {
    pb::HostGpu gpu;
    gpu.set_card(address);
    gpu.set_number(cards_.size());
    gpu.set_cdi_name(std::to_string(index));
    cards_[address] = card;
    links_[address] = nvml::LinksOf(api_, card);
    AddNearCpus(card, gpu);
    NoteDomain(card);
    unsigned value = 0;
    if (api_.DeviceGetMinorNumber(card, &value) == kSuccess) gpu.set_minor(value);
    gpu.set_is_numa_node(api_.DeviceGetNumaNodeId(card, &value) == kSuccess);
    if (unsigned pending = 0;
        api_.DeviceGetMigMode(card, &value, &pending) != kSuccess || value != nvml::kMigEnabled) {
      int mode = nvml::kAnyNumberOfProcesses;
      api_.DeviceGetComputeMode(card, &mode);
      gpu.mutable_about()->set_sharable(mode == nvml::kAnyNumberOfProcesses);
      return Add(gpu, card);
    }
    unsigned most = 0;
    api_.DeviceGetMaxMigDeviceCount(card, &most);
    gpu.mutable_about()->set_slice(true);
    const int before = listing_.gpus_size();
    for (unsigned part = 0; part < most; ++part) {
      gpu.set_part(part);
      gpu.set_cdi_name(Format("{}:{}", index, part));
      if (nvml::Device slice = nullptr; api_.DeviceGetMigDeviceHandleByIndex(card, part, &slice) == kSuccess)
        Add(gpu, slice);
    }
    if (listing_.gpus_size() == before)
      listing_.add_warnings(Format("the driver's GPU {} is in MIG mode, and has no MIG devices", index));
  }

  void Add(pb::HostGpu gpu, nvml::Device handle) {
    pb::Gpu& about = *gpu.mutable_about();
    about.set_uuid(
        TextFrom([&](char* text, unsigned size) { return api_.DeviceGetUUID(handle, text, size); }));
    about.set_model(
        TextFrom([&](char* text, unsigned size) { return api_.DeviceGetName(handle, text, size); }));
    if (nvml::Memory memory{}; api_.DeviceGetMemoryInfo(handle, &memory) == kSuccess)
      about.set_memory_mib(memory.total >> 20);
    if (about.uuid().empty())
      return listing_.add_warnings(Format("the driver's GPU {} is left out: it has no UUID", gpu.cdi_name()));
    about.set_index(listing_.gpus_size());
    *listing_.add_gpus() = std::move(gpu);
  }

  void AddNearCpus(nvml::Device card, pb::HostGpu& gpu) const {
    constexpr uint32_t kBits = 8 * sizeof(unsigned long);
    std::array<unsigned long, 64> mask{};
    if (api_.DeviceGetCpuAffinity(card, mask.size(), mask.data()) != kSuccess) return;
    for (uint32_t cpu = 0; cpu < mask.size() * kBits; ++cpu) {
      if ((mask[cpu / kBits] >> cpu % kBits & 1) != 0) gpu.add_near_cpus(cpu);
    }
  }

  // A fabric within one host has a cluster id of zeros.
  void NoteDomain(nvml::Device card) {
    nvml::Fabric fabric;
    if (api_.DeviceGetGpuFabricInfoV(card, &fabric) != kSuccess || fabric.state != nvml::kFabricCompleted ||
        fabric.status != kSuccess || fabric.cluster == nvml::Fabric().cluster)
      return;
    listing_.set_nvlink_domain(
        Format("{}.{}", Hex(std::string(fabric.cluster.begin(), fabric.cluster.end())), fabric.clique));
  }

  uint32_t Distance(const std::string& from, const std::string& to) {
    if (from == to) return 0;
    const uint32_t lanes = links_[from][to] + std::min(links_[from]["switch"], links_[to]["switch"]);
    if (lanes > 0) return 1 + nvml::kMaxLinks - std::min(lanes, nvml::kMaxLinks);
    int level = nvml::kAcrossSockets;
    api_.DeviceGetTopologyCommonAncestor(cards_[from], cards_[to], &level);
    return 100 + level;
  }

  // Cards of one model on a switch all have as many links, so the most that any has is what each should have.
  void MeasureDistances() {
    for (pb::HostGpu& gpu : *listing_.mutable_gpus()) {
      for (const auto& [far_end, count] : links_[gpu.card()]) gpu.set_links(gpu.links() + count);
      for (const pb::HostGpu& other : listing_.gpus()) {
        gpu.mutable_about()->add_distances(Distance(gpu.card(), other.card()));
        if (other.about().model() == gpu.about().model())
          gpu.set_links(std::max(gpu.links(), links_[other.card()]["switch"]));
      }
      if (gpu.has_part()) gpu.clear_links();
    }
  }

  const nvml::Api& api_;
  pb::GpuListing& listing_;
  // By PCI address.
  std::map<std::string, nvml::Device> cards_;
  std::map<std::string, std::map<std::string, uint32_t>> links_;
};

}  // namespace

pb::GpuListing ListNvidiaGpus() {
  pb::GpuListing listing;
  const uint32_t cards_on_bus = CountNvidiaCards();
  const Result<nvml::Api> api = nvml::Load();
  if (IsMissing(api) && cards_on_bus == 0) return listing;
  listing.set_vendor(kNvidia);
  if (api.ok()) {
    Lister(*api, listing).Run(cards_on_bus);
  } else {
    listing.add_warnings("no GPUs, as " + api.error().message);
  }
  return listing;
}

}  // namespace muster::agent
