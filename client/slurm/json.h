// What --json prints in Slurm's commands.
#pragma once

#include "client/slurm/partitions.h"
#include "client/slurm/step_rows.h"
#include "proto/slurm_output.pb.h"
#include "proto/upkeep_api.pb.h"

namespace muster::slurm {

// Programs choose the keys that they expect by the version, so these two belong together.
inline constexpr std::string_view kImitatedVersion = "23.02.0";
inline constexpr std::string_view kJsonSchema = "v0.0.39";

// An object with "meta", "errors", "warnings" and a list of records.
class JsonListing {
 public:
  // `key` is that of the list.
  explicit JsonListing(std::string key) : key_(std::move(key)) {}

  void Add(const google::protobuf::Message& record);
  [[nodiscard]] std::string Text() const;

 private:
  std::string key_;
  std::string records_;
};

pb::slurm::Job ToOutput(const pb::Job& job);
pb::slurm::Step ToOutput(const Row& step);
pb::slurm::Node ToOutput(const pb::Node& node, const Partitions& partitions);
pb::slurm::Partition ToOutput(const pb::Queue& queue, const Partitions& partitions);
pb::slurm::Reservation ToOutput(const pb::ReservationView& view);
// `nodes` are alike in all but their names and what is allocated.
pb::slurm::NodeGroup ToOutput(const std::vector<const pb::Node*>& nodes, const pb::Queue& queue,
                              const Partitions& partitions);
// For sacct. `rows` are a job's own, and then its steps'.
pb::slurm::Account AccountJson(std::span<const Row> rows);

}  // namespace muster::slurm
