// Lists and reads AMD's GPUs through the sysfs files of amdgpu and of KFD, its part for compute.

#include <algorithm>
#include <array>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/os/files.h"
#include "nodeagent/gpus/accelerator.h"
#include "nodeagent/gpus/sysfs.h"

namespace muster::agent {
namespace {

using Properties = std::map<std::string, uint64_t>;

constexpr uint64_t kXgmiLink = 11;

// By PCI device id. KFD's own name for these is "ip discovery".
constexpr auto kInstincts = std::to_array<std::pair<uint64_t, const char*>>({{0x738c, "MI100"},
                                                                             {0x7408, "MI250X"},
                                                                             {0x740c, "MI250"},
                                                                             {0x740f, "MI210"},
                                                                             {0x74a0, "MI300A"},
                                                                             {0x74a1, "MI300X"},
                                                                             {0x74a2, "MI308X"},
                                                                             {0x74a5, "MI325X"},
                                                                             {0x74b5, "MI300X"},
                                                                             {0x75a0, "MI350X"},
                                                                             {0x75a3, "MI355X"}});
// The gfx_target_version of the small GPUs within Ryzen processors, which are there for the display.
constexpr auto kIntegrated =
    std::to_array<uint64_t>({90002, 90012, 100303, 100305, 100306, 100307, 110003, 110500, 110502, 110503});

// The numbers among the names in a directory, rising.
std::vector<uint64_t> NumbersIn(const std::string& dir) {
  std::vector<uint64_t> numbers;
  for (const std::string& name : NamesIn(dir)) {
    if (const auto number = ParseDigits(name)) numbers.push_back(*number);
  }
  std::ranges::sort(numbers);
  return numbers;
}

// The last three bits of location_id are the PCI function, where KFD puts the number of a partition.
std::string CardOf(Properties& node) {
  return Format("{:04x}:{:02x}:{:02x}.0", node["domain"], node["location_id"] >> 8 & 0xff,
                node["location_id"] >> 3 & 0x1f);
}

class Amd final : public Accelerator {
 public:
  pb::GpuListing List() override {
    pb::GpuListing listing;
    std::map<uint64_t, Properties> nodes;
    std::map<std::string, std::vector<uint64_t>> nodes_by_card;
    for (const uint64_t id : NumbersIn(kfd_ + "/topology/nodes")) {
      Properties& node = nodes[id] = SysfsProperties(NodeDir(id) + "/properties");
      if (node["simd_count"] > 0) nodes_by_card[CardOf(node)].push_back(id);
    }
    std::vector<uint64_t> offered;
    uint32_t number = 0;
    for (auto& [id, node] : nodes) {
      if (node["simd_count"] == 0) continue;
      if (node["cpu_cores_count"] > 0 || std::ranges::count(kIntegrated, node["gfx_target_version"]) != 0) {
        listing.add_other_minors(node["drm_render_minor"]);
      } else {
        const std::vector<uint64_t>& parts = nodes_by_card[CardOf(node)];
        pb::HostGpu& gpu = *listing.add_gpus();
        gpu.set_number(number);
        gpu.set_card_minor(nodes[parts[0]]["drm_render_minor"]);
        if (parts.size() > 1) gpu.set_part(std::ranges::find(parts, id) - parts.begin());
        gpu.mutable_about()->set_index(offered.size());
        Describe(id, node, parts.size(), gpu);
        offered.push_back(id);
      }
      ++number;
    }
    for (size_t at = 0; at < offered.size(); ++at)
      AddLinks(offered[at], offered, nodes, *listing.mutable_gpus(static_cast<int>(at))->mutable_about());
    // Instinct cards are of the class "processing accelerator" or "other display controller".
    const uint32_t on_bus = CountPciDevices("0x1002", "0x12") + CountPciDevices("0x1002", "0x0380");
    if (on_bus > nodes_by_card.size())
      listing.add_warnings(
          Format("the amdgpu driver has {} of its {}", nodes_by_card.size(), Count(on_bus, "AMD card")));
    if (offered.empty() && listing.warnings().empty()) return {};
    listing.set_vendor(kAmd);
    // The kernel's own copy of the driver has no version.
    const std::string version = SysfsText("/sys/module/amdgpu/version");
    if (!offered.empty()) listing.set_driver(Printable(Trim("amdgpu " + version)));
    return listing;
  }

