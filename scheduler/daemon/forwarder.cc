#include "scheduler/daemon/forwarder.h"

#include <unistd.h>

#include <thread>

#include "common/base/text.h"
#include "common/logging/logging.h"
#include "common/os/process.h"
#include "common/proto/api_answers.h"
#include "common/proto/json.h"
#include "scheduler/config/shared_config.h"

namespace muster::scheduler {
namespace {

using namespace std::chrono_literals;

constexpr int kMaxRequestsPerCaller = 256;
constexpr size_t kMaxIdleConnections = 16;
// Long enough for a takeover.
constexpr Millis kLeaderTimeout = 4s;
constexpr const char* kReloadTarget = "/api/v1/ReloadConfig";

}  // namespace

Error Forwarder::NoLeader() const {
  const replication::Standing::Facts facts = standing_.Get();
  const std::string own = Format("the scheduler on {} is a standby, and ", membership_.own_name());
  if (!facts.leader.empty())
    return {ErrorCode::kUnavailable, own + "cannot reach its leader, " + facts.leader};
  return {ErrorCode::kUnavailable,
          own + "none leads" + (facts.state.trouble().empty() ? " yet" : ": " + facts.state.trouble())};
}

Result<net::HttpResponse> Forwarder::Send(std::optional<uid_t> uid, net::HttpRequest request) {
  if (uid) {
    MUSTER_ASSIGN(const Account account, *uid == geteuid() ? LookUpAccount(*uid) : FindAccountOfUid(*uid));
    request.authorization = Format("Vouch {}:{}", *uid == 0 ? "root" : Printable(account.name), *uid);
  }
  for (const Millis deadline = net::MonotonicNow() + kLeaderTimeout; net::MonotonicNow() < deadline;
       std::this_thread::sleep_for(20ms)) {
    const replication::Standing::Facts facts = standing_.Get();
    const std::string& name = facts.leader;
    // No takeover is about to end this.
    if (name.empty() && !facts.state.trouble().empty() &&
        net::MonotonicNow() > facts.called_at.value_or(0ms) + kLeaderTimeout)
      break;
    const pb::Member* leader = replication::FindMember(membership_, name);
    if (leader == nullptr) continue;
    const auto still_leads = [&] { return standing_.Get().leader == name; };
    std::unique_lock lock(mutex_);
    std::erase_if(idle_, [&](const auto& each) { return each.first != name || !each.second.Usable(); });
    auto kept = idle_.extract(name);
    lock.unlock();
    auto connection = kept ? std::move(kept.mapped())
                           : net::HttpClient::ConnectTls(replication::AddressOf(*leader), tls_,
                                                         {deadline, -1, still_leads});
    if (!connection.ok()) continue;
    auto response = connection->Send(request, {net::MonotonicNow() + 72h, -1, still_leads});
    if (!response.ok())
      return Error{ErrorCode::kUnavailable, "lost the leader, " + name,
                   "the request may have had its effect"};
    lock.lock();
    if (response->status == 200 && idle_.size() < kMaxIdleConnections)
      idle_.emplace(name, std::move(*connection));
    return response;
  }
  return NoLeader();
}

// The administrator has edited the files of this host, and not the leader's.
Result<net::HttpResponse> Forwarder::SendReload(uid_t uid, net::HttpRequest request) {
  const bool is_protobuf = IsProtobuf(request);
  pb::ReloadConfigRequest reload;
  if (is_protobuf ? !reload.ParseFromString(request.body) : !FromJson(request.body, reload).ok())
    reload.Clear();
  // Only those whom the leader lets reload may hear what is wrong with the files.
  const auto own = ReadConfig(config_.paths);
  const auto offer = own.ok() ? OfferOf(*own) : own.error();
  if (offer.ok()) reload.set_offered(offer->SerializeAsString());
  if (!offer.ok()) reload.set_check(true);
  request.body = is_protobuf ? reload.SerializeAsString() : ToJson(reload, JsonStyle::kOneLine);
  auto response = Send(uid, std::move(request));
  if (!response.ok() || response->status != 200) return response;
  if (!offer.ok()) return offer.error().At("nothing has changed");
  if (!reload.check()) MUSTER_TRY(NoteFilesLoaded(*own));
  return response;
}

void Forwarder::Forward(const std::string& caller, std::optional<uid_t> uid, net::HttpRequest request,
                        net::Respond respond) {
  const bool is_protobuf = IsProtobuf(request);
  if (under_way_[caller] == kMaxRequestsPerCaller) {
    return respond(
        EncodeRefusal({ErrorCode::kUnavailable,
                       Format("this standby passes on at most {} requests at a time", kMaxRequestsPerCaller)},
                      is_protobuf));
  }
  ++under_way_[caller];
  // `respond` holds a connection of the loop's, so it is moved back there.
  std::thread([this, caller, uid, is_protobuf, request = std::move(request),
               respond = std::move(respond)]() mutable {
    auto answer = uid && request.target == kReloadTarget ? SendReload(*uid, std::move(request))
                                                         : Send(uid, std::move(request));
    loop_.Post([this, caller, respond = std::exchange(respond, {}),
                response = answer.ok() ? std::move(*answer) : EncodeRefusal(answer.error(), is_protobuf)] {
      if (--under_way_[caller] == 0) under_way_.erase(caller);
      respond(response);
    });
  }).detach();
}

void Forwarder::OfferEditedConfig() {
  if (LoadedDigest(config_) == DigestOf(config_)) return;
  std::thread([this] {
    const net::HttpRequest request{.target = kReloadTarget, .content_type = std::string(net::kProtobufType)};
    for (; LoadedDigest(config_) != DigestOf(config_); std::this_thread::sleep_for(500ms)) {
      const auto answer = SendReload(geteuid(), request);
      if (answer.ok() ? answer->status == 503 : answer.error().code == ErrorCode::kUnavailable) continue;
      if (!answer.ok() || answer->status != 200)
        log::Warn("the leader has not loaded this host's configuration");
      return;
    }
  }).detach();
}

}  // namespace muster::scheduler
