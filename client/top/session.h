// `muster top`.
#pragma once

#include <functional>

#include "apiclient/client.h"
#include "client/top/canvas.h"
#include "client/top/model.h"

namespace muster::top {

struct Console {
  // The last is shown first.
  std::vector<View> views;
  bool colour = false;
  // Readable when a signal has come, and whether that one asks it to end.
  int signal_fd = -1;
  std::function<bool()> take_signals = {};
};

// Until the user quits.
Status Run(client::Client client, const Console& console);
Result<Lines> DrawOnce(client::Client client, std::vector<View> views);

}  // namespace muster::top
