// Which waiting job starts next, and where. Pure: equal calls give equal decisions.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "scheduler/policy/supply.h"

namespace muster::policy {

struct Decision {
  uint64_t job = 0;
  // With an allocation the job has left the queue. Without, this is why it waits, until further notice.
  std::optional<pb::Allocation> allocation = {};
  pb::Reason::Value reason = pb::Reason::NONE;
  std::string message = {};
};

class Policy {
 public:
  virtual ~Policy() = default;

  // `spec` must live for as long as the job is queued. Harmless if it is queued already.
  virtual void Enqueue(uint64_t job, const pb::JobSpec& spec) = 0;
  // Harmless if the job is not queued.
  virtual void Dequeue(uint64_t job) = 0;
  // One decision, which the caller applies to `supply` before it asks again. Cheap when there is none.
  virtual std::optional<Decision> Next(const Supply& supply) = 0;
};

// By priority, then by age. No job passes one that waits for resources, so a large gang cannot starve;
// one that waits for nodes to join or return blocks nobody.
std::unique_ptr<Policy> FirstComeFirstServed();

}  // namespace muster::policy
