// Encodes the API's HTTP responses, as protobuf or as JSON to match the request.
#pragma once

#include <google/protobuf/message.h>

#include "common/net/http.h"

namespace muster {

// Whether the request's content type is protobuf. Any other type is taken for JSON, so that `curl -d` works.
bool IsProtobuf(const net::HttpRequest& head);
net::HttpResponse EncodeAnswer(const google::protobuf::Message& message, bool protobuf);
// A response with the error's HTTP status and a pb::ApiError as its body.
net::HttpResponse EncodeRefusal(const Error& error, bool protobuf);

}  // namespace muster
