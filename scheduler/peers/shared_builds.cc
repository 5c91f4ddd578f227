#include "scheduler/peers/shared_builds.h"

#include "common/base/timestamps.h"
#include "jobspec/model/runtimes.h"
#include "jobspec/model/spec.h"
#include "scheduler/data/save_merger.h"

namespace muster::scheduler {
namespace {

constexpr Millis kLongestBuildWait = std::chrono::seconds(15);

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
  if (request.ByteSizeLong() > kMostBytes ||
      (std::cmp_greater_equal(request.topic(), job->spec().data_size()) &&
       !pb::ShareBuildRequest::Topic_IsValid(static_cast<int>(request.topic()))))
    return Invalid("the request is over 256 KiB, or has an unknown topic");
  if (gangs_.empty()) LookLater();
  Gang& gang = gangs_[{caller.job, caller.attempt_uid}];
  if (const int64_t placed = ToMicros(job->attempt().placed_at()); gang.placed_micros != placed)
    gang = {placed};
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
  topic.members[request.position()] = {
      request.key() + model, {request.has().begin(), request.has().end()}, reply, loop_.Now()};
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

void SharedBuilds::TakeResult(const pb::JobRecord& job, Topic& topic,
                              const pb::ShareBuildRequest& request) const {
  const std::string& key = topic.members.at(request.position()).key;
  Build& build = topic.builds[key];
  const auto node_of = [&](uint32_t position) {
    return job.attempt().replicas(static_cast<int>(position)).node();
  };
  if (!build.result) {
    for (const auto& [position, member] : topic.members) {
      if (member.key == key && !member.has.contains(request.result().identity()) &&
          !nodes_.AreOneHost(node_of(position), node_of(request.position())))
        build.readers.push_back(position);
    }
  }
  build.leader = request.position();
  build.result = request.result();
  if (build.readers.empty()) build.result->set_is_offered(true);
}

void SharedBuilds::AnswerAll(const pb::JobRecord& job, Gang& gang, uint32_t number) {
  Topic& topic = gang.topics.at(number);
  if (!topic.builds.empty() || HaveAllAsked(job, gang, number)) {
    // A replica that has something already is the one to lead.
    for (const bool has_some : {true, false}) {
      for (const auto& [position, member] : topic.members) {
        if (member.has.empty() != has_some) topic.builds.try_emplace(member.key, Build{position});
      }
    }
  }
  for (auto& [position, member] : topic.members) {
    if (!member.reply) continue;
    pb::SharedBuild answer;
    if (const auto found = topic.builds.find(member.key); found != topic.builds.end()) {
      const Build& build = found->second;
      const bool is_ready =
          build.result && (build.result->is_offered() || member.has.contains(build.result->identity()));
      answer.set_role(build.leader == position ? pb::SharedBuild::LEAD
                      : is_ready               ? pb::SharedBuild::FOLLOW
                                               : pb::SharedBuild::WAIT);
      answer.set_leader(build.leader);
      answer.mutable_readers()->Assign(build.readers.begin(), build.readers.end());
      if (is_ready) *answer.mutable_result() = *build.result;
    }
    if (answer.role() != pb::SharedBuild::WAIT || loop_.Now() > member.asked_at + kLongestBuildWait)
      std::exchange(member.reply, {})(std::move(answer));
  }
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
