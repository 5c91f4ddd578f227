#include "nodeagent/watch/process_scan.h"

#include <algorithm>
#include <array>

#include "common/base/format.h"
#include "common/base/text.h"
#include "nodeagent/contract/replica_dir.h"

namespace muster::agent {
namespace {

using supervisor::NumberIn;
using supervisor::ReadProcess;
using supervisor::ReadProcFile;
using supervisor::ValueIn;

// A variable that only one launcher sets, and that with the rank which it gives.
constexpr auto kRankSources =
    std::to_array<std::pair<const char*, const char*>>({{"TORCHELASTIC_ERROR_FILE", "RANK"},
                                                        {"LOCAL_RANK", "RANK"},
                                                        {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_RANK"},
                                                        {"SLURM_STEP_ID", "SLURM_PROCID"},
                                                        {"MUSTER_RANK", "MUSTER_RANK"}});
// They only wait for their children.
constexpr auto kWrappers = std::to_array<std::string_view>(
    {"bash", "catatonit", "conda", "conmon", "dash", "env", "muster", "muster-agent", "podman", "poetry",
     "sh", "tee", "time", "timeout", "uv", "zsh"});

}  // namespace

const std::map<pid_t, ProcessScan::Family>& ProcessScan::Count(const std::set<pid_t>& supervisors) {
  std::erase_if(families_, [&](const auto& entry) { return !supervisors.contains(entry.first); });
  for (const pid_t supervisor : supervisors) {
    // An earlier scan may have classified a new supervisor's processes as belonging to no replica.
    if (families_.try_emplace(supervisor).second)
      std::erase_if(processes_, [&](const auto& entry) {
        return entry.second.supervisor == 0 && entry.first >= supervisor;
      });
  }
  const Millis now = net::MonotonicNow();
  const Millis span = now - std::exchange(counted_at_, now);
  std::vector<pid_t> present = supervisor::ListProcesses();
  std::ranges::sort(present);
  std::erase_if(processes_,
                [&](const auto& entry) { return !std::ranges::binary_search(present, entry.first); });
  for (const pid_t pid : present) {
    if (families_.contains(Classify(pid, supervisors).supervisor)) Update(pid, processes_.at(pid), span);
  }
  ChooseWorkers();
  return families_;
}

const ProcessScan::Member& ProcessScan::Classify(pid_t pid, const std::set<pid_t>& supervisors) {
  const auto [entry, is_new] = processes_.try_emplace(pid);
  const auto facts = is_new ? ReadProcess(pid) : std::nullopt;
  if (!facts || facts->parent == 0) return entry->second;
  const Member parent =
      supervisors.contains(facts->parent) ? Member{facts->parent} : Classify(facts->parent, supervisors);
  return entry->second = {parent.supervisor, parent.depth + 1};
}

void ProcessScan::Update(pid_t pid, Member& member, Millis span) {
  const auto facts = ReadProcess(pid);
  if (!facts) return;
  const supervisor::IoCounts before = std::exchange(member.io, supervisor::ReadIoCounts(pid));
  Family& family = families_.at(member.supervisor);
  const uint64_t used = facts->cpu_ms - std::min(std::exchange(member.cpu_ms, facts->cpu_ms), facts->cpu_ms);
  if (facts->state == 'Z') member.source.reset();
  // Its environment changes only when it becomes another program.
  const bool is_known = std::exchange(member.name, facts->name) == facts->name && member.source;
  const std::string environment = is_known ? "" : ReadProcFile(pid, "environ");
  // What a waiter for the next attempt does is no progress of this one.
  if (ValueIn(environment, Format("{}=", supervisor::kWaitingVariable), '\0')) return;
  // Many processes that only wait would add up to one that works.
  if (std::cmp_greater_equal(20 * used, span.count())) family.cpu_ms += used;
  family.io_bytes += BytesOfWork(before, member.io);
  if (is_known) return;
  const auto* const source = std::ranges::find_if(kRankSources, [&](const auto& each) {
    return ValueIn(environment, Format("{}=", each.first), '\0').has_value();
  });
  if (source == kRankSources.end()) return;
  member.source = static_cast<int>(source - kRankSources.begin());
  member.rank = static_cast<uint32_t>(NumberIn(environment, "MUSTER_RANK=", '\0'));
  member.worker = static_cast<uint32_t>(NumberIn(environment, Format("{}=", source->second), '\0'));
}

// For each rank the topmost process that is no wrapper: below it lie its data loaders.
void ProcessScan::ChooseWorkers() {
  using Order = std::tuple<bool, int, pid_t>;
  std::map<pid_t, std::map<int, std::map<uint32_t, Order>>> best;
  for (const auto& [pid, member] : processes_) {
    if (!member.source) continue;
    const bool wraps = std::ranges::count(kWrappers, member.name) != 0;
    const Order order(wraps, member.depth, pid);
    Order& chosen = best[member.supervisor][*member.source].try_emplace(member.worker, order).first->second;
    chosen = std::min(chosen, order);
  }
  for (auto& [supervisor, family] : families_) {
    family.workers.clear();
    if (!best.contains(supervisor)) continue;
    for (const auto& [worker, order] : best.at(supervisor).begin()->second)
      family.workers.push_back({std::get<2>(order), processes_.at(std::get<2>(order)).rank, worker});
  }
}

}  // namespace muster::agent
