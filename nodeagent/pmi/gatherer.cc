#include "nodeagent/pmi/gatherer.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <optional>
#include <ranges>
#include <thread>

#include "common/base/format.h"
#include "common/os/process.h"
#include "nodeagent/pmi/ranks.h"

namespace muster::pmi {
namespace {

constexpr uint32_t kMaxFrameBytes = uint32_t{1} << 30;
constexpr const char* kLeaderIsGone =
    "the tasks on the step's first node have ended, and MPI's ranks wait for them";

// On the wire: `count` and the two sizes, in network order, and then the two strings.
struct Frame {
  uint32_t count;
  std::string topic;
  std::string data;
};

bool ReceiveAll(int fd, void* into, size_t size) {
  for (auto* at = static_cast<char*>(into); size > 0;) {
    const ssize_t got = TEMP_FAILURE_RETRY(recv(fd, at, size, MSG_WAITALL));
    if (got <= 0) return false;
    at += got;
    size -= got;
  }
  return true;
}

std::optional<Frame> ReceiveFrame(int fd) {
  std::array<uint32_t, 3> head{};
  if (!ReceiveAll(fd, head.data(), sizeof(head)) || std::max(ntohl(head[1]), ntohl(head[2])) > kMaxFrameBytes)
    return std::nullopt;
  Frame frame{ntohl(head[0]), std::string(ntohl(head[1]), '\0'), std::string(ntohl(head[2]), '\0')};
  const bool is_whole = ReceiveAll(fd, frame.topic.data(), frame.topic.size()) &&
                        ReceiveAll(fd, frame.data.data(), frame.data.size());
  return is_whole ? std::optional(std::move(frame)) : std::nullopt;
}

std::string Encode(const Frame& frame) {
  if (frame.data.size() > kMaxFrameBytes)
    FailStep("MPI's ranks exchange more than 1 GiB at once to find each other");
  const std::array<uint32_t, 3> head = {htonl(frame.count), htonl(static_cast<uint32_t>(frame.topic.size())),
                                        htonl(static_cast<uint32_t>(frame.data.size()))};
  return std::string(reinterpret_cast<const char*>(head.data()), sizeof(head)) + frame.topic + frame.data;
}

void SendAtOnce(int fd) {
  const int on = 1;
  setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
}

bool ShowsKey(int fd, const std::string& key) {
  std::string shown(key.size(), '\0');
  return AwaitReadable(fd, std::chrono::seconds(10)) &&
         recv(fd, shown.data(), shown.size(), MSG_DONTWAIT) == std::ssize(shown) && shown == key;
}

}  // namespace

Result<Fd> ConnectTo(const std::string& address, uint32_t port) {
  const addrinfo wanted{.ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (getaddrinfo(address.c_str(), std::to_string(port).c_str(), &wanted, &found) != 0)
    return Invalid(address + " is not an address");
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, freeaddrinfo);
  Fd fd(socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  SendAtOnce(fd.get());
  if (connect(fd.get(), found->ai_addr, found->ai_addrlen) != 0)
    return SystemError(Format("cannot connect to port {} of {}", port, address));
  return fd;
}

void Gatherer::Lead(int listener) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) != 0)
    return FailStep(SystemError("cannot make a socket").Line());
  std::thread(&Gatherer::Serve, this, ends[0], true).detach();
  std::thread(&Gatherer::TakeAnswers, this, ends[1]).detach();
  std::thread([this, listener] {
    for (int fd = 0; (fd = accept(listener, nullptr, nullptr)) >= 0 || errno == ECONNABORTED;) {
      if (fd >= 0) std::thread(&Gatherer::Serve, this, fd, false).detach();
    }
    FailStep(SystemError("cannot take the connections of the step's other nodes").Line());
  }).detach();
}

void Gatherer::Follow(Fd connection) {
  (void)WriteAll(connection.get(), key_);
  std::thread([this, fd = std::move(connection)] {
    TakeAnswers(fd.get());
    // Join may still use its number.
    while (true) pause();
  }).detach();
}

void Gatherer::Join(const std::string& topic, uint32_t count, std::string data, Done done) {
  if (count == 1) return done(std::move(data));
  const std::lock_guard lock(joins_mutex_);
  if (leader_is_gone_) return FailStep(kLeaderIsGone);
  joins_[topic] = std::move(done);
  std::thread([this, bytes = Encode({count, topic, std::move(data)}), connection = connection_] {
    const std::lock_guard sending(sending_);
    (void)WriteAll(connection.get(), bytes);
  }).detach();
}

void Gatherer::Serve(int connection, bool is_own) {
  if (!is_own && !ShowsKey(connection, key_)) return Fd(connection).Close();
  SendAtOnce(connection);
  // It stays open afterwards, as a round may have its number.
  while (const auto frame = ReceiveFrame(connection)) {
    const std::lock_guard lock(rounds_mutex_);
    Round& round = rounds_[frame->topic];
    round.all += frame->data;
    round.members.insert(is_own ? round.members.begin() : round.members.end(), connection);
    if (round.members.size() < frame->count) continue;
    const std::string answer = Encode({0, frame->topic, std::move(round.all)});
    // This replica comes last, as this process is killed once its ranks have ended.
    for (const int member : round.members | std::views::reverse) (void)WriteAll(member, answer);
    rounds_.erase(frame->topic);
  }
}

void Gatherer::TakeAnswers(int connection) {
  connected_.set_value(connection);
  while (auto frame = ReceiveFrame(connection)) {
    std::unique_lock lock(joins_mutex_);
    const auto join = joins_.extract(frame->topic);
    lock.unlock();
    if (join) join.mapped()(std::move(frame->data));
  }
  const std::lock_guard lock(joins_mutex_);
  leader_is_gone_ = true;
  if (!joins_.empty()) FailStep(kLeaderIsGone);
}

}  // namespace muster::pmi
