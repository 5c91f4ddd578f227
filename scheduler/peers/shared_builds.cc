#include "scheduler/peers/shared_builds.h"

#include "common/base/timestamps.h"
#include "filetree/trees/tree.h"
#include "jobspec/model/runtimes.h"
#include "jobspec/model/spec.h"
#include "scheduler/data/save_merger.h"

namespace muster::scheduler {
namespace {

constexpr Millis kLongestBuildWait = std::chrono::seconds(15);
// The blobs in one answer, and so in one ticket.
constexpr int kEarlyAtOnce = 256;
// Of one topic. Each takes room in the job's record.
constexpr size_t kMostKeys = 32;
// Those beyond come with the result.
constexpr size_t kMostEarly = 100'000;

bool TakesPart(const pb::JobRecord& job, const pb::Replica& replica, uint32_t topic) {
  const pb::RoleSpec& role = jobspec::RoleOf(job.spec(), replica);
  if (topic == pb::ShareBuildRequest::IMAGE) return !role.image().empty() && !role.image().starts_with('/');
  return role.runtime() != jobspec::kReducerRuntime;
}

}  // namespace

Status SharedBuilds::Share(const Caller& caller, const pb::ShareBuildRequest& request, const Reply& reply) {
  constexpr size_t kMostBytes = size_t{256} << 10;
  const pb::JobRecord* job = prefetcher_.GangOf(caller.job, caller.attempt_uid);
  if (job == nullptr || job->attempt().phase() != pb::Attempt::PREPARING ||
      std::cmp_greater_equal(request.position(), job->attempt().replicas_size()))
    return NotNewestAttempt();
  if (request.ByteSizeLong() > kMostBytes || !trees::IsBlobName(request.key()) ||
      !std::ranges::all_of(request.early(), trees::IsBlobName) ||
      (std::cmp_greater_equal(request.topic(), job->spec().data_size()) &&
       !pb::ShareBuildRequest::Topic_IsValid(static_cast<int>(request.topic()))))
    return Invalid("the request is over 256 KiB, or has an unknown topic or a bad hash");
  if (gangs_.empty()) LookLater();
  Gang& gang = gangs_[{caller.job, caller.attempt_uid}];
  if (gang.placed_micros != ToMicros(job->attempt().placed_at())) gang = LoadGang(*job);
  gang.reached[request.position()] = request.topic();
  Topic& topic = gang.topics[request.topic()];
  // What is compiled for one model of GPU may not run on another.
  const auto node =
      engine_.uncommitted().nodes.find(job->attempt().replicas(static_cast<int>(request.position())).node());
  const bool has_gpus =
      node != engine_.uncommitted().nodes.end() && !node->second.record.inventory().gpus().empty();
  const std::string model = request.topic() == pb::ShareBuildRequest::ENVIRONMENT && has_gpus
                                ? node->second.record.inventory().gpus(0).model()
                                : "";
  const std::string key = request.key() + model;
  const auto build = topic.builds.find(key);
  if (build == topic.builds.end() && topic.builds.size() >= kMostKeys)
    return Error{ErrorCode::kTooLarge,
                 Format("the job's replicas need over {} different images or environments", kMostKeys),
                 "give more of its roles the same image and setup, or name one --gpu-type"};
  if (!request.early().empty() && (build == topic.builds.end() || build->second.leader != request.position()))
    return Error{ErrorCode::kNotFound, "this replica is not known to lead"};
  if (!request.early().empty() && build->second.early.size() < kMostEarly)
    std::ranges::copy(request.early(), std::back_inserter(build->second.early));
  topic.members[request.position()] = {
      key, {request.has().begin(), request.has().end()}, reply, loop_.Now(), request.early_seen()};
  if (build != topic.builds.end() && !request.has_result() && request.early().empty()) {
    // Nothing has changed for the others.
    AnswerIfDue(topic, request.position());
    return {};
  }
  if (request.has_result()) TakeResult(*job, topic, request);
  AnswerAll(*job, gang, request.topic());
  return {};
}

// An agent of 0.1.0 takes no part, and never reports on blobs.
bool SharedBuilds::HaveAllAsked(const pb::JobRecord& job, const Gang& gang, uint32_t topic) const {
  for (int position = job.attempt().replicas_size() - 1; position >= 0; --position) {
    if (const auto reached = gang.reached.find(position);
        reached != gang.reached.end() && reached->second >= topic)
      continue;
    const pb::Replica& replica = job.attempt().replicas(position);
    if (replica.state() == pb::Replica::PREPARING && nodes_.IsConnected(replica.node()) &&
        TakesPart(job, replica, topic))
      return false;
  }
  return true;
}

std::set<uint32_t> SharedBuilds::ReadersOf(const pb::JobRecord& job, const Topic& topic, uint32_t leader,
                                           const std::string& identity) const {
  const auto node_of = [&](uint32_t position) -> const std::string& {
    return job.attempt().replicas(static_cast<int>(position)).node();
  };
  std::set<uint32_t> readers;
  std::set<std::string_view> nodes;
  for (const auto& [position, member] : topic.members) {
    if (member.key == topic.members.at(leader).key && !member.has.contains(identity) &&
        !nodes_.AreOneHost(node_of(position), node_of(leader)) && nodes.insert(node_of(position)).second)
      readers.insert(position);
  }
  return readers;
}

SharedBuilds::Gang SharedBuilds::LoadGang(const pb::JobRecord& job) {
  Gang gang{ToMicros(job.attempt().placed_at())};
  for (const pb::BuildRecord& record : job.builds()) {
    if (record.attempt_uid() != job.attempt().uid()) continue;
    gang.topics[record.topic()].builds[record.key()] = {
        record.leader(),
        record.has_result() ? std::optional(record.result()) : std::nullopt,
        {record.readers().begin(), record.readers().end()}};
  }
  return gang;
}

void SharedBuilds::Record(const pb::JobRecord& job, uint32_t topic, const std::string& key,
                          const Build& build) {
  pb::BuildRecord record;
  record.set_attempt_uid(job.attempt().uid());
  record.set_topic(topic);
  record.set_key(key);
  record.set_leader(build.leader);
  record.mutable_readers()->Assign(build.readers.begin(), build.readers.end());
  if (build.result) *record.mutable_result() = *build.result;
  MUSTER_CHECK(engine_.Apply(core::BuildShared{job.id(), std::move(record)}).ok());
}

void SharedBuilds::TakeResult(const pb::JobRecord& job, Topic& topic, const pb::ShareBuildRequest& request) {
  const std::string& key = topic.members.at(request.position()).key;
  Build& build = topic.builds[key];
  if (!build.result) {
    // Those that stay have yet to ask since the scheduler restarted.
    std::erase_if(build.readers, [&](uint32_t position) { return topic.members.contains(position); });
    build.readers.merge(ReadersOf(job, topic, request.position(), request.result().identity()));
  }
  build.leader = request.position();
  build.result = request.result();
  build.early.clear();
  if (build.readers.empty()) build.result->set_is_offered(true);
  Record(job, request.topic(), key, build);
}

std::optional<pb::SharedBuild> SharedBuilds::AnswerFor(const Topic& topic, uint32_t position) const {
  const Member& member = topic.members.at(position);
  pb::SharedBuild answer;
  const auto found = topic.builds.find(member.key);
  if (found != topic.builds.end()) {
    const Build& build = found->second;
    const bool is_ready =
        build.result && (build.result->is_offered() || member.has.contains(build.result->identity()));
    answer.set_role(build.leader == position ? pb::SharedBuild::LEAD
                    : is_ready               ? pb::SharedBuild::FOLLOW
                                             : pb::SharedBuild::WAIT);
    if (is_ready) *answer.mutable_result() = *build.result;
    if (build.readers.contains(position)) {
      for (size_t at = member.early_seen; at < build.early.size() && answer.early_size() < kEarlyAtOnce; ++at)
        answer.add_early(build.early[at]);
    }
    if (answer.role() != pb::SharedBuild::WAIT || !answer.early().empty()) {
      answer.set_leader(build.leader);
      answer.mutable_readers()->Assign(build.readers.begin(), build.readers.end());
      return answer;
    }
  }
  return loop_.Now() > member.asked_at + kLongestBuildWait ? std::optional(answer) : std::nullopt;
}

void SharedBuilds::AnswerIfDue(Topic& topic, uint32_t position) const {
  Reply& reply = topic.members.at(position).reply;
  if (auto answer = reply ? AnswerFor(topic, position) : std::nullopt)
    engine_.WhenCommitted(
        [reply = std::exchange(reply, {}), answer = std::move(*answer)](const Committed&) { reply(answer); });
}

void SharedBuilds::AnswerAll(const pb::JobRecord& job, Gang& gang, uint32_t number) {
  Topic& topic = gang.topics.at(number);
  if (!topic.builds.empty() || HaveAllAsked(job, gang, number)) {
    // A replica that has something already is the one to lead.
    for (const bool has_some : {true, false}) {
      for (const auto& [position, member] : topic.members) {
        if (member.has.empty() != has_some && !topic.builds.contains(member.key)) {
          topic.builds[member.key] = {.leader = position, .readers = ReadersOf(job, topic, position, "")};
          Record(job, number, member.key, topic.builds.at(member.key));
        }
      }
    }
  }
  for (const auto& [position, member] : topic.members) AnswerIfDue(topic, position);
}

void SharedBuilds::LookLater() {
  timer_.Start(Millis(500), [this] {
    std::erase_if(gangs_, [this](auto& each) {
      const pb::JobRecord* job = prefetcher_.GangOf(each.first.first, each.first.second);
      return job == nullptr || job->attempt().phase() != pb::Attempt::PREPARING ||
             ToMicros(job->attempt().placed_at()) != each.second.placed_micros;
    });
    for (auto& [key, gang] : gangs_) {
      for (const auto& [number, topic] : gang.topics)
        AnswerAll(*prefetcher_.GangOf(key.first, key.second), gang, number);
    }
    if (!gangs_.empty()) LookLater();
  });
}

}  // namespace muster::scheduler
