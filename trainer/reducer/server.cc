#include "reducer/server.h"

#include <algorithm>
#include <list>

#include "reducer/session.h"

namespace reducer {
namespace {

constexpr Millis kTimeToGreet{10'000};

// It has yet to prove that it is of the job. Until then it costs a few bytes, and cannot disturb the others.
struct Visitor {
  Socket socket;
  Challenge challenge;
  Clock::time_point deadline;
  Greeting greeting = {};
  size_t received = 0;
};

// False once it is dealt with.
bool Hear(Visitor& visitor, const std::string& key, std::list<Session>& sessions) {
  const auto got = visitor.socket.Receive(
      std::span(reinterpret_cast<char*>(&visitor.greeting), sizeof(Greeting)).subspan(visitor.received));
  if (!got) return false;
  visitor.received += *got;
  if (visitor.received < sizeof(Greeting)) return true;
  if (!IsProven(key, visitor.challenge, visitor.greeting)) {
    (void)visitor.socket.Send(MakeFrame(Frame::kError, "you are not a worker of this job"));
    return false;
  }
  if (sessions.empty() || sessions.back().is_closed()) sessions.emplace_back();
  sessions.back().Join(std::move(visitor.socket), visitor.greeting);
  return false;
}

}  // namespace

void Serve(const Socket& listener, const std::string& key) {
  std::list<Visitor> visitors;
  std::list<Session> sessions;
  std::vector<pollfd> watched;
  while (true) {
    watched.clear();
    Clock::time_point deadline = visitors.empty() ? Clock::time_point::max() : visitors.front().deadline;
    for (const Session& session : sessions) {
      session.Watch(watched);
      deadline = std::min(deadline, session.deadline());
    }
    for (const Visitor& visitor : visitors) watched.push_back({visitor.socket.fd(), POLLIN, 0});
    watched.push_back({listener.fd(), POLLIN, 0});
    Await(watched, deadline);
    std::span<const pollfd> outcome = watched;
    for (Session& session : sessions) {
      session.Serve(outcome.first(session.size()));
      outcome = outcome.subspan(session.size());
    }
    sessions.remove_if([](const Session& session) { return session.is_over(); });
    for (auto visitor = visitors.begin(); visitor != visitors.end(); outcome = outcome.subspan(1)) {
      const bool stays = outcome[0].revents != 0 ? Hear(*visitor, key, sessions) : true;
      visitor = stays && Clock::now() < visitor->deadline ? std::next(visitor) : visitors.erase(visitor);
    }
    if (auto socket = outcome[0].revents != 0 ? listener.Accept() : std::nullopt) {
      if (visitors.size() == kMaxWorkers) visitors.pop_front();
      const Visitor& visitor =
          visitors.emplace_back(Visitor{std::move(*socket), MakeChallenge(), Clock::now() + kTimeToGreet});
      (void)visitor.socket.Send(BytesOf(visitor.challenge));
    }
  }
}

}  // namespace reducer
