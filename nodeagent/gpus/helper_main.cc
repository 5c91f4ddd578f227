// The helper's own side.

#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "nodeagent/gpus/accelerator.h"
#include "nodeagent/gpus/cuda_probe.h"
#include "nodeagent/gpus/helper.h"

namespace muster::agent {
namespace {

void SendToAgent(pb::HelperReply reply) {
  // An empty packet would look like the end.
  reply.mutable_listing();
  const std::string packet = reply.SerializeAsString();
  if (send(STDIN_FILENO, packet.data(), packet.size(), MSG_NOSIGNAL) < 0) _exit(1);
}

// A host offers one make. Beside NVIDIA's cards, one of AMD's is as a rule there for the display.
pb::GpuListing ListGpus(const std::string& vendor) {
  pb::GpuListing listing = vendor == kAmd ? pb::GpuListing() : MakeNvidia()->List();
  if (vendor == kNvidia || !listing.gpus().empty()) return listing;
  pb::GpuListing amd = MakeAmd()->List();
  const bool has_instinct = !amd.gpus().empty() && amd.gpus(0).about().model().starts_with("AMD Instinct");
  return listing.vendor().empty() || has_instinct ? amd : listing;
}

class Reader {
 public:
  Status Read(const pb::HelperRequest::Read& request, pb::HelperReply& reply) {
    if (!accelerator_) MUSTER_TRY(Open(request, reply));
    MUSTER_ASSIGN(const std::vector<pb::GpuSample> samples, accelerator_->Read());
    reply.mutable_samples()->Assign(samples.begin(), samples.end());
    return {};
  }

 private:
  Status Open(const pb::HelperRequest::Read& request, pb::HelperReply& reply) {
    const std::shared_ptr<Accelerator> accelerator = request.vendor() == kAmd ? MakeAmd() : MakeNvidia();
    MUSTER_ASSIGN(const std::vector<std::string> notices,
                  accelerator->Open(std::vector(request.gpus().begin(), request.gpus().end())));
    reply.mutable_notices()->Assign(notices.begin(), notices.end());
    accelerator_ = accelerator;
    if (!accelerator->has_events()) return {};
    std::thread([accelerator] {
      while (true) {
        const std::optional<pb::GpuEvent> event = accelerator->AwaitEvent();
        if (!event) continue;
        pb::HelperReply news;
        *news.mutable_event() = *event;
        SendToAgent(std::move(news));
      }
    }).detach();
    return {};
  }

  std::shared_ptr<Accelerator> accelerator_;
};

Status Serve(const pb::HelperRequest& request, Reader& reader, pb::HelperReply& reply) {
  if (request.has_read()) return reader.Read(request.read(), reply);
  if (request.has_probe()) {
    MUSTER_ASSIGN(const uint32_t number, ProbeCuda(request.probe()));
    reply.set_number(number);
    return {};
  }
  *reply.mutable_listing() = ListGpus(request.list());
  return {};
}

}  // namespace

int GpuHelperMain() {
  prctl(PR_SET_NAME, "muster-gpus");
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  Reader reader;
  std::string packet(kMaxHelperPacketBytes, '\0');
  while (true) {
    const ssize_t size = TEMP_FAILURE_RETRY(recv(STDIN_FILENO, packet.data(), packet.size(), 0));
    pb::HelperRequest request;
    // The other thread may be within the library.
    if (size <= 0 || !request.ParseFromArray(packet.data(), static_cast<int>(size))) _exit(0);
    pb::HelperReply reply;
    if (const Status served = Serve(request, reader, reply); !served.ok())
      reply.set_error(served.error().message);
    SendToAgent(std::move(reply));
  }
}

}  // namespace muster::agent
