#include "common/net/channel.h"

#include <boost/asio/connect.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/websocket/stream.hpp>
#include <list>

#include "common/net/upgrade.h"

namespace muster::net {
namespace {

namespace asio = boost::asio;
namespace beast = boost::beast;
using asio::ip::tcp;
using boost::system::error_code;

class WebSocket : public Channel, public std::enable_shared_from_this<WebSocket> {
 public:
  explicit WebSocket(TlsStream stream) : socket_(std::move(stream)) {
    socket_.binary(true);
    socket_.auto_fragment(false);
    socket_.read_message_max(kMaxMessageBytes);
    socket_.write_buffer_bytes(kTlsRecordBytes);
  }

  void Open(Listener listener) override {
    listener_ = std::move(listener);
    Handshake();
  }

  void Send(std::string message) override {
    if (closed_) return;
    queued_bytes_ += message.size();
    // The pending read then fails, which tells the listener.
    if (queued_bytes_ > kMaxQueuedBytes) return Disconnect();
    queue_.push_back(std::move(message));
    if (open_ && queue_.size() == 1) Write();
  }

  [[nodiscard]] size_t queued_bytes() const override { return queued_bytes_; }

  void Close() override {
    closed_ = true;
    Disconnect();
  }

  [[nodiscard]] bool is_connected() const override {
    error_code error;
    std::ignore = socket_.next_layer().next_layer().remote_endpoint(error);
    return !error;
  }

  [[nodiscard]] std::string LocalAddress() const override {
    error_code ignored;
    return socket_.next_layer().next_layer().local_endpoint(ignored).address().to_string();
  }

 protected:
  virtual void Handshake() = 0;

  // A completion handler that goes on with `next` unless the operation failed or the channel is closed.
  // One erased type for all of them keeps Beast's templates from being compiled many times over.
  template <typename... Results>
  std::function<void(error_code, Results...)> Then(std::function<void(Results...)> next) {
    return [self = shared_from_this(), next = std::move(next)](error_code error, Results... results) {
      if (error == beast::websocket::error::upgrade_declined) {
        return self->Fail({ErrorCode::kDenied, "it does not accept this certificate"});
      }
      if (error) return self->Fail({ErrorCode::kUnavailable, error.message()});
      if (!self->closed_) next(std::move(results)...);
    };
  }

  void Fail(const Error& error) {
    if (closed_) return;
    Close();
    listener_.on_close(error);
  }

  void Opened() {
    open_ = true;
    if (!queue_.empty()) Write();
    if (listener_.on_open) listener_.on_open();
    Read();
  }

  beast::websocket::stream<TlsStream, false>& socket() { return socket_; }
  tcp::socket& connection() { return socket_.next_layer().next_layer(); }

 private:
  static constexpr size_t kTlsRecordBytes = 16384;

  void Disconnect() {
    error_code ignored;
    std::ignore = connection().close(ignored);
  }

  void Read() {
    socket_.async_read(incoming_, Then<size_t>({[this](size_t size) {
                         listener_.on_message({static_cast<const char*>(incoming_.data().data()), size});
                         incoming_.clear();
                         if (size > kTlsRecordBytes) incoming_.shrink_to_fit();
                         Read();
                       }}));
  }

  void Write() {
    socket_.async_write(asio::buffer(queue_.front()), Then<size_t>({[this](size_t size) {
                          queued_bytes_ -= size;
                          queue_.pop_front();
                          if (!queue_.empty()) return Write();
                          if (listener_.on_drained) listener_.on_drained();
                        }}));
  }

  beast::websocket::stream<TlsStream, false> socket_;
  Listener listener_;
  beast::flat_buffer incoming_;
  // An empty deque would take half a kilobyte.
  std::list<std::string> queue_;
  size_t queued_bytes_ = 0;
  bool open_ = false;
  bool closed_ = false;
};

class Accepted : public WebSocket {
 public:
  Accepted(TlsStream stream, const beast::http::request_header<>& header)
      : WebSocket(std::move(stream)), request_(header) {}

 private:
  void Handshake() override {
    socket().async_accept(request_, Then<>({[this] {
                            request_ = {};
                            Opened();
                          }}));
  }

  beast::http::request<beast::http::empty_body> request_;
};

class Dialled : public WebSocket {
 public:
  Dialled(EventLoop& loop, const TlsContext& tls, HostPort server, std::string target)
      : WebSocket(TlsStream(tcp::socket(loop.context()), tls.NewSession())),
        tls_(tls),
        resolver_(loop.context()),
        server_(std::move(server)),
        target_(std::move(target)) {}

 private:
  void Handshake() override {
    using Found = tcp::resolver::results_type;
    resolver_.async_resolve(server_.host, std::to_string(server_.port), tcp::resolver::numeric_service,
                            Then<Found>({[this](const Found& found) {
                              asio::async_connect(
                                  connection(), found,
                                  Then<tcp::endpoint>({[this](const tcp::endpoint&) { Secure(); }}));
                            }}));
  }

  void Secure() {
    error_code ignored;
    std::ignore = connection().set_option(tcp::no_delay(true), ignored);
    socket().next_layer().Handshake(
        TlsStream::Side::kClient, [this, self = shared_from_this()](error_code error) {
          if (error) return Fail(HandshakeError(socket().next_layer().session(), server_.Text()));
          socket().async_handshake(server_.Text(), target_, Then<>({[this] { Opened(); }}));
        });
  }

  TlsContext tls_;
  tcp::resolver resolver_;
  HostPort server_;
  std::string target_;
};

}  // namespace

std::shared_ptr<Channel> Upgrade(TlsStream stream, const beast::http::request_header<>& header) {
  return std::make_shared<Accepted>(std::move(stream), header);
}

std::shared_ptr<Channel> Dial(EventLoop& loop, const TlsContext& tls, const HostPort& server,
                              std::string target) {
  return std::make_shared<Dialled>(loop, tls, server, std::move(target));
}

}  // namespace muster::net
