// The API's answers over HTTP, as protobuf or as JSON, whichever the request was.
#pragma once

#include <google/protobuf/message.h>

#include "common/net/http.h"

namespace muster {

// Anything else is taken for JSON, so that `curl -d` works.
bool IsProtobuf(const net::HttpRequest& head);
net::HttpResponse EncodeAnswer(const google::protobuf::Message& message, bool protobuf);
net::HttpResponse EncodeRefusal(const Error& error, bool protobuf);

}  // namespace muster
