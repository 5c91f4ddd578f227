#include "scheduler/peers/blob_nodes.h"

#include "common/base/text.h"
#include "common/net/address.h"

namespace muster::scheduler {

BlobNodes::BlobNodes(net::Executor& loop, Engine& engine, const Authority& authority, Agents& agents)
    : loop_(loop),
      engine_(engine),
      authority_(authority),
      agents_(agents),
      last_serial_(loop.NewSeed() >> 1),
      watch_(loop) {
  agents.OnBlobReport(std::bind_front(&BlobNodes::Take, this));
}

void BlobNodes::Take(const std::string& node, const pb::BlobReport& report) {
  const auto known = engine_.uncommitted().nodes.find(node);
  if (known == engine_.uncommitted().nodes.end()) return;
  Node& own = nodes_[node];
  if (std::exchange(own.connection, known->second.connection) != known->second.connection) {
    const auto member = engine_.store().Member(node);
    own.peer.set_node(node);
    own.peer.set_address(known->second.record.inventory().address());
    own.peer.set_key_sha256(member.ok() ? member->key_sha256() : "");
  }
  own.peer.set_port(report.port());
  own.room_bytes = report.room_bytes();
  if (std::set<std::string> cached(report.data_sets().begin(), report.data_sets().end());
      cached != known->second.data_sets)
    MUSTER_CHECK(engine_.Apply(core::NodeFiles{node, std::move(cached)}).ok());
  listener_(node, report);
  const auto question = questions_.find(report.serial());
  if (question == questions_.end() || question->second.node != node) return;
  const Answer answer = questions_.extract(question).mapped().answer;
  if (report.error().empty()) return answer(report);
  answer(Error{report.lacks() ? ErrorCode::kNotFound : ErrorCode::kFailed,
               node + ": " + Printable(report.error())});
}

void BlobNodes::Ask(const std::string& node, pb::BlobOrder order, Answer answer) {
  const Millis patience = order.keep().has_fetch() ? std::chrono::minutes(30) : std::chrono::minutes(5);
  order.set_serial(++last_serial_);
  questions_[last_serial_] = {node, IsConnected(node) ? nodes_.at(node).connection : 0,
                              loop_.Now() + patience, std::move(answer)};
  if (questions_.size() == 1) WatchQuestions();
  Tell(node, std::move(order));
}

void BlobNodes::WatchQuestions() {
  watch_.Start(Millis(200), [this] {
    std::vector<Question> failed;
    for (auto each = questions_.begin(); each != questions_.end();) {
      const Question& question = each->second;
      const bool may_come = IsConnected(question.node) &&
                            nodes_.at(question.node).connection == question.connection &&
                            loop_.Now() < question.deadline;
      may_come ? (void)++each : failed.push_back(std::move(questions_.extract(each++).mapped()));
    }
    if (!questions_.empty()) WatchQuestions();
    for (const Question& question : failed)
      question.answer(Error{ErrorCode::kUnavailable, question.node + " does not answer"});
  });
}

void BlobNodes::Tell(const std::string& node, pb::BlobOrder order) {
  pb::SchedulerMessage message;
  *message.mutable_blobs() = std::move(order);
  if (IsConnected(node)) (void)agents_.Tell(node, std::move(message));
}

bool BlobNodes::IsConnected(const std::string& node) const {
  const auto known = engine_.uncommitted().nodes.find(node);
  return known != engine_.uncommitted().nodes.end() && known->second.connected && nodes_.contains(node) &&
         nodes_.at(node).connection == known->second.connection;
}

bool BlobNodes::AreOneHost(const std::string& one, const std::string& other) const {
  const auto host_of = [&](const std::string& node) {
    const auto known = engine_.uncommitted().nodes.find(node);
    const std::string& address =
        known == engine_.uncommitted().nodes.end() ? node : known->second.record.inventory().address();
    return net::IsLoopback(address) ? "" : address;
  };
  return host_of(one) == host_of(other);
}

// A node keeps about this many peers busy at once, so a larger gang reads in groups. The first feeds the
// others.
pb::Ticket BlobNodes::TicketToRead(pb::Grant grant, const std::string& node,
                                   const std::vector<std::string>& readers) const {
  constexpr size_t kGroupSize = 16;
  std::vector<std::string_view> members;
  std::set<std::string_view> seen;
  for (const std::string& each : readers) {
    if (Serves(each) && seen.insert(each).second) members.push_back(each);
  }
  if (!seen.contains(node)) members = {node};
  const size_t first = (std::ranges::find(members, node) - members.begin()) / kGroupSize * kGroupSize;
  for (size_t at = first; at < std::min(members.size(), first + kGroupSize); ++at)
    *grant.add_group() = PeerOf(std::string(members[at]));
  for (size_t at = 0; at < std::min(first, kGroupSize); ++at)
    *grant.add_seeds() = PeerOf(std::string(members[at]));
  return Sign(std::move(grant));
}

pb::Ticket BlobNodes::Sign(pb::Grant grant) const {
  constexpr Millis kLifetime = std::chrono::hours(1);
  grant.set_expires_ms((engine_.uncommitted().UptimeAt(loop_.Now()) + kLifetime).count());
  return authority_.Sign(grant);
}

Result<pb::Grant> BlobNodes::Verify(const pb::Ticket& ticket) const {
  return authority_.Verify(ticket, engine_.uncommitted().UptimeAt(loop_.Now()));
}

}  // namespace muster::scheduler
