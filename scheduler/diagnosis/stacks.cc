#include "scheduler/diagnosis/stacks.h"

#include <algorithm>
#include <map>
#include <set>

#include "common/base/format.h"
#include "common/base/text.h"
#include "jobspec/model/array.h"
#include "jobspec/model/hostlist.h"

namespace muster::diagnosis {
namespace {

constexpr int kMostListed = 8;
constexpr size_t kNamesWidth = 200;

using Members = std::vector<const pb::Stack*>;

bool IsSamePlace(const pb::Stack& a, const pb::Stack& b) {
  // Frames are aligned, and stacks begin at random.
  constexpr uint64_t kSlack = 128;
  return a.stopped() == b.stopped() && std::ranges::equal(a.frames(), b.frames()) &&
         std::max(a.depth(), b.depth()) - std::min(a.depth(), b.depth()) <= kSlack;
}

// In a collective, or waiting for another thread, which is how one looks from outside.
bool IsWaiting(const pb::Stack& stack) {
  const std::string top = stack.frames().empty() ? "" : stack.frames(0);
  return !stack.stopped() &&
         std::ranges::any_of(
             std::array{"futex", "distributed_c10d.py", "_engine_run_backward", "synchronize"},
             [&](const char* word) { return top.find(word) != std::string::npos; });
}

const pb::Stack* FindOdd(const std::vector<Members>& groups, const GpuWaits& gpu_waits) {
  const auto only = [&](const auto& qualifies) -> const pb::Stack* {
    if (std::ranges::count_if(groups, qualifies) != 1) return nullptr;
    const Members& group = *std::ranges::find_if(groups, qualifies);
    return group.size() == 1 ? group[0] : nullptr;
  };
  if (groups.size() < 2) return nullptr;
  if (const pb::Stack* stopped = only([](const Members& group) { return group[0]->stopped(); }))
    return stopped;
  if (const pb::Stack* alone = only([](const Members& group) { return group.size() == 1; })) return alone;
  // NCCL's calls return at once, so a rank waits wherever it next needs its GPU. Only the GPU tells.
  if (gpu_waits.any)
    return only([&](const Members& group) { return group[0]->worker() == gpu_waits.awaited_worker; });
  return only([](const Members& group) { return !IsWaiting(*group[0]); });
}

void AddLinks(const std::vector<pb::BrokenLink>& links, pb::Stacks& result) {
  std::map<std::string, size_t> parts;
  for (const pb::BrokenLink& link : links) {
    ++parts[link.from()];
    ++parts[link.to()];
    if (result.broken_links_size() < kMostListed) *result.add_broken_links() = link;
  }
  std::erase_if(parts, [&](const auto& entry) { return entry.second < links.size(); });
  if (parts.size() == 1) result.set_cut_off(parts.begin()->first);
}

}  // namespace

pb::Stacks GroupStacks(std::vector<pb::Stack> stacks, const std::vector<pb::BrokenLink>& broken_links,
                       const GpuWaits& gpu_waits) {
  std::ranges::sort(stacks, {}, &pb::Stack::worker);
  std::vector<Members> groups;
  for (const pb::Stack& stack : stacks) {
    const auto group =
        std::ranges::find_if(groups, [&](const Members& members) { return IsSamePlace(*members[0], stack); });
    (group == groups.end() ? groups.emplace_back() : *group).push_back(&stack);
  }
  std::ranges::stable_sort(groups, {}, &Members::size);
  pb::Stacks result;
  // Stacks of two kinds cannot be compared.
  const auto spied = std::ranges::count_if(stacks, &pb::Stack::from_py_spy);
  const pb::Stack* odd = FindOdd(groups, gpu_waits);
  if (odd != nullptr && (odd->stopped() || spied == 0 || spied == std::ssize(stacks)))
    *result.mutable_odd() = *odd;
  result.set_more_groups(std::max<int64_t>(std::ssize(groups) - kMostListed, 0));
  groups.resize(groups.size() - result.more_groups());
  for (const Members& members : groups) {
    std::set<uint32_t> workers;
    std::set<std::string> nodes;
    for (const pb::Stack* member : members) {
      workers.insert(member->worker());
      nodes.insert(member->node());
    }
    pb::Stacks::Group& group = *result.add_groups();
    group.set_count(members.size());
    group.set_workers(
        Shorten(jobspec::FormatIndices(std::vector(workers.begin(), workers.end())), kNamesWidth));
    group.set_nodes(Shorten(CompressHostList(std::vector(nodes.begin(), nodes.end())), kNamesWidth));
    *group.mutable_stack() = *members[0];
  }
  AddLinks(broken_links, result);
  return result;
}

void Explain(const pb::Stacks& stacks, pb::Finding& stall) {
  std::string& message = *stall.mutable_message();
  if (!stacks.cut_off().empty()) {
    stall.set_node(stacks.cut_off());
    message += Format("; {} is cut off from its peers", stacks.cut_off());
  } else if (!stacks.broken_links().empty()) {
    stall.set_node(stacks.broken_links(0).from());
    message += Format("; {} cannot reach {}", stall.node(), stacks.broken_links(0).to());
  } else if (stacks.has_odd()) {
    stall.set_rank(stacks.odd().rank());
    stall.set_node(stacks.odd().node());
    message +=
        Format("; rank {} on {} {}", stacks.odd().worker(), stall.node(),
               stacks.odd().stopped() ? "has been stopped by a signal" : "is not where the others are");
  }
}

}  // namespace muster::diagnosis
