// Measures how much floating-point work an NVIDIA card does. Data-centre cards count it from Hopper on.
#pragma once

#include <memory>
#include <optional>

#include "nodeagent/gpus/nvml.h"

namespace muster::nvml {

class ArithmeticMeter {
 public:
  // The load of the busiest unit since the last call, in percent. None at the first call, or if the card
  // does not count it.
  std::optional<double> Read(const Api& api, Device card);
  // Makes the next call of Read a first one.
  void Forget() { last_.reset(); }

 private:
  std::shared_ptr<OpaqueCounters> last_;
};

}  // namespace muster::nvml
