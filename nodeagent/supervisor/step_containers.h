// The containers that a replica's steps ask for. Each lasts as long as the replica, so later steps find it
// ready.
#pragma once

#include <poll.h>

#include <map>
#include <memory>

#include "nodeagent/supervisor/container_layer.h"
#include "nodeagent/supervisor/stage_link.h"
#include "nodeagent/supervisor/step_context.h"

namespace muster::supervisor {

class StepContainers {
 public:
  // A container's files with one set of mounts. It is being made until it has an `exec_env` or a `failure`.
  struct View {
    pb::Container spec;
    std::optional<pb::ExecEnvironment> exec_env;
    std::string failure;
  };

  explicit StepContainers(const StepContext& context) : context_(context) {}

  // Finds the view that `spec` means, or begins to make it.
  Result<std::shared_ptr<const View>> Request(const pb::Container& spec);
  void Watch(std::vector<pollfd>& watched) const;
  // Completes the views that are ready or have failed. One that has failed is forgotten, so that the next
  // step tries again.
  void TakeReports();
  // Whether a step has asked for one.
  [[nodiscard]] bool any() const { return made_ > 0; }
  // Once all steps have ended: as ContainerLayer::Keep, for each container.
  [[nodiscard]] std::vector<std::string> KeepStrayFiles() const;

 private:
  struct Container {
    StageLink stager;
    // The stager makes them one at a time, in this order.
    std::vector<std::shared_ptr<View>> views;
    uint32_t number = 0;
  };

  Status StartStager(const pb::Container& spec, StageLink& stager);

  const StepContext& context_;
  // By name or, without one, by the serialized pb::Container.
  std::map<std::string, Container> containers_;
  // By the container's number. They outlast their stagers.
  std::map<uint32_t, ContainerLayer> layers_;
  uint32_t made_ = 0;
};

}  // namespace muster::supervisor