  Result<std::vector<std::string>> Open(std::span<const pb::HostGpu> gpus) override {
    gpus_.assign(gpus.begin(), gpus.end());
    layout_ = Layout();
    return std::vector<std::string>();
  }

  Result<std::vector<pb::GpuSample>> Read() override {
    if (Layout() != layout_)
      return Error{ErrorCode::kFailed, "the host's GPUs or their partitions have changed"};
    const std::vector<uint64_t> pids = NumbersIn(kfd_ + "/proc");
    std::vector<pb::GpuSample> samples;
    for (const pb::HostGpu& gpu : gpus_) {
      pb::GpuSample& sample = samples.emplace_back();
      AddProcesses(gpu, pids, sample);
      Measure(gpu, *sample.mutable_reading());
      for (const std::string& file : {std::string("/dev/kfd"), Format("/dev/dri/renderD{}", gpu.minor())}) {
        if (!Exists(file)) sample.set_unready(file + " is missing");
      }
    }
    return samples;
  }

 private:
  [[nodiscard]] std::string NodeDir(uint64_t id) const { return Format("{}/topology/nodes/{}", kfd_, id); }
  static std::string CardDir(const pb::HostGpu& gpu) {
    return Format("/sys/class/drm/renderD{}/device", gpu.card_minor());
  }

  [[nodiscard]] std::vector<std::string> Layout() const {
    std::vector<std::string> ids;
    for (const uint64_t id : NumbersIn(kfd_ + "/topology/nodes"))
      ids.push_back(SysfsText(NodeDir(id) + "/gpu_id"));
    return ids;
  }

  static std::string ModelOf(Properties& node, const pb::HostGpu& gpu) {
    const auto* const known =
        std::ranges::find(kInstincts, node["device_id"], [](const auto& each) { return each.first; });
    if (known != kInstincts.end()) return Format("AMD Instinct {}", known->second);
    const std::string product = Printable(SysfsText(CardDir(gpu) + "/product_name"));
    const uint64_t target = node["gfx_target_version"];
    return !product.empty() ? product
                            : Format("AMD gfx{}{:x}{:x}", target / 10000, target / 100 % 100, target % 100);
  }

  void Describe(uint64_t id, Properties& node, size_t parts, pb::HostGpu& gpu) const {
    gpu.set_card(CardOf(node));
    gpu.set_minor(node["drm_render_minor"]);
    gpu.set_kfd_id(SysfsNumber(NodeDir(id) + "/gpu_id").value_or(0));
    pb::Gpu& about = *gpu.mutable_about();
    // A card's partitions may all have its unique_id, and a Radeon may have none.
    about.set_uuid((node["unique_id"] != 0 ? Format("GPU-{:016x}", node["unique_id"]) : "GPU-" + gpu.card()) +
                   (gpu.has_part() ? Format("-{}", gpu.part()) : ""));
    about.set_model(ModelOf(node, gpu));
    if (gpu.has_part()) {
      const std::string mode = Printable(SysfsText(CardDir(gpu) + "/current_compute_partition"));
      about.set_model(Format("{} {}", about.model(), mode.empty() ? Format("1/{}", parts) : mode));
    }
    about.set_memory_mib(SysfsProperties(NodeDir(id) + "/mem_banks/0/properties")["size_in_bytes"] >> 20);
    about.set_sharable(true);
  }

