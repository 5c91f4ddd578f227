#include "scheduler/replication/etcd_client.h"

#include <ranges>
#include <thread>

#include "common/base/text.h"
#include "common/logging/logging.h"
#include "common/net/event_loop.h"
#include "common/proto/json.h"

namespace muster::replication {
namespace {

using namespace std::chrono_literals;
using Kind = Etcd::Operation::Kind;

constexpr const char* kAnyRead = R"({"key":"AA=="})";

std::string JsonOf(const Etcd::Condition& condition) {
  return condition.value ? Format(R"({{"key":"{}","target":"VALUE","value":"{}"}})", Base64(condition.key),
                                  Base64(*condition.value))
                         : Format(R"({{"key":"{}","target":"MOD","mod_revision":{}}})", Base64(condition.key),
                                  condition.revision);
}

std::string JsonOf(const std::vector<Etcd::Operation>& operations, bool may_be_stale) {
  std::vector<std::string> items;
  for (const auto& [kind, key, value_or_end, limit] : operations) {
    const std::string fields = Format(R"("key":"{}","{}":"{}")", Base64(key),
                                      kind == Kind::kPut ? "value" : "range_end", Base64(value_or_end));
    items.push_back(kind == Kind::kGet ? Format(R"({{"request_range":{{{},"limit":{},"serializable":{}}}}})",
                                                fields, limit, may_be_stale)
                                       : Format(R"({{"request_{}":{{{}}}}})",
                                                kind == Kind::kPut ? "put" : "delete_range", fields));
  }
  return Join(items, ",");
}

}  // namespace

EtcdClient::EtcdClient(const pb::Membership& membership, net::TlsContext tls) : tls_(std::move(tls)) {
  for (const pb::Member& member : membership.members()) {
    servers_.insert(member.name() == membership.own_name() ? servers_.begin() : servers_.end(),
                    AddressOf(member, Port::kEtcdClients));
  }
}

Result<pb::EtcdAnswer> EtcdClient::Call(const net::HostPort& server, const std::string& method,
                                        const std::string& json, Millis timeout) {
  const net::Patience patience = net::Patience::For(timeout);
  std::unique_lock lock(mutex_);
  auto kept = idle_.extract(server.Text());
  lock.unlock();
  auto connection = kept && kept.mapped().Usable() ? std::move(kept.mapped())
                                                   : net::HttpClient::ConnectTls(server, tls_, patience);
  if (!connection.ok() && connection.error().code == ErrorCode::kDenied) {
    return Error{
        ErrorCode::kDenied,
        Format("the etcd at {} is another cluster's, or a clock is off by over a year", server.Text())};
  }
  MUSTER_TRY(connection);
  const auto response = connection->Send(
      {.target = "/v3/" + method, .content_type = "application/json", .body = json}, patience);
  if (!response.ok()) return response.error().At(server.Text());
  lock.lock();
  idle_.emplace(server.Text(), std::move(*connection));
  lock.unlock();
  pb::EtcdAnswer answer;
  const Status parsed = FromJson(response->body, answer, UnknownKeys::kSkipped);
  if (response->status == 200 && parsed.ok()) return answer;
  const std::string why = Shorten(Printable(parsed.ok() ? answer.message() : response->body), 200);
  return Error{why.ends_with("database space exceeded") ? ErrorCode::kTooLarge : ErrorCode::kUnavailable,
               Format("{}: {}", server.Text(), why)};
}

// A request that arrives during an election gets no answer, so the first tries are short. The member on this
// host is the likeliest to live, and gets every other one.
Result<pb::EtcdAnswer> EtcdClient::CallAny(const std::string& method, const std::string& json,
                                           Millis patience) {
  const Millis deadline = net::MonotonicNow() + patience;
  std::map<size_t, std::string> errors;
  size_t at = last_to_answer_;
  size_t other = at;
  for (Millis timeout = 200ms; net::MonotonicNow() < deadline;) {
    const Millis start = net::MonotonicNow();
    auto answer = Call(servers_[at], method, json, std::min(timeout, deadline - start + 50ms));
    if (answer.ok()) last_to_answer_ = at;
    if (answer.ok() || answer.error().code == ErrorCode::kTooLarge) return answer;
    errors[at] = answer.error().message;
    if (net::MonotonicNow() - start >= timeout) timeout += timeout / 4;
    at = at == 0 ? other = other % (servers_.size() - 1) + 1 : 0;
    std::this_thread::sleep_until(std::chrono::steady_clock::time_point(start + 20ms));
  }
  return Error{
      ErrorCode::kUnavailable,
      Format("no majority of etcd's members answers ({})", Join(std::views::values(errors), "; ")),
      "start the hosts that are down, or open their ports; if most are lost for good, run `muster admin "
      "promote` on a scheduler's host"};
}

Result<pb::EtcdAnswer> EtcdClient::Run(const Transaction& transaction, Millis patience) {
  std::vector<std::string> conditions;
  conditions.reserve(transaction.conditions.size());
  for (const Condition& condition : transaction.conditions) conditions.push_back(JsonOf(condition));
  const std::string json = Format(R"({{"compare":[{}],"success":[{}],"failure":[{}]}})",
                                  Join(conditions, ","), JsonOf(transaction.then, transaction.may_be_stale),
                                  JsonOf(transaction.otherwise, transaction.may_be_stale));
  auto answer = CallAny("kv/txn", json, patience);
  if (!answer.ok() && answer.error().code == ErrorCode::kTooLarge && Reclaim().ok())
    answer = CallAny("kv/txn", json, patience);
  if (!answer.ok() && answer.error().code == ErrorCode::kTooLarge) {
    return Error{
        ErrorCode::kTooLarge, "etcd is full, even without its history: " + answer.error().message,
        "delete what others have put into it, or run `muster admin promote` on the last leader's host"};
  }
  const auto& operations = answer.ok() && answer->succeeded() ? transaction.then : transaction.otherwise;
  if (answer.ok() && std::cmp_not_equal(answer->responses_size(), operations.size()))
    return Error{ErrorCode::kFailed, "etcd's answer does not fit the request"};
  return answer;
}

Status EtcdClient::Compact(int64_t revision) {
  MUSTER_TRY(Call(servers_[last_to_answer_], "kv/compaction", Format(R"({{"revision":{}}})", revision), 5s));
  return {};
}

Status EtcdClient::CheckHealth(const pb::Member& member) {
  MUSTER_TRY(Call(AddressOf(member, Port::kEtcdClients), "kv/range", kAnyRead, 2s));
  return {};
}

Status EtcdClient::Reclaim() {
  const std::scoped_lock lock(reclaiming_);
  if (reclaimed_at_ && net::MonotonicNow() < *reclaimed_at_ + 5s) return {};
  log::Warn("etcd is full; dropping its history");
  MUSTER_ASSIGN(const pb::EtcdAnswer now, CallAny("kv/range", kAnyRead, 2s));
  // It fails if that has been done. A member that is down is put right when it fills up again.
  (void)Call(servers_[last_to_answer_], "kv/compaction",
             Format(R"({{"revision":{},"physical":true}})", now.header().revision()), 60s);
  for (const net::HostPort& server : servers_) {
    if (Call(server, "kv/range", kAnyRead, 1s).ok()) (void)Call(server, "maintenance/defragment", "{}", 60s);
  }
  MUSTER_ASSIGN(const pb::EtcdAnswer raised, CallAny("maintenance/alarm", R"({"action":"GET"})", 2s));
  for (const pb::EtcdAnswer::Alarm& alarm : raised.alarms()) {
    MUSTER_TRY(CallAny(
        "maintenance/alarm",
        Format(R"({{"action":"DEACTIVATE","memberID":"{}","alarm":"NOSPACE"}})", alarm.memberid()), 2s));
  }
  reclaimed_at_ = net::MonotonicNow();
  return {};
}

}  // namespace muster::replication
