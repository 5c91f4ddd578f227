// Watches a node's GPUs: polls them for use, faults and foreign processes, checks that CUDA starts on them,
// and lets go of those that are out of service. Use it on the event loop's thread; it never blocks.
#pragma once

#include <map>
#include <set>

#include "nodeagent/gpus/helper.h"
#include "nodeagent/gpus/occupants.h"

namespace muster::agent {

class GpuMonitor {
 public:
  // By the GPU's UUID.
  using Holders = std::map<std::string, std::vector<GpuHolder>>;

  struct Listener {
    std::function<Holders()> holders;
    // The scheduler must be told at once: a GPU has become usable or unusable, or has had an error.
    net::Task on_news;
    // The GPUs must be listed again, and Watch be called with the result.
    net::Task on_stale;
    std::function<void(const std::string&)> on_notice;
    std::function<void(const Overuse&)> on_overuse;
  };

  // `confines` says whether a job can open only its own GPUs. The monitor must live until the process ends.
  GpuMonitor(net::EventLoop& loop, const GpuSettings& settings, std::string boot_id, bool confines,
             Listener listener);

  // From now on, watches these GPUs. What is known of those that it watched before stays.
  void Watch(const pb::GpuListing& host, const std::vector<pb::HostGpu>& gpus);
  // The GPUs that are out of service. The monitor lets go of a card once all of its GPUs are, and have no
  // job.
  void SetOut(std::set<std::string> uuids);
  // Calls `done` once there are readings that were begun after this call, and no check of CUDA is under way
  // on any of `uuids`.
  void Refresh(std::set<std::string> uuids, net::Task done);
  // For GPUs on which a job has failed: checks again that CUDA starts, and then calls `done`. Where it does
  // not, the reading has an interruption by then.
  void Recheck(const std::set<std::string>& uuids, net::Task done);

  // The latest readings, by UUID.
  [[nodiscard]] const std::map<std::string, pb::GpuReading>& readings() const { return readings_; }
  // How a process that can open all GPUs must name this one: by its number or, if it has none, by its UUID.
  [[nodiscard]] std::string NumberOf(const std::string& uuid) const;
  [[nodiscard]] bool has_let_go() const;
  // Why the node should take no work at all. Empty if it can.
  [[nodiscard]] const std::string& trouble() const { return trouble_; }

 private:
  struct Watched {
    pb::HostGpu gpu;
    // The newest, after FindOccupants.
    pb::GpuSample sample = {};
    bool is_let_go = false;
    // The sample's wear has become a defect, since the card has been without a job.
    bool is_worn_out = false;
    bool has_holders = false;

    // Whether CUDA has started here, why it has not, and when it is to be tried next.
    bool has_cuda = false;
    std::string cuda_error = {};
    std::optional<Millis> check_at = Millis::min();
    bool check_follows_failure = false;
    std::unique_ptr<GpuHelper> probe = {};
    std::string number = {};
  };
  struct Waiter {
    std::set<std::string> uuids;
    // The first poll whose readings will do.
    uint64_t poll;
    net::Task done;
  };

  void Poll();
  void PollSoon();
  void LetGo(const Holders& holders);
  void InterruptJobsOfMissingGpus(const Holders& holders);
  void OnAnswer(const std::vector<std::string>& uuids, const Result<pb::HelperReply>& reply);
  void OnSamples(const std::vector<std::string>& uuids, std::vector<pb::GpuSample> samples,
                 const Holders& holders);
  void OnBreakdown(const Error& error);
  void FinishPoll();
  void OnEvent(const pb::GpuEvent& event);
  // Brings `readings_` up to date, and tells of news.
  void Publish();
  [[nodiscard]] std::string WhyUnready(const Watched& watched) const;

  [[nodiscard]] bool IsCheckDue(const Watched& watched) const;
  void StartChecks();
  void Probe(Watched& watched, bool by_uuid);
  void OnChecked(Watched& watched, const Result<pb::HelperReply>& reply, bool by_uuid);

  net::EventLoop& loop_;
  const GpuSettings& settings_;
  const std::string boot_id_;
  const bool confines_;
  const Listener listener_;
  net::Timer timer_;
  net::Timer relisting_;

  std::string vendor_;
  // The driver gave the last listing, so a GPU that it lacks is gone.
  bool has_driver_ = false;
  // By UUID, and their UUIDs in the order of the listing.
  std::map<std::string, Watched> gpus_;
  std::vector<std::string> order_;
  std::set<std::string> out_;
  std::map<std::string, pb::GpuReading> readings_;

  std::optional<GpuHelper> helper_;
  // What `helper_` has opened, as its serialised request.
  std::string opened_;
  // Why the GPUs cannot be read before the next call of Watch. Empty if they can.
  std::string breakdown_;
  Millis broke_down_at_ = Millis::min();
  std::string trouble_;
  // The number of the newest poll, and whether that is under way or is to be followed by another at once.
  uint64_t polls_ = 0;
  bool is_polling_ = false;
  bool polls_again_ = false;
  std::vector<Waiter> waiters_;
  std::optional<net::Worker> worker_;
};

}  // namespace muster::agent
