#include "scheduler/api/router.h"

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/base/version.h"
#include "common/proto/api_answers.h"
#include "scheduler/api/prometheus.h"
#include "scheduler/web/pages.h"

namespace muster::scheduler {
namespace {

constexpr std::string_view kApiPrefix = "/api/v1/";
constexpr std::string_view kLogsTarget = "/agent/logs";
constexpr std::string_view kFilesTarget = "/agent/files";
constexpr std::string_view kStepIoTarget = "/agent/taps";

bool IsForAgents(const net::HttpRequest& head) {
  return head.target == kControlTarget || head.target == kLogsTarget || head.target == kFilesTarget ||
         head.target == kStepIoTarget;
}

// Who may call a method. What concerns one job, token or blob is checked by the method.
enum class Right {
  kUser,
  kSaver,   // Any user, and even a job that may only save its files.
  kRunner,  // Any user who may run something.
  kPerson,  // Any such user, but no job.
  kAdmin,
  kJob,
  kJoin,
  kNode,
  kSignIn,
};

struct Route {
  Right right;
  std::function<void(ApiServices&, Bodies&, const Caller&, const net::HttpRequest&, const net::Respond&)>
      call;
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
                  "a node's certificate renews itself and moves blobs, and does nothing else");
  }
  if (right == Right::kJob) {
    return unless(caller.proof == Proof::kJobToken, "only a job, with its own token, may do this");
  }
  if (caller.only_saves && right != Right::kSaver)
    return unless(false, "this job's user is disabled, so it may only save its files");
  if (caller.only_looks && (right == Right::kRunner || right == Right::kPerson)) {
    return unless(
        false,
        caller.user + " is an administrator, and a submit host's word is not enough to run anything as one",
        "run `muster admin token create` on the scheduler's host, and then `muster login` here");
  }
  if (right == Right::kPerson) {
    return unless(caller.proof != Proof::kJobToken, "a job's token cannot manage tokens or secrets");
  }
  return unless(caller.admin || right == Right::kUser || right == Right::kSaver || right == Right::kRunner,
                "only an administrator may do this, and " + caller.user + " is not acting as one",
                "those rights come on the scheduler's host, to root and the `admins` of its configuration, "
                "or with their token");
}

// Audits an administrator's look into the job that `request` names, if that is another user's.
void AuditLook(AccountServices& services, const Caller& caller, const char* action, const auto& request) {
  std::string reference;
  if constexpr (requires { request.step().job(); }) {
    // Any other step has been audited at its start.
    if (request.step().number() == 0) reference = request.step().job();
  } else if constexpr (requires { reference = request.job(); }) {
    reference = request.job();
  }
  if (reference.empty() || !services.looks.IsDue(caller, action, reference, services.loop.Now())) return;
  const auto job = FindJob(services.engine.store(), caller.user, reference);
  if (job.ok()) AuditIfOthers(services.engine, caller, *job, action);
  if (!job.ok()) services.looks.Forget(caller, action, reference);
}

// `look` is the audit log's action for a method that reads what only a job's owner may see.
template <typename Services, typename Request, typename Response>
Route To(Method<Services, Request, Response>* method, Right right = Right::kUser,
         const char* look = nullptr) {
  const auto call = [method, look](ApiServices& services, Bodies& bodies, const Caller& caller,
                                   const net::HttpRequest& http, const net::Respond& respond) {
    const auto request = std::make_shared<Request>();
    bodies.Read(http, request, [=, &services, &bodies, protobuf = IsProtobuf(http)](Status status) {
      const auto reply = [&bodies, protobuf, respond](Result<Response> response) {
        if (!response.ok()) return respond(EncodeRefusal(response.error(), protobuf));
        bodies.Answer(std::make_shared<Response>(std::move(*response)), protobuf, respond);
      };
      if (status.ok() && look != nullptr && caller.admin)
        AuditLook(std::get<AccountServices>(services), caller, look, *request);
      if (status.ok()) status = method({std::get<Services>(services), caller}, *request, reply);
      if (!status.ok()) respond(EncodeRefusal(status.error(), protobuf));
    });
  };
  return {right, call};
}

