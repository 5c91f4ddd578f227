#include "nodeagent/supervisor/freezer.h"

#include <algorithm>
#include <csignal>
#include <utility>

#include "nodeagent/contract/descendants.h"

namespace muster::supervisor {

void Freezer::Freeze() {
  // A process may fork between the listing and its signal.
  for (bool found_any = true; found_any;) {
    found_any = false;
    for (const ProcessFacts& process : OwnDescendants({})) {
      if (!seen_.insert(process.pid).second || process.state == 'T') continue;
      SignalProcess(frozen_.emplace_back(process), SIGSTOP);
      found_any = true;
    }
  }
}

bool Freezer::Thaw() {
  std::ranges::reverse(frozen_);
  for (const ProcessFacts& process : frozen_) SignalProcess(process, SIGCONT);
  seen_.clear();
  return !std::exchange(frozen_, {}).empty();
}

}  // namespace muster::supervisor
