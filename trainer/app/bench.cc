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

// In each turn a node talks to at most one other, and all pairs have met after as many turns as there are
// nodes.
void TimePairs(const Options& options, parallel::Group& group) {
  const std::string node = parallel::Variable("MUSTER_NODE");
  const std::vector<std::string> names = group.Gather(group.local_rank() != 0 ? ""
                                                      : node.empty() ? c10::str("rank-", group.rank())
                                                                     : node);
  std::vector<int> firsts;
  for (int rank = 0; rank < group.size(); ++rank) {
    if (!names[rank].empty() && std::ranges::find(names, names[rank]) - names.begin() == rank)
      firsts.push_back(rank);
  }
  const int64_t count = std::ssize(firsts);
  if (count < 2) return;
  const int64_t own = std::ranges::find(firsts, group.rank()) - firsts.begin();
  const int64_t bytes = std::min<int64_t>(options.max_mib, 8) * kMebibyte;
  const at::Tensor times = at::zeros({count, count, 2}, at::kDouble);
  for (int64_t turn = 0; turn < count; ++turn) {
    group.Barrier();
    const int64_t other = (turn + count - own) % count;
    if (own == count || other == own) continue;
    times[own][other][0] = TimeLink(group, firsts[other], 8, options.rounds);
    times[own][other][1] = TimeLink(group, firsts[other], bytes, std::min<int64_t>(options.rounds, 3));
  }
  const at::Tensor shared = times.to(group.device());
  group.StartSum(shared)();
  times.copy_(shared);
  const auto all = times.accessor<double, 3>();
  std::vector<Pair> pairs;
  for (int64_t a = 0; a < count; ++a) {
    for (int64_t b = a + 1; b < count; ++b)
      pairs.push_back({names[firsts[a]] + " " + names[firsts[b]], all[a][b][0],
                       static_cast<double>(bytes) / all[a][b][1]});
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
