#include "client/top/session.h"

#include <poll.h>
#include <unistd.h>

#include "client/top/feed.h"
#include "client/top/screens.h"
#include "client/top/window.h"

namespace muster::top {
namespace {

Result<State> FirstState(PageFetcher& photographer, std::vector<View> views) {
  InitLocale();
  MUSTER_ASSIGN(PageData picture, photographer.Take(views.back().query));
  if (!picture.refusal.empty()) return Error{ErrorCode::kFailed, picture.refusal};
  return State{std::move(views), std::make_shared<const PageData>(std::move(picture))};
}

}  // namespace

Status Run(client::Client client, const Console& console) {
  PageFetcher photographer(std::move(client));
  MUSTER_ASSIGN(State state, FirstState(photographer, console.views));
  MUSTER_ASSIGN(Pipe orders, MakePipe());
  MUSTER_ASSIGN(Pipe news, MakePipe());
  Feed feed(std::move(photographer), state.view().query, std::move(orders), std::move(news));
  MUSTER_ASSIGN(const std::unique_ptr<Window> window, Window::Open(console.colour));
  while (!console.take_signals()) {
    feed.Collect(state);
    const Size size = window->Measure();
    window->Show(DrawScreen(state, size));
    // One at a time, as each acts on what the last has brought to the screen.
    if (const std::optional<Key> key = window->TakeKey()) {
      const Outcome outcome = OnKey(state, *key, size.rows / 2);
      if (outcome == Outcome::kQuit) break;
      if (outcome == Outcome::kAct) feed.Order(state.action);
      if (outcome == Outcome::kShell) {
        window->Suspend();
        if (const Status ran = console.run_shell(state.shell_job); !ran.ok())
          state.notice = ran.error().Line();
      }
      feed.Ask(state.view().query);
      continue;
    }
    std::array<pollfd, 3> watched = {
        {{STDIN_FILENO, POLLIN, 0}, {feed.fd(), POLLIN, 0}, {console.signal_fd, POLLIN, 0}}};
    // Run times count on by the second.
    poll(watched.data(), watched.size(), 1000);
    if ((watched[0].revents & (POLLHUP | POLLERR)) != 0) break;
  }
  return {};
}

Result<Lines> DrawOnce(client::Client client, std::vector<View> views) {
  PageFetcher photographer(std::move(client));
  Size size = SizeOfOutput();
  views.back().query.limit = size.rows;
  MUSTER_ASSIGN(State state, FirstState(photographer, std::move(views)));
  state.view().has_cursor = false;
  Lines lines = DrawScreen(state, size);
  // The keys are of no use, nor the room below a short page.
  lines.pop_back();
  while (!lines.empty() && lines.back().spans.size() <= 1) lines.pop_back();
  return lines;
}

}  // namespace muster::top
