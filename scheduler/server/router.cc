#include "scheduler/server/router.h"

#include "common/json.h"
#include "common/text.h"

namespace muster::server {
namespace {

constexpr std::string_view kApiPrefix = "/api/v1/";
constexpr std::string_view kControlTarget = "/agent/control";
constexpr std::string_view kLogsTarget = "/agent/logs";

bool IsForAgents(const net::HttpRequest& head) {
  return head.target == kControlTarget || head.target == kLogsTarget;
}

// Anything else is taken for JSON, so that `curl -d` works.
bool IsProtobuf(const net::HttpRequest& head) {
  return Lower(head.content_type).starts_with(net::kProtobufType);
}

net::HttpResponse Encode(const google::protobuf::Message& message, bool protobuf, unsigned status = 200) {
  if (protobuf) return {status, std::string(net::kProtobufType), message.SerializeAsString()};
  return {status, "application/json", ToJson(message, JsonStyle::kOneLine) + "\n"};
}

net::HttpResponse Encode(const Error& error, bool protobuf) {
  const net::HttpError http = net::ToHttp(error.code);
  pb::ApiError body;
  body.set_code(std::string(http.name));
  body.set_message(Printable(error.message));
  body.set_hint(Printable(error.hint));
  return Encode(body, protobuf, http.status);
}

using Route = std::function<Status(const Call&, const net::HttpRequest&, const net::Respond&)>;

template <typename Request, typename Response>
Route To(Method<Request, Response>* method) {
  return [method](const Call& call, const net::HttpRequest& http, const net::Respond& respond) -> Status {
    const bool protobuf = IsProtobuf(http);
    Request request;
    if (protobuf && !request.ParseFromString(http.body)) {
      return Invalid("the body is not a " + request.GetTypeName());
    }
    if (!protobuf && !Trim(http.body).empty()) MUSTER_TRY(FromJson(http.body, request));
    request.DiscardUnknownFields();
    return method(call, request, [protobuf, respond](const Result<Response>& response) {
      respond(response.ok() ? Encode(*response, protobuf) : Encode(response.error(), protobuf));
    });
  };
}

Result<const Route*> FindRoute(const Caller& caller, const net::HttpRequest& head) {
  static const std::map<std::string, Route> routes = {
      {"CancelJob", To(CancelJob)},   {"CreateToken", To(CreateToken)},
      {"GetCluster", To(GetCluster)}, {"GetJob", To(GetJob)},
      {"JoinNode", To(JoinNode)},     {"ListJobs", To(ListJobs)},
      {"ListNodes", To(ListNodes)},   {"ListRuntimes", To(ListRuntimes)},
      {"ReadLogs", To(ReadLogs)},     {"RemoveJob", To(RemoveJob)},
      {"RemoveNode", To(RemoveNode)}, {"SignalJob", To(SignalJob)},
      {"SubmitJob", To(SubmitJob)},   {"Watch", To(Watch)},
      {"HoldJob", To(HoldJob)},       {"ReleaseJob", To(ReleaseJob)},
      {"RequeueJob", To(RequeueJob)}, {"DrainNode", To(DrainNode)},
      {"ResumeNode", To(ResumeNode)}, {"CreateBackup", To(CreateBackup)}};
  const auto route =
      routes.find(head.target.starts_with(kApiPrefix) ? head.target.substr(kApiPrefix.size()) : "");
  if (route == routes.end()) {
    return Error{ErrorCode::kNotFound, "there is nothing at " + Quoted(head.target),
                 "the API is POST /api/v1/METHOD"};
  }
  if (head.method != "POST") return Invalid("the API takes POST, not " + Quoted(head.method));
  if (caller.may_only_join && route->first != "JoinNode") {
    return Error{ErrorCode::kDenied, "a join token only lets nodes join", "use one made without --join"};
  }
  return &route->second;
}

}  // namespace

Status Router::Admit(const net::Peer& peer, const net::HttpRequest& head) {
  if (IsForAgents(head)) {
    MUSTER_TRY(services_.access.IdentifyNode(peer));
    return {};
  }
  MUSTER_ASSIGN(const Caller caller, services_.access.IdentifyUser(peer, head.authorization));
  MUSTER_TRY(FindRoute(caller, head));
  return {};
}

void Router::Handle(const net::Peer& peer, net::HttpRequest request, net::Respond respond) {
  const auto dispatch = [&]() -> Status {
    MUSTER_ASSIGN(const Caller caller, services_.access.IdentifyUser(peer, request.authorization));
    MUSTER_ASSIGN(const Route* route, FindRoute(caller, request));
    return (*route)({services_, caller}, request, respond);
  };
  if (const Status status = dispatch(); !status.ok()) respond(Refusal(request, status.error()));
}

void Router::Connect(const net::Peer& peer, const net::HttpRequest& head,
                     std::shared_ptr<net::Channel> channel) {
  const auto node = services_.access.IdentifyNode(peer);
  if (node.ok() && head.target == kControlTarget) return agents_.Accept(*node, channel);
  if (node.ok() && head.target == kLogsTarget) log_intake_.Accept(*node, channel);
}

net::HttpResponse Router::Refusal(const net::HttpRequest& head, const Error& error) {
  return Encode(error, IsProtobuf(head));
}

}  // namespace muster::server
