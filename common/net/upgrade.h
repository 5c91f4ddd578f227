// Turns an HTTP connection into a WebSocket Channel. Internal to common/net.
#pragma once

#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/ssl/stream.hpp>
#include <boost/beast/http/fields.hpp>
#include <boost/beast/http/message.hpp>

#include "common/net/channel.h"

namespace muster::net {

using TlsStream = boost::asio::ssl::stream<boost::asio::ip::tcp::socket>;

// `header` is the client's upgrade request, which the channel answers when it is opened.
std::shared_ptr<Channel> Upgrade(TlsStream stream, const boost::beast::http::request_header<>& header);

}  // namespace muster::net