  // KFD's nodes without SIMDs are the host's NUMA nodes, under their own numbers.
  void AddLinks(uint64_t id, const std::vector<uint64_t>& offered, std::map<uint64_t, Properties>& nodes,
                pb::Gpu& gpu) const {
    constexpr uint64_t kPcie = 100;
    constexpr uint64_t kUnlinked = 300;
    std::map<uint64_t, uint64_t> distances = {{id, 0}};
    uint64_t nearest_cpu = UINT64_MAX;
    for (const char* kind : {"io_links", "p2p_links"}) {
      for (const uint64_t number : NumbersIn(Resolve(NodeDir(id), kind))) {
        Properties link = SysfsProperties(Format("{}/{}/{}/properties", NodeDir(id), kind, number));
        const auto far_end = nodes.find(link["node_to"]);
        if (far_end == nodes.end()) continue;
        const uint64_t weight = std::clamp<uint64_t>(link["weight"], 1, kPcie - 1);
        distances.try_emplace(far_end->first, link["type"] == kXgmiLink ? weight : kPcie + weight);
        if (far_end->second["cpu_cores_count"] == 0 || weight >= nearest_cpu) continue;
        nearest_cpu = weight;
        gpu.set_numa_node(far_end->first);
      }
    }
    for (const uint64_t other : offered)
      gpu.add_distances(distances.try_emplace(other, kUnlinked).first->second);
  }

  // A process has an entry for each GPU that it can see, and a little memory on each.
  void AddProcesses(const pb::HostGpu& gpu, const std::vector<uint64_t>& pids, pb::GpuSample& sample) const {
    constexpr uint64_t kLeastMib = 16;
    uint64_t sum = 0;
    for (const uint64_t pid : pids) {
      const uint64_t mib =
          SysfsNumber(Format("{}/proc/{}/vram_{}", kfd_, pid, gpu.kfd_id())).value_or(0) >> 20;
      if (mib < kLeastMib) continue;
      pb::GpuSample::Process& process = *sample.add_processes();
      process.set_pid(pid);
      process.set_memory_mib(mib);
      sum += mib;
    }
    sample.mutable_reading()->set_memory_used_mib(sum);
  }

  // mem_busy_percent is left out: a card that always gives 0 there would seem to wait while it computes.
  static void Measure(const pb::HostGpu& gpu, pb::GpuReading& reading) {
    const std::string card = CardDir(gpu);
    if (!gpu.has_part()) {
      if (const auto percent = SysfsNumber(card + "/gpu_busy_percent"))
        reading.set_utilization_percent(*percent);
      if (const auto bytes = SysfsNumber(card + "/mem_info_vram_used"))
        reading.set_memory_used_mib(*bytes >> 20);
    }
    for (const std::string& name : NamesIn(card + "/hwmon")) {
      const auto sensor = [&](const char* file) {
        return SysfsNumber(Format("{}/hwmon/{}/{}", card, name, file));
      };
      // The edge, or the hot spot where the card has a sensor for that.
      for (const char* file : {"temp1_input", "temp2_input"}) {
        if (const auto millidegrees = sensor(file)) reading.set_temperature_c(*millidegrees / 1000);
      }
      for (const char* file : {"power1_input", "power1_average"}) {
        if (const auto microwatts = sensor(file)) reading.set_power_w(*microwatts / 1'000'000);
      }
      if (const auto hertz = sensor("freq1_input")) reading.set_clock_mhz(*hertz / 1'000'000);
    }
    const Properties errors = SysfsProperties(card + "/ras/umc_err_count");
    if (errors.contains("ce:")) reading.set_corrected_errors(errors.at("ce:"));
    if (errors.contains("ue:")) reading.set_uncorrected_errors(errors.at("ue:"));
  }

  const std::string kfd_ = "/sys/class/kfd/kfd";
  std::vector<pb::HostGpu> gpus_;
  // KFD's id of each of its nodes, as of Open.
  std::vector<std::string> layout_;
};

}  // namespace

std::unique_ptr<Accelerator> MakeAmd() { return std::make_unique<Amd>(); }

}  // namespace muster::agent
