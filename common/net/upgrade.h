// Turns an HTTP connection into a WebSocket Channel. Internal to common/net.
#pragma once

#include <boost/beast/http/fields.hpp>
#include <boost/beast/http/message.hpp>

#include "common/net/channel.h"
#include "common/net/tls_stream.h"

namespace muster::net {

// `header` is the client's upgrade request, which the channel answers when it is opened.
std::shared_ptr<Channel> Upgrade(TlsStream stream, const boost::beast::http::request_header<>& header);

}  // namespace muster::net
