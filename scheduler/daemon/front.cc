#include "scheduler/daemon/front.h"

#include "common/proto/api_answers.h"
#include "scheduler/web/pages.h"

namespace muster::scheduler {
namespace {

constexpr std::string_view kWatchTarget = "/agent/leader";
// The most that a standby reads from a caller whom it does not know.
constexpr uint64_t kSmallBodyBytes = 64 << 10;

// An open channel that is handed to a new listener. The callbacks of the open one keep it alive.
class HandedOver final : public net::Channel {
 public:
  explicit HandedOver(const std::shared_ptr<net::Channel>& open) : open_(open) {}

  void Open(Listener given) override { listener = std::move(given); }
  void Send(std::string message) override { open_.lock()->Send(std::move(message)); }
  [[nodiscard]] size_t queued_bytes() const override { return open_.lock()->queued_bytes(); }
  void Close() override {
    if (const auto open = open_.lock()) open->Close();
  }
  [[nodiscard]] bool is_connected() const override { return true; }
  [[nodiscard]] std::string LocalAddress() const override { return open_.lock()->LocalAddress(); }

  // Without callbacks until it has been handed over.
  Listener listener;

 private:
  std::weak_ptr<net::Channel> open_;
};

}  // namespace

Front::Front(net::Executor& loop, const Config& config, const pb::Membership& membership,
             const replication::Standing& standing, const store::Store& store, Forwarder& forwarder)
    : config_(config),
      membership_(membership),
      standing_(standing),
      store_(store),
      forwarder_(forwarder),
      reminder_(loop) {
  if (const auto authority = store.Authority(); authority.ok())
    authority_certificate_ = authority->certificate_pem();
  const std::vector<net::HostPort> all = replication::SchedulerAddresses(membership, membership.own_name());
  addresses_ = net::JoinAddresses(all);
  for (const net::HostPort& address : all) origins_ += " " + address.Url();
  TellWatchers();
}

void Front::Lead(replication::Leader& leader, Router& router) {
  leader_ = &leader;
  router_ = &router;
  TellWatchers();
}

std::optional<net::HttpResponse> Front::OwnAnswer(const net::HttpRequest& head) const {
  if (head.method != "GET" && head.method != "HEAD") return std::nullopt;
  if (head.target == "/ca.pem")
    return net::HttpResponse{200, "application/x-pem-file", authority_certificate_};
  if (head.target == net::kLeaderTarget && leader_ == nullptr)
    return net::HttpResponse{503, "text/plain", "standby\n"};
  return web::FindPage(head.target, origins_);
}

std::string Front::HolderOf(const net::HttpRequest& head) const {
  const auto token = store_.Token(net::Sha256(Split(Trim(head.authorization), ' ').back()));
  return token.ok() && !token->revoked() ? "@" + token->user() : "";
}

Status Front::Admit(const net::Peer& peer, const net::HttpRequest& head) {
  if (head.target == kWatchTarget || (leader_ == nullptr && head.target == kControlTarget)) {
    if (peer.certificate) return {};
    return Error{ErrorCode::kUnauthenticated, "only a node, with its certificate, may connect here"};
  }
  if (leader_ != nullptr) {
    Status admitted = router_->Admit(peer, head);
    // A later leader may have issued the token.
    if (admitted.ok() || leader_->IsLatelyConfirmed()) return admitted;
    return Error{ErrorCode::kUnavailable, "this scheduler does not know whether it still leads"};
  }
  MUSTER_TRY(CheckOrigin(head, config_.console_url));
  if (OwnAnswer(head)) return {};
  // What is passed on must not be able to start a header of its own.
  for (const std::string& text : {head.target, head.content_type, head.authorization}) {
    if (Printable(text) != text) return Invalid("the request's head has a control character");
  }
  // Only a token may go on with this host's certificate, and never a word for a user.
  const bool has_token = Lower(head.authorization).starts_with("bearer ");
  if (!peer.uid && !has_token && !peer.certificate && Split(head.target, '?')[0] != "/healthz")
    return Error{ErrorCode::kUnauthenticated, "the request has no token",
                 "get one on the scheduler's host, with `muster admin token create`"};
  if (peer.uid || (!peer.certificate && (head.body_bytes <= kSmallBodyBytes || !HolderOf(head).empty())))
    return {};
  return Error{ErrorCode::kUnavailable, "this scheduler is a standby", "send the request to the leader"};
}

void Front::Handle(const net::Peer& peer, net::HttpRequest request, net::Respond respond) {
  if (auto answer = OwnAnswer(request)) return respond(std::move(*answer));
  if (request.target.starts_with("/agent/"))
    return respond(Refusal(request, Invalid("this takes a WebSocket")));
  if (leader_ == nullptr) {
    if (!Lower(request.authorization).starts_with("bearer ")) request.authorization.clear();
    if (request.method == "HEAD") request.method = "GET";
    const std::string caller = peer.uid ? std::to_string(*peer.uid) : HolderOf(request);
    return forwarder_.Forward(caller, peer.uid, std::move(request), std::move(respond));
  }
  const bool is_api = request.method == "POST";
  router_->Handle(peer, std::move(request),
                  [this, is_api, ticket = leader_->TakeTicket(),
                   respond = std::move(respond)](net::HttpResponse response) {
                    if (is_api && response.status == 200) response.schedulers = addresses_;
                    leader_->WhenConfirmed(ticket, [respond, response = std::move(response)]() mutable {
                      respond(std::move(response));
                    });
                  });
}

pb::SchedulerMessage Front::News() const {
  pb::SchedulerMessage news;
  news.set_cluster_id(membership_.cluster_id());
  news.set_epoch(membership_.epoch());
  pb::Schedulers& schedulers = *news.mutable_schedulers();
  schedulers.set_leads(leader_ != nullptr);
  if (leader_ != nullptr) schedulers.set_term(leader_->term());
  for (const net::HostPort& address : replication::SchedulerAddresses(membership_, standing_.Get().leader))
    schedulers.add_addresses(address.Text());
  return news;
}

// By this an agent also knows that the connection lives.
void Front::TellWatchers() {
  const std::string news = News().SerializeAsString();
  for (const auto& [node, channel] : watchers_) channel->Send(news);
  reminder_.Start(std::chrono::seconds(4), [this] { TellWatchers(); });
}

void Front::Connect(const net::Peer& peer, const net::HttpRequest& head,
                    std::shared_ptr<net::Channel> channel) {
  const bool watches = head.target == kWatchTarget;
  if (!watches && leader_ != nullptr) return router_->Connect(peer, head, std::move(channel));
  if (!peer.certificate || (!watches && head.target != kControlTarget)) return;
  pb::SchedulerMessage news = News();
  if (!watches) news.set_refusal("it is a standby");
  const std::string key = peer.certificate->name + head.target;
  const auto control = std::make_shared<HandedOver>(channel);
  const auto on_message = [this, peer, key, control](std::string_view bytes) {
    if (!control->listener.on_message && leader_ != nullptr) {
      watchers_.erase(key);
      router_->Connect(peer, {.target = std::string(kControlTarget)}, control);
    }
    control->listener.on_message ? control->listener.on_message(bytes) : control->Close();
  };
  channel->Open({.on_message = on_message,
                 .on_close =
                     [this, key, control](const Error& why) {
                       control->listener.on_close ? control->listener.on_close(why)
                                                  : (void)watchers_.erase(key);
                     },
                 .on_drained =
                     [control] {
                       if (control->listener.on_drained) control->listener.on_drained();
                     }});
  channel->Send(news.SerializeAsString());
  if (const auto older = std::exchange(watchers_[key], std::move(channel))) older->Close();
}

net::HttpResponse Front::Refusal(const net::HttpRequest& head, const Error& error) {
  return EncodeRefusal(error, IsProtobuf(head));
}

}  // namespace muster::scheduler
