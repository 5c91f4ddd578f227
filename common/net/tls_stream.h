// TLS on a TCP socket, as an asynchronous stream for Asio and Beast. Internal to common/net.
//
// Asio's own ssl::stream copies all bytes through four buffers of 17 KB, which it keeps while a connection is
// idle. Here OpenSSL uses the socket itself, so the 20,000 connections of 5,000 nodes need no buffers.
// Writing to a closed connection raises SIGPIPE, which the program must ignore.
#pragma once

#include <boost/asio/compose.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/beast/websocket/teardown.hpp>
#include <optional>

#include "common/net/openssl.h"

namespace muster::net {

// One read and one write may be under way at a time, and meanwhile the stream must not move. The names in
// lower case are those that Asio and Beast look for.
class TlsStream {
 public:
  using Socket = boost::asio::ip::tcp::socket;
  using executor_type = Socket::executor_type;
  enum class Side { kClient, kServer };

  // Takes `session` over. The socket need not be connected yet.
  TlsStream(Socket socket, SSL* session) : socket_(std::move(socket)), session_(session) {}

  // The handshakes of one event loop take turns with its other work.
  void Handshake(Side side, std::function<void(boost::system::error_code)> done);

  void async_read_some(const auto& buffers, auto handler) {
    Retry([this, into = FirstOf<boost::asio::mutable_buffer>(buffers)] { return TryRead(into); },
          std::move(handler));
  }

  void async_write_some(const auto& buffers, auto handler) {
    const auto first = FirstOf<boost::asio::const_buffer>(buffers);
    const size_t size = std::min(boost::asio::buffer_size(buffers), kRecordBytes);
    if (first.size() >= size) return Retry([this, first] { return TryWrite(first); }, std::move(handler));
    // Or a frame's header would get a TLS record and a packet of its own.
    std::string joined(size, '\0');
    boost::asio::buffer_copy(boost::asio::buffer(joined), buffers);
    Retry([this, joined = std::move(joined)] { return TryWrite(boost::asio::buffer(joined)); },
          std::move(handler));
  }

  executor_type get_executor() { return socket_.get_executor(); }
  Socket& next_layer() { return socket_; }
  [[nodiscard]] const Socket& next_layer() const { return socket_; }
  Socket& lowest_layer() { return socket_; }
  SSL* session() { return session_.get(); }

  friend void async_teardown(boost::beast::role_type role, TlsStream& stream, auto handler) {
    boost::beast::websocket::async_teardown(role, stream.socket_, std::move(handler));
  }

 private:
  static constexpr size_t kRecordBytes = 16384;

  struct Outcome {
    boost::system::error_code error = {};
    size_t size = 0;
    // If set, try again once the socket is ready for this.
    std::optional<Socket::wait_type> wait = {};
  };

  template <typename Attempt>
  struct Operation {
    void operator()(auto& self, boost::system::error_code error = {}) {
      if (!outcome || outcome->wait) {
        const bool is_first = !outcome;
        outcome = error ? Outcome{error} : attempt();
        if (outcome->wait) return socket->async_wait(*outcome->wait, std::move(self));
        // A handler must not run within the call that starts its operation.
        if (is_first) return boost::asio::post(socket->get_executor(), std::move(self));
      }
      self.complete(outcome->error, outcome->size);
    }

    Socket* socket;
    Attempt attempt;
    std::optional<Outcome> outcome = {};
  };

  template <typename Buffer>
  static Buffer FirstOf(const auto& buffers) {
    const auto end = boost::asio::buffer_sequence_end(buffers);
    for (auto each = boost::asio::buffer_sequence_begin(buffers); each != end; ++each) {
      if (const Buffer buffer(*each); buffer.size() > 0) return buffer;
    }
    return {};
  }

  template <typename Attempt, typename Handler>
  void Retry(Attempt attempt, Handler handler) {
    boost::asio::async_compose<Handler, void(boost::system::error_code, size_t)>(
        Operation<Attempt>{&socket_, std::move(attempt)}, handler, socket_);
  }

  Outcome TryHandshake(Side side);
  Outcome TryRead(boost::asio::mutable_buffer into);
  Outcome TryWrite(boost::asio::const_buffer bytes);
  // Calls OpenSSL through `call`, which sets the number of bytes and returns 1 on success.
  Outcome Try(const std::function<int(size_t&)>& call);

  Socket socket_;
  Owned<SSL, SSL_free> session_;
};

}  // namespace muster::net
