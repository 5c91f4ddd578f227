#include "nodeagent/saving/round_listener.h"

#include <sys/eventfd.h>

#include <thread>

#include "common/base/parallel.h"
#include "proto/files_api.pb.h"

namespace muster::saving {

void RoundListener::Start(const client::Endpoint& endpoint, uint32_t position) {
  if (event_fd_.valid()) return;
  event_fd_ = Fd(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  const auto listen = [endpoint, position, bell = event_fd_.get()] {
    client::Client client(endpoint);
    client.ExpectScheduler();
    client.WaitOutAnyOutage();
    pb::JoinRoundRequest request;
    request.set_position(position);
    for (pb::RoundStatus known;;) {
      request.set_wait_while(known.open());
      const auto status = client.Call<pb::RoundStatus>("JoinRound", request);
      if (!status.ok() || status->open() != known.open() || status->saved() != known.saved())
        eventfd_write(bell, 1);
      // A refusal may pass, as when the scheduler recovers the attempt after a restore.
      status.ok() ? (void)(known = *status) : std::this_thread::sleep_for(std::chrono::seconds(1));
    }
  };
  // The job may have used up its user's processes. The next call tries again.
  if (!RunDetached(listen)) event_fd_.Close();
}

bool RoundListener::TakeNews() {
  eventfd_t rings = 0;
  return eventfd_read(event_fd_.get(), &rings) == 0;
}

}  // namespace muster::saving
