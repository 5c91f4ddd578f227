// Where an HTTP connection becomes a channel. For this folder only.
#pragma once

#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/ssl/stream.hpp>
#include <boost/beast/http/fields.hpp>
#include <boost/beast/http/message.hpp>

#include "common/net/channel.h"

namespace muster::net {

using TlsStream = boost::asio::ssl::stream<boost::asio::ip::tcp::socket>;

std::shared_ptr<Channel> Upgrade(TlsStream stream, const boost::beast::http::request_header<>& header);

}  // namespace muster::net
