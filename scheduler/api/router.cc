#include "scheduler/api/router.h"

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/base/version.h"
#include "common/proto/api_answers.h"
#include "common/proto/json.h"
#include "scheduler/api/prometheus.h"
#include "scheduler/web/pages.h"

namespace muster::scheduler {
namespace {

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

constexpr std::string_view kApiPrefix = "/api/v1/";
constexpr std::string_view kControlTarget = "/agent/control";
constexpr std::string_view kLogsTarget = "/agent/logs";
constexpr std::string_view kFilesTarget = "/agent/files";
constexpr std::string_view kStepIoTarget = "/agent/taps";

bool IsForAgents(const net::HttpRequest& head) {
  return head.target == kControlTarget || head.target == kLogsTarget || head.target == kFilesTarget ||
         head.target == kStepIoTarget;
}

// Who may call a method. What concerns one job, token or blob is checked by the method.
enum class Right { kUser, kPerson, kAdmin, kJob, kJoin, kNode, kSignIn };

struct Route {
  Right right;
  std::function<Status(ApiServices&, const Caller&, const net::HttpRequest&, const net::Respond&)> call;
};

Status CheckRight(const Caller& caller, Right right) {
  using Proof = Caller::Proof;
  const auto unless = [](bool allowed, std::string why, std::string hint = "") {
    return allowed ? Status() : Error{ErrorCode::kDenied, std::move(why), std::move(hint)};
  };
  if (caller.proof == Proof::kJoinToken) {
    return unless(right == Right::kJoin, "a join token only lets nodes join", "use one made without --join");
  }
  if (caller.proof == Proof::kSignInCode || right == Right::kSignIn) {
    return unless(caller.proof == Proof::kSignInCode && right == Right::kSignIn,
                  "a code from `muster web` is traded for a token, and does nothing else");
  }
  if (caller.proof == Proof::kNode || right == Right::kNode) {
    return unless(caller.proof == Proof::kNode && right == Right::kNode,
                  "a node's certificate renews itself, and does nothing else");
  }
  if (right == Right::kJob) {
    return unless(caller.proof == Proof::kJobToken, "only a job, with its own token, may do this");
  }
  if (right == Right::kPerson) {
    return unless(caller.proof != Proof::kJobToken, "a job's token cannot manage tokens or secrets");
  }
  return unless(right == Right::kUser || caller.admin,
                "only an administrator may do this, and " + caller.user + " is not acting as one",
                "those rights come on the scheduler's host, to root and the `admins` of its configuration, "
                "or with their token");
}

template <typename Services, typename Request, typename Response>
Route To(Method<Services, Request, Response>* method, Right right = Right::kUser) {
  const auto call = [method](ApiServices& services, const Caller& caller, const net::HttpRequest& http,
                             const net::Respond& respond) -> Status {
    const bool protobuf = IsProtobuf(http);
    Request request;
    if (protobuf && !request.ParseFromString(http.body)) {
      return Invalid("the body is not a " + request.GetTypeName());
    }
    if (!protobuf && !Trim(http.body).empty()) MUSTER_TRY(FromJson(http.body, request));
    if (HasUnknownFields(request)) {
      return Invalid(Format("the request has an option that this scheduler, {}, does not know", kVersion),
                     "upgrade the scheduler first, or use a client of its release");
    }
    return method({std::get<Services>(services), caller}, request,
                  [protobuf, respond](const Result<Response>& response) {
                    respond(response.ok() ? EncodeAnswer(*response, protobuf)
                                          : EncodeRefusal(response.error(), protobuf));
                  });
  };
  return {right, call};
}

// What anybody may have.
std::optional<net::HttpResponse> PublicAnswer(const AccountServices& services, const net::HttpRequest& head) {
  if (head.method != "GET") return std::nullopt;
  // Every handshake shows it anyway, but not every TLS library lets its caller see that.
  if (head.target == "/ca.pem")
    return net::HttpResponse{200, "application/x-pem-file", services.authority.certificate()};
  if (head.target != "/healthz") return web::FindPage(head.target);
  const bool is_well = services.engine.disk().CheckRoom().ok();
  return net::HttpResponse{is_well ? 200U : 503U, "text/plain", is_well ? "ok\n" : "the disk is full\n"};
}

// Browsers send it, and a page of another site cannot forge it.
Status CheckOrigin(const net::HttpRequest& head) {
  if (head.origin.empty() || Lower(head.origin) == "https://" + Lower(head.host)) return {};
  return Error{ErrorCode::kDenied, "the request comes from a page of another site, " + Quoted(head.origin),
               "a proxy in front of the console must serve HTTPS, and pass the Host header on"};
}

Result<const Route*> FindRoute(const net::HttpRequest& head) {
  static const std::map<std::string, Route> routes = {
      {"CancelJob", To(CancelJob)},
      {"CheckData", To(CheckData, Right::kAdmin)},
      {"CreateBackup", To(CreateBackup, Right::kAdmin)},
      {"CreateSignIn", To(CreateSignIn, Right::kPerson)},
      {"CreateToken", To(CreateToken, Right::kPerson)},
      {"DrainNode", To(DrainNode, Right::kAdmin)},
      {"ExamineNodes", To(ExamineNodes, Right::kAdmin)},
      {"ExchangeStep", To(ExchangeStep)},
      {"ExplainJob", To(ExplainJob)},
      {"GetBlobs", To(GetBlobs)},
      {"GetCluster", To(GetCluster)},
      {"GetExperiment", To(GetExperiment)},
      {"GetHistory", To(GetHistory)},
      {"GetJob", To(GetJob)},
      {"GetMetrics", To(GetMetrics)},
      {"GetOverview", To(GetOverview)},
      {"GetScript", To(GetScript)},
      {"GetStacks", To(GetStacks)},
      {"GetStartingFiles", To(GetStartingFiles, Right::kJob)},
      {"GetUsage", To(GetUsage)},
      {"HoldJob", To(HoldJob)},
      {"JoinNode", To(JoinNode, Right::kJoin)},
      {"JoinRound", To(JoinRound, Right::kJob)},
      {"LabelNode", To(LabelNode, Right::kAdmin)},
      {"ListExperiments", To(ListExperiments)},
      {"ListFiles", To(ListFiles)},
      {"ListJobs", To(ListJobs)},
      {"ListNodes", To(ListNodes)},
      {"ListOutputs", To(ListOutputs)},
      {"ListQueues", To(ListQueues)},
      {"ListRuntimes", To(ListRuntimes)},
      {"ListSecrets", To(ListSecrets)},
      {"ListShares", To(ListShares)},
      {"ListTokens", To(ListTokens, Right::kPerson)},
      {"ListTrials", To(ListTrials)},
      {"NoteCheckpoint", To(NoteCheckpoint)},
      {"OfferTree", To(OfferTree)},
      {"PublishFiles", To(PublishFiles, Right::kJob)},
      {"PutBlobs", To(PutBlobs)},
      {"ReadKeptFile", To(ReadKeptFile)},
      {"ReadLogs", To(ReadLogs)},
      {"ReadOutput", To(ReadOutput)},
      {"ReadSpec", To(ReadSpec)},
      {"RedeemSignIn", To(RedeemSignIn, Right::kSignIn)},
      {"ReleaseJob", To(ReleaseJob)},
      {"ReloadConfig", To(ReloadConfig, Right::kAdmin)},
      {"RemoveExperiment", To(RemoveExperiment)},
      {"RemoveJob", To(RemoveJob)},
      {"RemoveNode", To(RemoveNode, Right::kAdmin)},
      {"RemoveSecret", To(RemoveSecret, Right::kPerson)},
      {"RenewCertificate", To(RenewCertificate, Right::kNode)},
      {"RequeueJob", To(RequeueJob)},
      {"ResumeNode", To(ResumeNode, Right::kAdmin)},
      {"RevokeToken", To(RevokeToken, Right::kPerson)},
      {"SaveFiles", To(SaveFiles, Right::kJob)},
      {"SearchJobs", To(SearchJobs)},
      {"SetSecret", To(SetSecret, Right::kPerson)},
      {"SignalJob", To(SignalJob)},
      {"SignalStep", To(SignalStep)},
      {"StartStep", To(StartStep)},
      {"StopExperiment", To(StopExperiment)},
      {"SubmitExperiment", To(SubmitExperiment)},
      {"SubmitJob", To(SubmitJob)},
      {"UpdateExperiment", To(UpdateExperiment)},
      {"UpdateJob", To(UpdateJob)},
      {"Watch", To(Watch)},
  };
  static const Route metrics = {
      Right::kUser,
      [](ApiServices& services, const Caller&, const net::HttpRequest&, const net::Respond& respond) {
        const auto& console = std::get<ConsoleServices>(services);
        console.engine.WhenCommitted(
            [&console, respond](const Committed& committed) { respond(PrometheusText(committed, console)); });
        return Status();
      }};
  if (head.method == "GET" && head.target == "/metrics") return &metrics;
  const auto route =
      routes.find(head.target.starts_with(kApiPrefix) ? head.target.substr(kApiPrefix.size()) : "");
  if (route == routes.end()) {
    return Error{
        ErrorCode::kNotFound, "there is nothing at " + Quoted(head.target),
        Format("the API is POST /api/v1/METHOD; a client may know more methods than this scheduler, {}",
               kVersion)};
  }
  if (head.method != "POST") return Invalid("the API takes POST, not " + Quoted(head.method));
  return &route->second;
}

}  // namespace

Status Router::Admit(const net::Peer& peer, const net::HttpRequest& head) {
  MUSTER_TRY(CheckOrigin(head));
  if (PublicAnswer(accounts_, head)) return {};
  if (IsForAgents(head)) {
    MUSTER_TRY(accounts_.authority.IdentifyNode(peer));
    return {};
  }
  MUSTER_ASSIGN(const std::optional<Caller> caller,
                accounts_.access.IdentifyAtOnce(peer, head.authorization));
  MUSTER_ASSIGN(const Route* route, FindRoute(head));
  return caller ? CheckRight(*caller, route->right) : Status();
}

void Router::Handle(const net::Peer& peer, net::HttpRequest request, net::Respond respond) {
  if (auto answer = PublicAnswer(accounts_, request)) return respond(std::move(*answer));
  const std::string authorization = request.authorization;
  accounts_.access.Identify(
      peer, authorization,
      [this, request = std::move(request), respond = std::move(respond)](const Result<Caller>& caller) {
        const auto dispatch = [&]() -> Status {
          MUSTER_TRY(caller);
          MUSTER_ASSIGN(const Route* route, FindRoute(request));
          MUSTER_TRY(CheckRight(*caller, route->right));
          return route->call(services_, *caller, request, respond);
        };
        if (const Status status = dispatch(); !status.ok()) respond(Refusal(request, status.error()));
      });
}

void Router::Connect(const net::Peer& peer, const net::HttpRequest& head,
                     std::shared_ptr<net::Channel> channel) {
  const auto node = accounts_.authority.IdentifyNode(peer);
  if (node.ok() && head.target == kControlTarget) agents_.control.Accept(*node, channel);
  if (node.ok() && head.target == kLogsTarget) agents_.logs.Accept(*node, channel);
  if (node.ok() && head.target == kFilesTarget) agents_.files.Accept(*node, channel);
  if (node.ok() && head.target == kStepIoTarget) agents_.step_io.Accept(*node, channel);
}

net::HttpResponse Router::Refusal(const net::HttpRequest& head, const Error& error) {
  return EncodeRefusal(error, IsProtobuf(head));
}

}  // namespace muster::scheduler
