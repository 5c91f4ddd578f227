#include "reducer/session.h"

#include <algorithm>
#include <cstdio>
#include <cstring>

#include "reducer/sum.h"

namespace reducer {
namespace {

using std::to_string;

// A sum starts on its way back when all have sent this much, and no worker's input takes more than the
// second.
constexpr size_t kChunkBytes = size_t{32} << 10;
constexpr size_t kInputBytes = size_t{256} << 10;
// Beyond this, one that reads slowly holds up the others instead of filling memory.
constexpr size_t kMaxQueuedFrames = 32;
constexpr Millis kTimeToHearAnError{5000};

std::string Describe(uint32_t rank, const Request& request) {
  constexpr std::array kTypes = {"fp32", "bf16", "fp16", "unknown"};
  return "rank " + to_string(rank) + " has " + to_string(request.all_elements) + " values of " +
         kTypes.at(std::min<size_t>(static_cast<size_t>(request.type), kTypes.size() - 1)) + " in sum " +
         to_string(request.sequence);
}

}  // namespace

std::string MakeFrame(Frame::Kind kind, const std::string& text) {
  return BytesOf(Frame{kind, static_cast<uint32_t>(text.size())}) + text;
}

void Session::Join(Socket socket, const Greeting& greeting) {
  const std::string who = "rank " + to_string(greeting.rank);
  const bool is_double = workers_.contains(greeting.rank);
  Worker& worker =
      workers_.emplace(greeting.rank, Worker{std::move(socket), std::vector<char>(kInputBytes)})->second;
  if (expected_ == 0) expected_ = greeting.workers;
  timeout_ = std::min(timeout_, Millis(greeting.timeout_ms));
  if (greeting.workers != expected_)
    return Fail(who + " counts " + to_string(greeting.workers) + " workers, and others " +
                to_string(expected_));
  if (greeting.rank >= expected_ || expected_ > kMaxWorkers)
    return Fail(who + " of " + to_string(expected_) + " is out of range; the limit is " +
                to_string(kMaxWorkers));
  if (is_double) return Fail("two workers are " + who);
  worker.output.push_back(std::make_shared<std::string>(MakeFrame(Frame::kWelcome, "")));
}

void Session::Watch(std::vector<pollfd>& watched) const {
  for (const auto& [rank, worker] : workers_) {
    const int events =
        (worker.held() < kInputBytes || has_failed_ ? POLLIN : 0) | (worker.output.empty() ? 0 : POLLOUT);
    watched.push_back({worker.socket.fd(), static_cast<short>(events), 0});
  }
}

void Session::Serve(std::span<const pollfd> outcome) {
  const auto* polled = outcome.data();
  for (auto& [rank, worker] : workers_) {
    const short events = polled++->revents;
    if ((events & POLLOUT) != 0) Write(worker);
    if ((events & ~POLLOUT) != 0) Read(worker);
  }
  if (has_failed_) return;
  bool has_moved = false;
  while (!has_failed_ && (bytes_left_ == 0 ? TakeRequest() : SumChunk())) has_moved = true;
  if (has_failed_) return;
  const bool is_waiting = bytes_left_ > 0 || std::ranges::any_of(workers_, [](const auto& entry) {
                            return entry.second.held() > 0;
                          });
  if (!is_waiting) {
    deadline_ = Clock::time_point::max();
  } else if (has_moved || deadline_ == Clock::time_point::max()) {
    deadline_ = Clock::now() + timeout_;
  } else if (Clock::now() >= deadline_) {
    Fail("no word from " + NameTheLate() + " for " + to_string(timeout_.count() / 1000) + " s");
  }
}

bool Session::is_over() const {
  return (has_failed_ && Clock::now() >= deadline_) ||
         std::ranges::all_of(workers_, [](const auto& entry) { return entry.second.socket.fd() < 0; });
}

// After a failure it reads on, because closing with input unread would reset the connection and lose the
// error.
void Session::Read(Worker& worker) {
  if (has_failed_) worker.begin = worker.end;
  if (worker.held() == 0 || worker.end == kInputBytes) {
    std::memmove(worker.input.data(), worker.input.data() + worker.begin, worker.held());
    worker.end -= std::exchange(worker.begin, 0);
  }
  // With no room, only the end of the connection can have woken it.
  const auto got = worker.end < kInputBytes
                       ? worker.socket.Receive(std::span(worker.input).subspan(worker.end))
                       : std::nullopt;
  worker.end += got.value_or(0);
  if (got) return;
  worker.socket = {};
  worker.output.clear();
  is_closed_ = true;
}

void Session::Write(Worker& worker) {
  while (!worker.output.empty()) {
    worker.sent += worker.socket.Send(std::span(*worker.output.front()).subspan(worker.sent)).value_or(0);
    if (worker.sent < worker.output.front()->size()) return;
    worker.output.pop_front();
    worker.sent = 0;
  }
}

void Session::Broadcast(const std::shared_ptr<const std::string>& frame) {
  for (auto& [rank, worker] : workers_) {
    if (worker.socket.fd() < 0) continue;
    worker.output.push_back(frame);
    if (worker.output.size() == 1) Write(worker);
  }
}

void Session::Fail(const std::string& why) {
  std::fprintf(stderr, "muster-reducer: %s\n", why.c_str());
  has_failed_ = is_closed_ = true;
  deadline_ = Clock::now() + kTimeToHearAnError;
  Broadcast(std::make_shared<std::string>(MakeFrame(Frame::kError, why)));
}

bool Session::AllHold(size_t bytes) {
  const bool any_waits = bytes_left_ > 0 || std::ranges::any_of(workers_, [](const auto& entry) {
                           return entry.second.held() > 0;
                         });
  bool all = workers_.size() == expected_;
  for (const auto& [rank, worker] : workers_) {
    all &= worker.held() >= bytes;
    if (any_waits && worker.held() < bytes && worker.socket.fd() < 0) {
      Fail("rank " + to_string(rank) + " has gone");
      return false;
    }
  }
  return all;
}

bool Session::TakeRequest() {
  if (!AllHold(sizeof(Request))) return false;
  for (auto& [rank, worker] : workers_) {
    Request request;
    std::memcpy(&request, worker.input.data() + worker.begin, sizeof(request));
    worker.begin += sizeof(request);
    if (rank == 0) request_ = request;
    if (request == request_ && request.type <= Type::kFloat16 && request.shard_elements < uint64_t{1} << 40)
      continue;
    Fail("the workers disagree: " + Describe(0, request_) + ", and " + Describe(rank, request));
    return false;
  }
  bytes_left_ = request_.shard_elements * SizeOf(request_.type);
  return true;
}

bool Session::SumChunk() {
  const auto is_full = [](const auto& entry) { return entry.second.output.size() >= kMaxQueuedFrames; };
  if (!AllHold(std::min<uint64_t>(bytes_left_, kChunkBytes)) || std::ranges::any_of(workers_, is_full))
    return false;
  size_t bytes = std::min<uint64_t>(bytes_left_, kInputBytes);
  for (const auto& [rank, worker] : workers_) bytes = std::min(bytes, worker.held());
  bytes -= bytes % SizeOf(request_.type);
  std::vector<const char*> parts;
  parts.reserve(workers_.size());
  for (auto& [rank, worker] : workers_)
    parts.push_back(worker.input.data() + std::exchange(worker.begin, worker.begin + bytes));
  auto frame = std::make_shared<std::string>(BytesOf(Frame{Frame::kData, static_cast<uint32_t>(bytes)}));
  frame->resize(sizeof(Frame) + bytes);
  SumParts(parts, bytes / SizeOf(request_.type), request_.type, frame->data() + sizeof(Frame));
  bytes_left_ -= bytes;
  Broadcast(frame);
  return true;
}

std::string Session::NameTheLate() const {
  constexpr int kMostNamed = 8;
  const size_t wanted = bytes_left_ == 0 ? sizeof(Request) : std::min<uint64_t>(bytes_left_, kChunkBytes);
  std::string names;
  int late = 0;
  for (uint32_t rank = 0; rank < expected_; ++rank) {
    const auto worker = workers_.find(rank);
    if (worker != workers_.end() && worker->second.held() >= wanted &&
        worker->second.output.size() < kMaxQueuedFrames)
      continue;
    if (++late <= kMostNamed) names += (late > 1 ? ", " : "") + to_string(rank);
  }
  return (late > 1 ? "ranks " : "rank ") + names + (late > kMostNamed ? " and others" : "");
}

}  // namespace reducer
