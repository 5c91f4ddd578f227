#include "common/proto/api_answers.h"

#include "common/base/text.h"
#include "common/proto/json.h"
#include "proto/api.pb.h"

namespace muster {

bool IsProtobuf(const net::HttpRequest& head) {
  return Lower(head.content_type).starts_with(net::kProtobufType);
}

net::HttpResponse EncodeAnswer(const google::protobuf::Message& message, bool protobuf) {
  if (protobuf) return {200, std::string(net::kProtobufType), message.SerializeAsString()};
  return {200, "application/json", ToJson(message, JsonStyle::kOneLine) + "\n"};
}

net::HttpResponse EncodeRefusal(const Error& error, bool protobuf) {
  const net::HttpError http = net::ToHttp(error.code);
  pb::ApiError body;
  body.set_code(std::string(http.name));
  body.set_message(Printable(error.message));
  body.set_hint(Printable(error.hint));
  net::HttpResponse response = EncodeAnswer(body, protobuf);
  response.status = http.status;
  return response;
}

}  // namespace muster
