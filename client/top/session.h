// The main loop of `muster top`.
#pragma once

#include <functional>

#include "apiclient/client.h"
#include "client/top/canvas.h"
#include "client/top/model.h"

namespace muster::top {

struct Console {
  // The initial stack of views. The last view is the one shown.
  std::vector<View> views;
  bool colour = false;
  // Readable when a signal is pending.
  int signal_fd = -1;
  // Consumes pending signals, and returns true if the console should exit.
  std::function<bool()> take_signals = {};
  // Runs a shell in the job on this terminal, until the user leaves it.
  std::function<Status(const std::string& job)> run_shell = {};
};

// Runs the console until the user quits.
Status Run(client::Client client, const Console& console);
// Draws the last of `views` once, without the cursor or the footer. For --once, and where there is no
// terminal.
Result<Lines> DrawOnce(client::Client client, std::vector<View> views);

}  // namespace muster::top
