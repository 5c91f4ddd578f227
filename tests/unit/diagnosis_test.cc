// Hangs, stragglers and known errors of jobs on GPUs, and the outliers of `muster node test`.

#include <functional>

#include "client/qualify/outliers.h"
#include "common/base/format.h"
#include "nodeagent/contract/processes.h"
#include "scheduler/diagnosis/signatures.h"
#include "scheduler/diagnosis/stragglers.h"
#include "tests/support.h"

namespace muster::diagnosis {
namespace {

using std::chrono::seconds;

// A gang with eight ranks and GPUs on each node, which reports every three seconds.
struct ModelGang {
  explicit ModelGang(uint32_t nodes) : samples(nodes), gpus(size_t{nodes} * 8) {
    for (uint32_t rank = 0; rank < gpus.size(); ++rank) samples[rank / 8].add_workers()->set_rank(rank);
    SetGpus(100, 40);
  }

  void SetGpus(uint32_t busy_percent, uint32_t memory_percent) {
    for (pb::GpuReading& gpu : gpus) {
      gpu.set_utilization_percent(busy_percent);
      gpu.set_memory_busy_percent(memory_percent);
      gpu.set_processes(1);
      gpu.set_clock_mhz(1980);
    }
  }

  // Every rank keeps a core busy. `more` adds to the first node's sample.
  void Run(
      seconds length, const std::function<void(pb::ActivitySample&)>& more = [](pb::ActivitySample&) {}) {
    for (const Millis end = now + length; now < end;) {
      now += seconds(3);
      more(samples[0]);
      std::vector<ReplicaActivity> activities;
      for (size_t node = 0; node < samples.size(); ++node) {
        samples[node].set_taken_ms(now.count());
        for (auto& worker : *samples[node].mutable_workers()) worker.set_looks(worker.looks() + 1);
        samples[node].set_cpu_ms(samples[node].cpu_ms() + 24'000);
        activities.push_back({.sample = &samples[node], .shares_gpu = shares});
        for (size_t gpu = 0; gpu < 8; ++gpu) activities.back().gpus.push_back(&gpus[8 * node + gpu]);
      }
      detector.Observe(activities, now);
      stragglers.Observe(activities, now, seconds(60));
    }
  }

  std::vector<pb::ActivitySample> samples;
  std::vector<pb::GpuReading> gpus;
  bool shares = false;
  Millis now{};
  StallDetector detector;
  Stragglers stragglers;
};

TEST(Hangs, AreSeenThoughRanksPollTheirStoreAndASidecarReadsNowAndThen) {
  ModelGang gang(512);
  gang.Run(seconds(30));
  EXPECT_EQ(gang.detector.stall(), Millis(0));
  gang.SetGpus(100, 1);
  gang.Run(seconds(600), [&](pb::ActivitySample& sample) {
    const uint64_t polls = 3 * gang.gpus.size();
    const uint64_t sidecar = gang.now.count() % 30'000 == 0 ? 200'000 : 0;
    sample.set_io_bytes(sample.io_bytes() + sidecar +
                        supervisor::BytesOfWork({}, {.bytes = 33 * polls, .calls = 2 * polls}));
  });
  EXPECT_GE(gang.detector.stall(), seconds(540));
}

TEST(Hangs, AtNcclsStartAreSeenLaterAndLoadingDataIsNone) {
  ModelGang gang(2);
  gang.SetGpus(0, 0);
  gang.Run(seconds(900),
           [](pb::ActivitySample& sample) { sample.set_io_bytes(sample.io_bytes() + 1'000'000); });
  EXPECT_EQ(gang.detector.stall(), Millis(0));
  gang.Run(seconds(900));
  EXPECT_EQ(gang.detector.stall(), seconds(300));
  for (pb::GpuReading& gpu : gang.gpus) gpu.set_processes(0);
  gang.Run(seconds(900));
  EXPECT_EQ(gang.detector.stall(), Millis(0));
}

// The readings are an H200's.
TEST(Hangs, AreToldFromWorkThatFitsInTheCache) {
  const auto stalls = [](uint32_t watts, std::optional<double> arithmetic) {
    ModelGang gang(1);
    gang.SetGpus(100, 0);
    for (pb::GpuReading& gpu : gang.gpus) {
      gpu.set_power_w(watts);
      gpu.set_power_limit_w(700);
      if (arithmetic) gpu.set_arithmetic_percent(*arithmetic);
    }
    gang.Run(seconds(60));
    return gang.detector.stall() > Millis(0);
  };
  EXPECT_TRUE(stalls(122, 0));
  EXPECT_TRUE(stalls(122, std::nullopt));
  EXPECT_FALSE(stalls(210, 7.1));
  EXPECT_FALSE(stalls(581, std::nullopt));
}

TEST(Hangs, AreNotGuessedForOneProcessOnACardWithoutCounters) {
  const ModelGang gang(1);
  pb::GpuReading gpu = gang.gpus[0];
  gpu.set_memory_busy_percent(0);
  const pb::ActivitySample alone;
  const std::vector<ReplicaActivity> pair(2, {.sample = &alone, .gpus = {&gpu}});
  EXPECT_TRUE(Spins(gpu, pair));
  EXPECT_FALSE(Spins(gpu, std::span(pair).first(1)));
}

TEST(Hangs, AreNotReadFromAGpuThatOthersUseToo) {
  ModelGang gang(1);
  gang.shares = true;
  gang.SetGpus(100, 0);
  gang.Run(seconds(900));
  EXPECT_EQ(gang.detector.stall(), Millis(0));
}

TEST(Stragglers, AThrottledGpuIsOneAndAGangAtItsPowerLimitHasNone) {
  ModelGang gang(2);
  for (pb::GpuReading& gpu : gang.gpus) gpu.set_throttled_by("its power limit");
  gang.gpus[3].set_clock_mhz(1700);
  gang.Run(seconds(120));
  EXPECT_EQ(gang.stragglers.found(), nullptr);
  gang.gpus[11].set_clock_mhz(700);
  gang.gpus[11].set_throttled_by("heat");
  gang.Run(seconds(120));
  ASSERT_NE(gang.stragglers.found(), nullptr);
  EXPECT_EQ(gang.stragglers.found()->rank, 11);
  EXPECT_THAT(gang.stragglers.found()->evidence, testing::HasSubstr("700 MHz by heat"));
}

TEST(Signatures, TellTheKindsOfErrorOfCudaHipAndNccl) {
  const std::string nccl =
      "DistBackendError: NCCL error in: NCCLUtils.cpp:94, ncclSystemError\nLast error:\n";
  const std::vector<std::pair<std::string, std::string>> kinds = {
      {"Unexpected error from cudaGetDeviceCount(). Error 802: system not yet initialized", "GPU"},
      {"Error 803: system has unsupported display driver / cuda driver combination", "GPU"},
      {"Error 804: forward compatibility was attempted on non supported HW", "GPU"},
      {"The NVIDIA driver on your system is too old (found version 12020).", "GPU"},
      {"RuntimeError: No CUDA GPUs are available", "GPU"},
      {"RuntimeError: No HIP GPUs are available", "GPU"},
      {"CUDA unknown error - this may be due to an incorrectly set up environment", "GPU"},
      {"CUDA error: Invalid access of peer GPU memory over nvlink or a hardware error", "GPU"},
      {nccl + "Failed to bind NVLink SHARP (NVLS) Multicast memory of size 2097152", "GPU"},
      {nccl + "P2P is disabled between NVLINK connected GPUs 1 and 0", "GPU"},
      {nccl + "MNNVL (cliqueSize 8) is available but not working on this system.", "GPU"},
      {nccl + "Failed to CUDA calloc 10485760 bytes", "MEMORY"},
      {nccl + "Cuda failure 2 'out of memory'", "MEMORY"},
      {"cupy.cuda.memory.OutOfMemoryError: Out of memory allocating 8,796,093,022,208 bytes", "MEMORY"},
      {"torch.OutOfMemoryError: HIP out of memory. Tried to allocate 2.00 GiB", "MEMORY"},
      {nccl + "Call to ibv_reg_mr failed with error Cannot allocate memory", "NETWORK"},
      {nccl + "Call to ibv_modify_qp failed with 110 Connection timed out", "NETWORK"},
      {"ncclRemoteError\nNET/IB: Got completion from peer 10.0.0.2<4711> with status=12", "NETWORK"},
      {"DistBackendError: NCCL communicator was aborted on rank 3.", "follows"},
      {"DistStoreError: wait timeout after 600000ms", "follows"},
      {"Received a dump signal due to a collective timeout from rank 5", "follows"},
      {"[3] is setting up NCCL communicator and retrieving ncclUniqueId from [0]", "follows"},
      {"ProcessGroupNCCL's watchdog got stuck for 480 seconds", "follows"},
      {"RendezvousConnectionError: The connection to the C10d store has failed.", "follows"},
      {"CUDA error: invalid device ordinal", "CODE"},
      {"CUDA error: no kernel image is available for execution on the device", "CODE"},
      {"CUDA error: device-side assert triggered", "CODE"},
      {"CUDA error: an illegal memory access was encountered", "CODE"},
      {nccl + "Duplicate GPU detected : rank 0 and rank 1 both on CUDA device 1000", "CODE"},
      {"ValueError: the loss of step 802 is nan", "none"}};
  for (const auto& [text, kind] : kinds) {
    const Signature* found = Match(text, {});
    EXPECT_EQ(found == nullptr ? "none"
              : found->follows ? "follows"
                               : pb::Fault::Value_Name(found->fault),
              kind)
        << text;
  }
}

// Four nodes of two GPUs, with each link measured on both rails. `change` spoils some measurements.
std::vector<std::string> OutliersWith(const std::function<void(pb::NodeTest::Measurement&)>& change) {
  qualify::NodesByName nodes;
  pb::NodeTest test;
  for (const std::string node : {"a", "b", "c", "d"}) {
    for (uint32_t index = 0; index < 2; ++index) {
      pb::Node::Device& gpu = *nodes[node].add_gpus();
      gpu.set_index(index);
      gpu.set_uuid(Format("{}{}", node, index));
      gpu.set_model(node == "d" ? "A100" : "H100");
      for (const std::string from : {"a", "b", "c", "d"}) {
        pb::NodeTest::Measurement& each = *test.add_measurements();
        each.set_test(from == node ? "gpu" : "link");
        each.set_node(node);
        each.set_gpu(gpu.uuid());
        each.set_from_node(from);
        each.set_from_gpu(Format("{}{}", from, index));
        each.set_speed(from != node ? 48 : node == "d" ? 250 : 650);
        change(each);
      }
    }
  }
  qualify::FindOutliers(nodes, test);
  std::vector<std::string> messages;
  for (const pb::Symptom& finding : test.findings()) messages.push_back(finding.message());
  return messages;
}

TEST(Outliers, ASlowEndDoesNotHideALinkThatHasFailed) {
  using testing::StartsWith;
  EXPECT_THAT(OutliersWith([](auto& each) {
                if (each.from_gpu() != "c0" || each.test() != "link") return;
                each.set_speed(12);
                if (each.node() == "a") each.set_error("no route");
              }),
              testing::ElementsAre(StartsWith("each link of GPU 0 of c to another node is slow"),
                                   StartsWith("the link between GPU 0 of a and GPU 0 of c failed")));
}

TEST(Outliers, AreThoseSlowerThanTheirLikesAndACommonEndIsNamedOnce) {
  using testing::ElementsAre;
  EXPECT_THAT(OutliersWith([](auto&) {}), ElementsAre());
  EXPECT_THAT(
      OutliersWith([](auto& each) {
        if (each.gpu() == "b1" && each.test() == "gpu") each.set_speed(500);
        if (each.from_gpu() == "c0" && each.test() == "link") each.set_speed(12);
        if (each.gpu() == "a1" && each.from_node() == "d") each.set_error("timed out");
      }),
      ElementsAre("GPU 1 of b is slow: 500.0 TFLOPS, where 650.0 TFLOPS is usual",
                  "each link of GPU 0 of c to another node is slow: 12.0 GB/s, where 48.0 GB/s is usual",
                  "the link between GPU 1 of a and GPU 1 of d failed: timed out"));
}

}  // namespace
}  // namespace muster::diagnosis
