#include "client/qualify/outliers.h"

#include <algorithm>
#include <ranges>
#include <set>

#include "common/base/format.h"
#include "common/base/text.h"

namespace muster::qualify {
namespace {

using Measurement = pb::NodeTest::Measurement;
// A node's name, and a GPU's UUID or nothing.
using End = std::pair<std::string, std::string>;

constexpr double kSlowGpu = 0.8;
constexpr double kSlowLink = 0.5;

const pb::Node::Device& GpuAt(const NodesByName& nodes, const End& end) {
  const auto& gpus = nodes.at(end.first).gpus();
  const auto found = std::ranges::find(gpus, end.second, &pb::Node::Device::uuid);
  return found == gpus.end() ? pb::Node::Device::default_instance() : *found;
}

std::string EndText(const NodesByName& nodes, const End& end) {
  return end.second.empty() ? end.first : Format("GPU {} of {}", GpuAt(nodes, end).index(), end.first);
}

// Measurements of one class should have the same speed. Empty if the speed says nothing.
std::string ClassOf(const NodesByName& nodes, const Measurement& each) {
  const pb::Node::Device& gpu = GpuAt(nodes, {each.node(), each.gpu()});
  if (gpu.simulated()) return "";
  if (each.test() == "gpu") return "gpu " + gpu.model();
  const pb::Node::Device& from = GpuAt(nodes, {each.from_node(), each.from_gpu()});
  std::string name = Format("{} {} {}", each.test(), from.model(), gpu.model());
  if (each.test() == "copy")
    return Format("{} {}", name,
                  std::cmp_less(from.index(), gpu.distances_size())
                      ? gpu.distances()[static_cast<int>(from.index())]
                      : 0);
  const auto& here = nodes.at(each.node()).labels();
  const auto& there = nodes.at(each.from_node()).labels();
  for (const char* label : {"nvlink", "switch", "rack"}) {
    if (here.contains(label) && there.contains(label) && here.at(label) == there.at(label))
      return name + " " + label;
  }
  return name;
}

// The upper quartile is the usual speed: among three nodes, one slow node slows two links of three.
void CompareSpeeds(const NodesByName& nodes, pb::NodeTest& test) {
  std::map<std::string, std::vector<Measurement*>> classes;
  for (Measurement& each : *test.mutable_measurements()) {
    each.set_ok(!each.has_error());
    if (each.ok()) classes[ClassOf(nodes, each)].push_back(&each);
  }
  classes.erase("");
  for (auto& [name, alike] : classes) {
    std::ranges::sort(alike, {}, &Measurement::speed);
    const double usual = alike[alike.size() * 3 / 4]->speed();
    for (Measurement* each : alike) {
      each->set_usual_speed(usual);
      each->set_ok(each->speed() >= usual * (each->test() == "gpu" ? kSlowGpu : kSlowLink));
    }
  }
}

std::string TroubleText(const Measurement& bad) {
  return bad.has_error() ? Printable(bad.error())
                         : Format("{}, where {} is usual", SpeedText(bad, bad.speed()),
                                  SpeedText(bad, bad.usual_speed()));
}

void AddFinding(const Measurement& bad, const std::set<std::string>& nodes, const std::string& subject,
                pb::NodeTest& test) {
  pb::Symptom& finding = *test.add_findings();
  finding.set_check(bad.test());
  finding.set_severity(pb::Symptom::PROBLEM);
  finding.mutable_nodes()->Assign(nodes.begin(), nodes.end());
  finding.set_message(Format("{} {}: {}", subject, bad.has_error() ? "failed" : "is slow", TroubleText(bad)));
  const char* for_gpu =
      bad.has_error()
          ? "check that this PyTorch is built for the GPU; if so, `muster node drain --gpu` takes it out"
          : "`muster gpus` shows whether it is throttled; `muster node drain --gpu` takes it out";
  finding.set_fix(
      bad.test() == "link"
          ? "check the cable, the network card and the switch's port; `muster doctor` checks the settings"
      : bad.test() == "copy"
          ? "check the links between the GPUs, and that PCIe's ACS and the IOMMU let them reach each other"
          : for_gpu);
}

// An end all of whose links are bad is named once, in place of each link. But that an end is slow does not
// explain a link that has failed.
void JudgeLinks(const NodesByName& nodes, std::string_view kind, std::set<End> named, pb::NodeTest& test) {
  std::map<End, std::map<End, const Measurement*>> worst;
  for (const Measurement& each : test.measurements()) {
    if (each.test() != kind) continue;
    const End to{each.node(), each.gpu()};
    const End from{each.from_node(), each.from_gpu()};
    for (const Measurement** slot : {&worst[to][from], &worst[from][to]}) {
      if (*slot == nullptr || (*slot)->ok() || (each.has_error() && !(*slot)->has_error())) *slot = &each;
    }
  }
  const auto is_bad = [](const auto& link) { return !link.second->ok(); };
  std::set<End> slow;
  for (const auto& [end, links] : worst) {
    if (links.size() < 2 || !std::ranges::all_of(links, is_bad) || !named.insert(end).second) continue;
    const Measurement& mildest = *std::ranges::min(links | std::views::values, {}, &Measurement::has_error);
    if (!mildest.has_error()) slow.insert(end);
    AddFinding(mildest, {end.first},
               Format("each link of {} to another {}", EndText(nodes, end), kind == "copy" ? "GPU" : "node"),
               test);
  }
  for (const auto& [end, links] : worst) {
    for (const auto& [other, measured] : links) {
      const bool has_failed = measured->has_error();
      const auto explains = [&](const End& each) {
        return named.contains(each) && !(has_failed && slow.contains(each));
      };
      if (measured->ok() || other < end || explains(end) || explains(other)) continue;
      AddFinding(*measured, {end.first, other.first},
                 Format("the link between {} and {}", EndText(nodes, end), EndText(nodes, other)), test);
    }
  }
}

}  // namespace

std::string SpeedText(const Measurement& measurement, double speed) {
  return Format("{:.{}f} {}", speed, speed < 1 ? 3 : 1, measurement.test() == "gpu" ? "TFLOPS" : "GB/s");
}

void FindOutliers(const NodesByName& nodes, pb::NodeTest& test) {
  CompareSpeeds(nodes, test);
  std::set<End> failed;
  for (const Measurement& each : test.measurements()) {
    if (each.test() != "gpu" || each.ok()) continue;
    AddFinding(each, {each.node()}, EndText(nodes, {each.node(), each.gpu()}), test);
    if (each.has_error()) failed.emplace(each.node(), each.gpu());
  }
  for (const char* kind : {"copy", "link"}) JudgeLinks(nodes, kind, failed, test);
}

}  // namespace muster::qualify
