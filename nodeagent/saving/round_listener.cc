#include "nodeagent/saving/round_listener.h"

#include <sys/eventfd.h>

#include "common/base/parallel.h"
#include "common/os/process.h"
#include "proto/files_api.pb.h"

namespace muster::saving {

void RoundListener::Start(const client::Endpoint& endpoint, uint32_t position) {
  if (event_fd_) return;
  auto pipe = MakePipe();
  if (!pipe.ok()) return;
  event_fd_ = std::make_shared<Fd>(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  life_ = std::move(pipe->write);
  const auto listen = [endpoint, position, bell = event_fd_,
                       end = std::make_shared<Fd>(std::move(pipe->read))] {
    client::Client client(endpoint);
    client.ExpectScheduler();
    client.WaitOutAnyOutage();
    client.InterruptOn(end->get());
    pb::JoinRoundRequest request;
    request.set_position(position);
    for (pb::RoundStatus known;;) {
      request.set_wait_while(known.open());
      const auto status = client.Call<pb::RoundStatus>("JoinRound", request);
      if (!status.ok() || status->open() != known.open() || status->saved() != known.saved())
        eventfd_write(bell->get(), 1);
      // A refusal may pass, as when the scheduler recovers the attempt after a restore.
      if (AwaitReadable(end->get(), Millis(status.ok() ? 0 : 1000))) return;
      if (status.ok()) known = *status;
    }
  };
  // The job may have used up its user's processes. The next call tries again.
  if (!RunDetached(listen)) event_fd_.reset();
}

bool RoundListener::TakeNews() {
  eventfd_t rings = 0;
  return eventfd_read(fd(), &rings) == 0;
}

}  // namespace muster::saving