// What anybody may have.
std::optional<net::HttpResponse> PublicAnswer(const AccountServices& services, const net::HttpRequest& head) {
  const bool is_probe = Split(head.target, '?')[0] == "/healthz";
  if (head.method != "GET" && head.method != "HEAD" && !(is_probe && head.method == "OPTIONS"))
    return std::nullopt;
  // Every handshake shows it anyway, but not every TLS library lets its caller see that.
  if (head.target == "/ca.pem")
    return net::HttpResponse{200, "application/x-pem-file", services.authority.certificate()};
  if (head.target == net::kLeaderTarget) return net::HttpResponse{200, "text/plain", "leader\n"};
  if (!is_probe) return web::FindPage(head.target);
  const bool is_well = services.engine.disk().CheckRoom().ok();
  return net::HttpResponse{is_well ? 200U : 503U, "text/plain", is_well ? "ok\n" : "the disk is full\n"};
}

Result<const Route*> FindRoute(const net::HttpRequest& head) {
  static const std::map<std::string, Route> routes = {
      {"CancelJob", To(CancelJob)},
      {"CheckData", To(CheckData, Right::kAdmin)},
      {"CreateBackup", To(CreateBackup, Right::kAdmin)},
      {"CreateReservation", To(CreateReservation, Right::kAdmin)},
      {"CreateSignIn", To(CreateSignIn, Right::kPerson)},
      {"CreateToken", To(CreateToken, Right::kPerson)},
      {"DisableUser", To(DisableUser, Right::kAdmin)},
      {"DrainBlobs", To(DrainBlobs, Right::kNode)},
      {"DrainNode", To(DrainNode, Right::kAdmin)},
      {"EnableUser", To(EnableUser, Right::kAdmin)},
      {"EndReplication", To(EndReplication, Right::kAdmin)},
      {"ExamineNodes", To(ExamineNodes, Right::kAdmin)},
      {"ExchangeStep", To(ExchangeStep, Right::kRunner, "job.enter")},
      {"ExplainJob", To(ExplainJob)},
      {"FailOver", To(FailOver, Right::kAdmin)},
      {"GetBlobs", To(GetBlobs, Right::kSaver, "job.files")},
      {"GetCluster", To(GetCluster, Right::kSaver)},
      {"GetExperiment", To(GetExperiment)},
      {"GetHistory", To(GetHistory)},
      {"GetJob", To(GetJob)},
      {"GetMetrics", To(GetMetrics, Right::kUser, "job.logs")},
      {"GetNotify", To(GetNotify, Right::kPerson)},
      {"GetOverview", To(GetOverview)},
      {"GetPayload", To(GetPayload, Right::kPerson)},
      {"GetScript", To(GetScript, Right::kUser, "job.files")},
      {"GetSettings", To(GetSettings)},
      {"GetStacks", To(GetStacks, Right::kUser, "job.stacks")},
      {"GetStartingFiles", To(GetStartingFiles, Right::kJob)},
      {"GetStorage", To(GetStorage)},
      {"GetTicket", To(GetTicket, Right::kJob)},
      {"GetUsage", To(GetUsage)},
      {"HoldJob", To(HoldJob)},
      {"InviteMembers", To(InviteMembers, Right::kAdmin)},
      {"JoinNode", To(JoinNode, Right::kJoin)},
      {"JoinRound", To(JoinRound, Right::kJob)},
      {"KeepCopies", To(KeepCopies, Right::kJob)},
      {"LabelNode", To(LabelNode, Right::kAdmin)},
      {"ListAudit", To(ListAudit, Right::kAdmin)},
      {"ListDataSets", To(ListDataSets)},
      {"ListExperiments", To(ListExperiments)},
      {"ListFiles", To(ListFiles, Right::kUser, "job.files")},
      {"ListJobs", To(ListJobs)},
      {"ListNodes", To(ListNodes)},
      {"ListOutputs", To(ListOutputs, Right::kUser, "job.files")},
      {"ListQueues", To(ListQueues)},
      {"ListReservations", To(ListReservations)},
      {"ListRuntimes", To(ListRuntimes)},
      {"ListSecrets", To(ListSecrets)},
      {"ListShares", To(ListShares)},
      {"ListTokens", To(ListTokens, Right::kPerson)},
      {"ListTrials", To(ListTrials)},
      {"ListUsers", To(ListUsers, Right::kAdmin)},
      {"LocateBlobs", To(LocateBlobs, Right::kNode)},
      {"NoteCheckpoint", To(NoteCheckpoint)},
      {"OfferTree", To(OfferTree, Right::kSaver)},
      {"OpenPort", To(OpenPort, Right::kPerson)},
      {"PublishFiles", To(PublishFiles, Right::kJob)},
      {"PutBlobs", To(PutBlobs, Right::kSaver)},
      {"PutDataSet", To(PutDataSet, Right::kRunner)},
      {"ReadKeptFile", To(ReadKeptFile, Right::kSaver, "job.files")},
      {"ReadLogs", To(ReadLogs, Right::kUser, "job.logs")},
      {"ReadOutput", To(ReadOutput, Right::kUser, "job.files")},
      {"ReadSpec", To(ReadSpec)},
      {"RebootNodes", To(RebootNodes, Right::kAdmin)},
      {"RedeemSignIn", To(RedeemSignIn, Right::kSignIn)},
      {"ReleaseJob", To(ReleaseJob)},
      {"ReloadConfig", To(ReloadConfig, Right::kAdmin)},
      {"RemoveDataSet", To(RemoveDataSet)},
      {"RemoveExperiment", To(RemoveExperiment)},
      {"RemoveJob", To(RemoveJob)},
      {"RemoveNode", To(RemoveNode, Right::kAdmin)},
      {"RemoveReservation", To(RemoveReservation, Right::kAdmin)},
      {"RemoveSecret", To(RemoveSecret, Right::kPerson)},
      {"RemoveUser", To(RemoveUser, Right::kAdmin)},
      {"RenewCertificate", To(RenewCertificate, Right::kNode)},
      {"RequeueJob", To(RequeueJob)},
      {"ResumeNode", To(ResumeNode, Right::kAdmin)},
      {"RevokeToken", To(RevokeToken, Right::kPerson)},
      {"RevokeUserTokens", To(RevokeUserTokens, Right::kPerson)},
      {"SaveFiles", To(SaveFiles, Right::kJob)},
      {"SearchJobs", To(SearchJobs)},
      {"SetNotify", To(SetNotify, Right::kPerson)},
      {"SetSecret", To(SetSecret, Right::kPerson)},
      {"ShareBuild", To(ShareBuild, Right::kJob)},
      {"SignalJob", To(SignalJob)},
      {"SignalStep", To(SignalStep)},
      {"StartStep", To(StartStep, Right::kRunner)},
      {"StopExperiment", To(StopExperiment)},
      {"SubmitExperiment", To(SubmitExperiment, Right::kRunner)},
      {"SubmitJob", To(SubmitJob, Right::kRunner)},
      {"TestNotify", To(TestNotify, Right::kPerson)},
      {"UpdateExperiment", To(UpdateExperiment)},
      {"TestJob", To(TestJob)},
      {"UpdateJob", To(UpdateJob)},
      {"Watch", To(Watch)},
  };
  static const Route metrics = {Right::kUser, [](ApiServices& services, Bodies&, const Caller&,
                                                 const net::HttpRequest&, const net::Respond& respond) {
                                  const auto& console = std::get<ConsoleServices>(services);
                                  console.engine.ReadInTurn([&console, respond](const Committed& committed) {
                                    respond(PrometheusText(committed, console));
                                  });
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

Status CheckOrigin(const net::HttpRequest& head, const std::string& console_url) {
  if (head.origin.empty() || Lower(head.origin) == Lower(console_url) ||
      Lower(head.origin) == "https://" + Lower(head.host))
    return {};
  return Error{ErrorCode::kDenied, "the request comes from a page of another site, " + Quoted(head.origin),
               "a proxy in front of the console must serve HTTPS, and either pass the Host header on or be "
               "named in console_url"};
}

Status Router::Admit(const net::Peer& peer, const net::HttpRequest& head) {
  MUSTER_TRY(CheckOrigin(head, accounts_.urls.console));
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
          route->call(services_, bodies_, *caller, request, respond);
          return {};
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
