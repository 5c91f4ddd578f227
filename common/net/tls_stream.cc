#include "common/net/tls_stream.h"

#include <openssl/err.h>

#include <boost/asio/ssl/error.hpp>
#include <deque>

namespace muster::net {
namespace {

namespace asio = boost::asio;

// A step of a handshake takes a millisecond or more. After a restart thousands are ready at once, and to take
// them all in one turn of the loop would hold up the heartbeats of the nodes that are back.
class HandshakeLine final : public asio::execution_context::service {
 public:
  static inline asio::execution_context::id id;

  explicit HandshakeLine(asio::execution_context& context) : service(context) {}

  void Add(const asio::any_io_executor& loop, bool has_begun, std::function<void()> step) {
    (has_begun ? begun_ : fresh_).push_back(std::move(step));
    if (!std::exchange(is_posted_, true)) Post(loop);
  }

 private:
  using Clock = std::chrono::steady_clock;

  void shutdown() override {
    begun_.clear();
    fresh_.clear();
  }

  // Handshakes get several times as long as the rest of the turn took, so that a busy loop lets nodes in too.
  void Post(const asio::any_io_executor& loop) {
    asio::post(loop, [this, loop, posted = Clock::now()] {
      constexpr Clock::duration kLongestTurn = std::chrono::milliseconds(250);
      const Clock::time_point until = Clock::now() + std::min(8 * (Clock::now() - posted), kLongestTurn);
      do {
        auto& steps = begun_.empty() ? fresh_ : begun_;
        const std::function<void()> step = std::move(steps.front());
        steps.pop_front();
        step();
        is_posted_ = !begun_.empty() || !fresh_.empty();
      } while (is_posted_ && Clock::now() < until);
      if (is_posted_) Post(loop);
    });
  }

  std::deque<std::function<void()>> begun_;
  std::deque<std::function<void()>> fresh_;
  bool is_posted_ = false;
};

}  // namespace

void TlsStream::Handshake(Side side, std::function<void(boost::system::error_code)> done) {
  auto& line = asio::use_service<HandshakeLine>(asio::query(get_executor(), asio::execution::context));
  line.Add(get_executor(), SSL_get_state(session()) != TLS_ST_BEFORE, [this, side, done = std::move(done)] {
    const Outcome outcome = TryHandshake(side);
    if (!outcome.wait) return done(outcome.error);
    socket_.async_wait(*outcome.wait, [this, side, done](boost::system::error_code error) {
      error ? done(error) : Handshake(side, done);
    });
  });
}

TlsStream::Outcome TlsStream::TryHandshake(Side side) {
  return Try([&](size_t&) {
    if (SSL_get_fd(session()) < 0) {
      boost::system::error_code ignored;
      std::ignore = socket_.non_blocking(true, ignored);
      SSL_set_fd(session(), socket_.native_handle());
      SSL_set_read_ahead(session(), 1);
      SSL_set_mode(session(), SSL_MODE_RELEASE_BUFFERS | SSL_MODE_ENABLE_PARTIAL_WRITE |
                                  SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
      // HTTP and WebSocket each tell a message that was cut off from a whole one.
      SSL_set_options(session(), SSL_OP_IGNORE_UNEXPECTED_EOF);
    }
    return side == Side::kClient ? SSL_connect(session()) : SSL_accept(session());
  });
}

TlsStream::Outcome TlsStream::TryRead(boost::asio::mutable_buffer into) {
  if (into.size() == 0) return {};
  return Try([&](size_t& size) { return SSL_read_ex(session(), into.data(), into.size(), &size); });
}

TlsStream::Outcome TlsStream::TryWrite(boost::asio::const_buffer bytes) {
  if (bytes.size() == 0) return {};
  return Try([&](size_t& size) { return SSL_write_ex(session(), bytes.data(), bytes.size(), &size); });
}

TlsStream::Outcome TlsStream::Try(const std::function<int(size_t&)>& call) {
  // The session still has the descriptor's number, which by now may be another connection's.
  if (!socket_.is_open()) return {boost::asio::error::operation_aborted};
  ERR_clear_error();
  errno = 0;
  size_t size = 0;
  const int result = call(size);
  const int system_error = errno;
  switch (SSL_get_error(session(), result)) {
    case SSL_ERROR_NONE:
      return {.size = size};
    case SSL_ERROR_WANT_READ:
      return {.wait = Socket::wait_read};
    case SSL_ERROR_WANT_WRITE:
      return {.wait = Socket::wait_write};
    case SSL_ERROR_SSL:
      return {{static_cast<int>(ERR_get_error()), boost::asio::error::get_ssl_category()}};
    case SSL_ERROR_SYSCALL:
      if (system_error != 0) return {{system_error, boost::system::system_category()}};
      [[fallthrough]];
    default:
      return {boost::asio::error::eof};
  }
}

}  // namespace muster::net
