#include <algorithm>

#include "client/cli/cluster/commands.h"
#include "client/requests/gpu_text.h"
#include "client/term/terminal.h"
#include "common/base/format.h"
#include "common/base/text.h"
#include "jobspec/model/hostlist.h"

namespace muster::cli {
namespace {

using Device = pb::Node::Device;

Table::Cell DeviceCell(const Device& gpu) {
  Style style = gpu.state() == Device::FREE ? Style::kGood : Style::kBad;
  if (gpu.state() == Device::ALLOCATED || gpu.state() == Device::FOREIGN) style = Style::kBusy;
  return {Device::State_Name(gpu.state()), style};
}

std::string NoteText(const pb::Node& node, const Device& gpu) {
  const pb::GpuReading& reading = gpu.reading();
  std::vector<std::string> notes;
  if (node.state() != pb::NodeState::READY) {
    notes.push_back("its node is " + Lower(pb::NodeState::Value_Name(node.state())));
  }
  if (const std::string remark = client::RemarkOn(gpu); !remark.empty()) notes.push_back(remark);
  if (gpu.state() != Device::FAULTY && reading.has_last_xid()) {
    notes.push_back(Format("last Xid {}", reading.last_xid()));
  }
  if (gpu.state() != Device::FAULTY && reading.uncorrected_errors() > 0)
    notes.push_back(Count(reading.uncorrected_errors(), "uncorrectable memory error"));
  if (reading.corrected_errors() > 0) {
    notes.push_back(Count(reading.corrected_errors(), "corrected memory error"));
  }
  return Join(notes, "; ");
}

std::vector<Table::Cell> Row(const pb::Node& node, const Device& gpu) {
  const pb::GpuReading& reading = gpu.reading();
  const auto known = [](bool has, std::string text) { return has ? std::move(text) : "-"; };
  const auto gibibytes = [](uint64_t mib) { return Format("{:.1f}", static_cast<double>(mib) / 1024); };
  return {
      node.name(),
      std::to_string(gpu.index()),
      gpu.model(),
      DeviceCell(gpu),
      known(gpu.has_job(), client::JobsOn(gpu)),
      known(!gpu.user().empty(), client::UsersOn(gpu)),
      known(reading.has_utilization_percent(), Format("{}%", reading.utilization_percent())),
      known(gpu.memory_mib() > 0,
            Format("{}/{} GiB", known(reading.has_memory_used_mib(), gibibytes(reading.memory_used_mib())),
                   gibibytes(gpu.memory_mib()))),
      known(reading.has_temperature_c(), Format("{} C", reading.temperature_c())),
      known(reading.has_power_w(), Format("{} W", reading.power_w())),
      NoteText(node, gpu)};
}

Result<int> Gpus(const ParsedFlags& given) {
  MUSTER_ASSIGN(const std::vector<std::string> names,
                given.words.empty() ? given.words : ExpandHostList(Join(given.words, ",")));
  MUSTER_ASSIGN(client::Client client, Connect());
  MUSTER_ASSIGN(const pb::ListNodesResponse listing, client::ListAllNodes(client));
  for (const std::string& name : names) {
    if (std::ranges::count(listing.nodes(), name, &pb::Node::name) == 0) {
      return Error{ErrorCode::kNotFound, "there is no node " + Quoted(name), "`muster nodes` lists them"};
    }
  }
  pb::Node all;
  Table table({"NODE", "GPU", "MODEL", "STATE", "JOB", "USER", "USE", "MEMORY", "TEMP", "POWER", "NOTE"});
  for (const pb::Node& node : listing.nodes()) {
    if (!names.empty() && std::ranges::count(names, node.name()) == 0) continue;
    all.mutable_gpus()->MergeFrom(node.gpus());
    for (const Device& gpu : node.gpus()) table.Add(Row(node, gpu));
  }
  given.Has("json") ? PrintJson(all, "gpus") : Print(table.Text());
  return 0;
}

}  // namespace

std::vector<Command> GpuCommands() {
  return {{.name = "gpus",
           .summary = "List the GPUs: who has each, and how it is used",
           .usage = {"[OPTIONS] [NODE...]"},
           .run = Gpus,
           .details =
               "A FOREIGN GPU is in use by something that Muster did not start, and gets no job meanwhile.\n"
               "--json adds UUIDs, driver, memory errors and closeness."}};
}

}  // namespace muster::cli
