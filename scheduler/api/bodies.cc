#include "scheduler/api/bodies.h"

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/base/version.h"
#include "common/proto/api_answers.h"
#include "common/proto/json.h"

namespace muster::scheduler {
namespace {

// Below this, handing a body to another thread costs more than it saves.
constexpr size_t kSmallBodyBytes = 256;
// About a millisecond's work.
constexpr size_t kLargeBodyBytes = size_t{16} << 10;

bool HasUnknownFields(const google::protobuf::Message& message) {
  const auto& access = *message.GetReflection();
  if (!access.GetUnknownFields(message).empty()) return true;
  for (int index = 0; index < message.GetDescriptor()->field_count(); ++index) {
    const auto* field = message.GetDescriptor()->field(index);
    // To look into a map copies it.
    if ((field->is_map() ? field->message_type()->map_value() : field)->message_type() == nullptr) continue;
    if (!field->is_repeated()) {
      if (access.HasField(message, field) && HasUnknownFields(access.GetMessage(message, field))) return true;
      continue;
    }
    for (int i = 0; i < access.FieldSize(message, field); ++i) {
      if (HasUnknownFields(access.GetRepeatedMessage(message, field, i))) return true;
    }
  }
  return false;
}

Status ReadJson(const std::string& body, Bodies::Message& request) {
  return Trim(body).empty() ? Status() : FromJson(body, request);
}

Status ReadProtobuf(const std::string& body, Bodies::Message& request) {
  if (!request.ParseFromString(body)) return Invalid("the body is not a " + request.GetTypeName());
  if (!HasUnknownFields(request)) return {};
  return Invalid(Format("the request has an option that this scheduler, {}, does not know", kVersion),
                 "upgrade the scheduler first, or use a client of its release");
}

}  // namespace

net::Worker& Bodies::WorkerFor(size_t bytes) {
  return bytes < kLargeBodyBytes ? usual_worker_ : large_worker_;
}

void Bodies::Read(const net::HttpRequest& http, std::shared_ptr<Message> request,
                  std::function<void(const Status&)> done) {
  if (IsProtobuf(http)) return done(ReadProtobuf(http.body, *request));
  if (http.body.size() < kSmallBodyBytes) return done(ReadJson(http.body, *request));
  net::RunOn(
      WorkerFor(http.body.size()), loop_,
      [body = http.body, request = std::move(request)] { return ReadJson(body, *request); }, std::move(done));
}

void Bodies::Answer(std::shared_ptr<const Message> response, bool protobuf, net::Respond respond) {
  const size_t size = protobuf ? 0 : response->ByteSizeLong();
  if (size < kSmallBodyBytes) return respond(EncodeAnswer(*response, protobuf));
  net::RunOn(
      WorkerFor(size), loop_, [response = std::move(response)] { return EncodeAnswer(*response, false); },
      std::move(respond));
}

}  // namespace muster::scheduler
