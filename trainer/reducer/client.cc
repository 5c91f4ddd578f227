#include "reducer/client.h"

#include <sstream>
#include <stdexcept>

namespace reducer {
namespace {

// A reducer knows who is late, so its word gets time to arrive.
constexpr Millis kLeeway{3000};

[[noreturn]] void ThrowAbout(const std::string& address, const std::string& what) {
  throw std::runtime_error("the reducer at " + address + " " + what);
}

}  // namespace

Client::Client(const std::string& addresses, uint32_t rank, uint32_t workers, Millis timeout)
    : patience_(timeout + kLeeway) {
  std::istringstream list(addresses);
  for (std::string address; std::getline(list, address, ',');) {
    Link& link = links_.emplace_back(Link{address, Socket::Connect(address, Clock::now() + timeout)});
    Challenge challenge;
    ReceiveAll(link, &challenge, sizeof(challenge));
    if (challenge.magic != kMagic) ThrowAbout(address, "speaks another protocol");
    Greeting greeting{rank, workers, static_cast<uint32_t>(timeout.count())};
    greeting.proof = Prove(JobKey(), challenge, greeting);
    if (link.socket.Send(BytesOf(greeting)) != sizeof(greeting)) ThrowAbout(address, "has gone");
    ReceiveAll(link, &link.frame, sizeof(link.frame));
    ThrowIfError(link);
  }
  if (links_.empty()) throw std::runtime_error("there are no reducers");
}

void Client::ReceiveAll(const Link& link, void* into, size_t bytes) const {
  for (std::span room(static_cast<char*>(into), bytes); !room.empty();) {
    pollfd watched{link.socket.fd(), POLLIN, 0};
    if (!Await({&watched, 1}, Clock::now() + patience_)) ThrowAbout(link.address, "does not answer");
    const auto got = link.socket.Receive(room);
    if (!got) ThrowAbout(link.address, "has gone");
    room = room.subspan(*got);
  }
}

void Client::ThrowIfError(const Link& link) const {
  if (link.frame.kind != Frame::kError) return;
  std::string sentence(std::min(link.frame.bytes, kMaxFrameBytes), '\0');
  ReceiveAll(link, sentence.data(), sentence.size());
  ThrowAbout(link.address, "says: " + sentence);
}

void Client::ReceiveSome(Link& link) const {
  const bool in_data = link.data_left > 0;
  const auto got = link.socket.Receive(
      in_data ? link.unreceived.first(link.data_left)
              : std::span(reinterpret_cast<char*>(&link.frame), sizeof(Frame)).subspan(link.frame_received));
  if (!got) ThrowAbout(link.address, "has gone");
  if (in_data) {
    link.unreceived = link.unreceived.subspan(*got);
    link.data_left -= *got;
    return;
  }
  link.frame_received += *got;
  if (link.frame_received < sizeof(Frame)) return;
  ThrowIfError(link);
  if (link.frame.kind != Frame::kData || link.frame.bytes > link.unreceived.size())
    ThrowAbout(link.address, "has sent nonsense");
  link.frame_received = 0;
  link.data_left = link.frame.bytes;
}

// A part's sum comes only after that part has been sent, so it can take its place.
void Client::Sum(void* data, uint64_t elements, Type type) {
  for (size_t at = 0; at < links_.size(); ++at) {
    const uint64_t begin = elements * at / links_.size();
    const uint64_t count = elements * (at + 1) / links_.size() - begin;
    // Even for an empty shard, so that a mismatch shows.
    links_[at].header += BytesOf(Request{elements, count, type, sequence_});
    links_[at].unsent =
        links_[at].unreceived = {static_cast<char*>(data) + begin * SizeOf(type), count * SizeOf(type)};
  }
  ++sequence_;
  // Sums come only as fast as the slowest worker sends. To run far ahead of them would only fill the links'
  // queues, in which the slow one's data and all acknowledgements then wait.
  constexpr size_t kMostAheadBytes = size_t{128} << 10;
  const auto sendable = [](const Link& link) {
    return link.unsent.first(
        std::min(link.unsent.size(), kMostAheadBytes - (link.unreceived.size() - link.unsent.size())));
  };
  std::vector<pollfd> watched(links_.size());
  while (true) {
    const Link* late = nullptr;
    for (size_t at = 0; at < links_.size(); ++at) {
      const Link& link = links_[at];
      const int events = (link.header.empty() && sendable(link).empty() ? 0 : POLLOUT) |
                         (link.unreceived.empty() ? 0 : POLLIN);
      watched[at] = {events == 0 ? -1 : link.socket.fd(), static_cast<short>(events), 0};
      if (events != 0) late = &link;
    }
    if (late == nullptr) return;
    if (!Await(watched, Clock::now() + patience_)) ThrowAbout(late->address, "does not answer");
    for (size_t at = 0; at < links_.size(); ++at) {
      Link& link = links_[at];
      if ((watched[at].revents & ~POLLOUT) != 0) ReceiveSome(link);
      if ((watched[at].revents & POLLOUT) == 0) continue;
      // If it has gone, reading finds out why.
      link.header.erase(0, link.socket.Send(link.header).value_or(0));
      if (link.header.empty())
        link.unsent = link.unsent.subspan(link.socket.Send(sendable(link)).value_or(0));
    }
  }
}

}  // namespace reducer
