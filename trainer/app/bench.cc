#include <ATen/ATen.h>

#include <algorithm>
#include <span>

#include "app/train.h"
#include "parallel/reducers.h"

namespace trainer {
namespace {

constexpr int64_t kMebibyte = 1 << 20;

// The median, after a round that opens connections.
double Seconds(int64_t rounds, const std::function<void()>& prepare, const std::function<void()>& work) {
  std::vector<double> times;
  for (int64_t round = 0; round <= rounds; ++round) {
    prepare();
    const auto start = std::chrono::steady_clock::now();
    work();
    if (round > 0)
      times.push_back(std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

void TimeSums(const Options& options, parallel::Group& group, const char* name,
              const parallel::Summer& summer) {
  const at::ScalarType type = options.type == "fp32"   ? at::kFloat
                              : options.type == "bf16" ? at::kBFloat16
                                                       : at::kHalf;
  for (int64_t wanted = 1024, bytes = 0; bytes < options.max_mib * kMebibyte; wanted *= 16) {
    bytes = std::min(wanted, options.max_mib * kMebibyte);
    const at::Tensor values = at::empty({bytes / static_cast<int64_t>(at::elementSize(type))},
                                        at::dtype(type).device(group.device()));
    // At most 8 ranks add something, so that even bf16 has the sum exactly.
    const auto prepare = [&] {
      values.fill_(group.rank() < 8 ? group.rank() + 1 : 0);
      group.Barrier();
    };
    const double own = Seconds(options.rounds, prepare, [&] {
      summer(values)();
      values[0].item<float>();
    });
    const int adding = std::min(group.size(), 8);
    if (!values.eq(adding * (adding + 1) / 2).all().item<bool>())
      throw std::runtime_error(c10::str("rank ", group.rank(), " got a wrong sum over ", name));
    const auto seconds = group.Gather(at::full({1}, own, at::kDouble)).max().item<double>();
    if (group.rank() == 0)
      std::printf("%-9s %12ld %10.3f %10.1f\n", name, bytes, 1e3 * seconds,
                  static_cast<double>(bytes) / seconds / 1e6);
    std::fflush(stdout);
  }
}

// For one way: half of the time there and back.
double TimeLink(parallel::Group& group, int peer, int64_t bytes, int64_t rounds) {
  const at::Tensor message = at::zeros({bytes}, at::dtype(at::kByte).device(group.device()));
  const auto exchange = [&] {
    if (group.rank() < peer) group.Send(message, peer);
    group.Receive(message, peer);
    if (group.rank() > peer) group.Send(message, peer);
    message[0].item<int>();
  };
  return Seconds(rounds, [] {}, exchange) / 2;
}

struct Pair {
  std::string nodes;
  double latency;
  double bandwidth;
};

void PrintPairs(std::vector<Pair> pairs) {
  constexpr size_t kMostShown = 100;
  std::ranges::sort(pairs, {}, &Pair::bandwidth);
  const double usual = pairs[pairs.size() / 2].bandwidth;
  std::printf("\n%-32s %10s %10s\n", "PAIR, SLOWEST FIRST", "MS", "MB/S");
  for (const Pair& pair : std::span(pairs).first(std::min(pairs.size(), kMostShown))) {
    std::printf("%-32s %10.3f %10.1f%s\n", pair.nodes.c_str(), 1e3 * pair.latency, pair.bandwidth / 1e6,
                pair.bandwidth < usual / 2 ? "  SLOW" : "");
  }
  std::printf("pairs=%zu slowest_mb_per_second=%.1f median_mb_per_second=%.1f\n", pairs.size(),
              pairs[0].bandwidth / 1e6, usual / 1e6);
}

// The ranks on each node, in the order of their first ranks.
std::vector<std::pair<std::string, std::vector<int>>> RanksByNode(parallel::Group& group) {
  const std::string node = parallel::Variable("MUSTER_NODE");
  const std::vector<std::string> names =
      group.Gather(node.empty() ? c10::str("rank-", group.rank() - group.local_rank()) : node);
  std::vector<std::pair<std::string, std::vector<int>>> nodes;
  for (int rank = 0; rank < group.size(); ++rank) {
    auto known = std::ranges::find(nodes, names[rank], [](const auto& each) { return each.first; });
    if (known == nodes.end()) known = nodes.insert(known, {names[rank], {}});
    known->second.push_back(rank);
  }
  return nodes;
}

// In each turn a node talks to at most one other, and all pairs have met after as many turns as there are
// nodes. NCCL uses the network card nearest to each GPU, so each local rank meets its like, one after the
// other.
void TimePairs(const Options& options, parallel::Group& group) {
  const auto nodes = RanksByNode(group);
  const int64_t count = std::ssize(nodes);
  if (count < 2) return;
  int64_t own = 0;
  int64_t rails = INT64_MAX;
  for (int64_t at = 0; at < count; ++at) {
    rails = std::min(rails, std::ssize(nodes[at].second));
    if (std::ranges::count(nodes[at].second, group.rank()) != 0) own = at;
  }
  // A fast network needs a long message to hide the wait for the GPU.
  const int64_t bytes = (group.device().is_cuda() ? 256 : std::min<int64_t>(options.max_mib, 8)) * kMebibyte;
  const at::Tensor times = at::zeros({count, count, rails, 2}, at::kDouble);
  for (int64_t turn = 0; turn < count * rails; ++turn) {
    group.Barrier();
    const int64_t rail = turn % rails;
    const int64_t other = (turn / rails + count - own) % count;
    if (other == own || nodes[own].second[rail] != group.rank()) continue;
    const int peer = nodes[other].second[rail];
    times[own][other][rail][0] = TimeLink(group, peer, 8, options.rounds);
    times[own][other][rail][1] = TimeLink(group, peer, bytes, std::min<int64_t>(options.rounds, 3));
  }
  const at::Tensor shared = times.to(group.device());
  group.StartSum(shared)();
  times.copy_(shared);
  const auto all = times.accessor<double, 4>();
  std::vector<Pair> pairs;
  for (int64_t a = 0; a < count; ++a) {
    for (int64_t b = a + 1; b < count; ++b) {
      for (int64_t rail = 0; rail < rails; ++rail) {
        const std::string local_rank = rails > 1 ? c10::str(":", rail) : "";
        pairs.push_back({c10::str(nodes[a].first, local_rank, " ", nodes[b].first, local_rank),
                         all[a][b][rail][0], static_cast<double>(bytes) / all[a][b][rail][1]});
      }
    }
  }
  if (group.rank() == 0) PrintPairs(std::move(pairs));
}

}  // namespace

int Bench(const Options& options, parallel::Group& group) {
  if (group.backend() == "nothing")
    throw std::runtime_error(
        "there is only one rank; start it as: muster run --nodes 2 -- muster-trainer bench");
  if (group.rank() == 0) std::printf("%-9s %12s %10s %10s\n", "OVER", "BYTES", "MS", "MB/S");
  TimeSums(options, group, group.backend().c_str(),
           [&](at::Tensor values) { return group.StartSum(std::move(values)); });
  if (const parallel::Summer reducers = parallel::ConnectToReducers(group))
    TimeSums(options, group, "reducers", reducers);
  if (!options.skip_pairs) TimePairs(options, group);
  group.Barrier();
  return 0;
}

}  // namespace trainer
