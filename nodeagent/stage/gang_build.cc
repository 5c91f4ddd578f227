#include "nodeagent/stage/gang_build.h"

#include <ranges>

#include <sys/utsname.h>

#include "common/net/event_loop.h"
#include "filetree/trees/data_set.h"

namespace muster::stage {

Result<GangBuild> GangBuild::Join(StageContext& context, uint32_t topic, const std::string& key,
                                  const std::vector<std::string>& has, const std::string& activity) {
  GangBuild gang(context, topic, key, activity);
  if (context.prepare().files().spans_hosts() && context.step_container() == 0)
    MUSTER_TRY(gang.AwaitTurn(has));
  return gang;
}

// A replica that went on alone after a refusal might build something else than its peers.
Status GangBuild::AwaitTurn(const std::vector<std::string>& has) {
  constexpr size_t kMostIdentities = 100;
  utsname machine{};
  uname(&machine);
  request_.set_position(context_.prepare().id().position());
  request_.set_topic(topic_);
  request_.set_key(trees::NameOf(key_ + machine.machine));
  for (const std::string& identity : has | std::views::take(kMostIdentities)) request_.add_has(identity);
  context_.ShowProgress(activity_, "", "another node does this for all");
  MUSTER_TRY(Ask());
  for (bool can_fetch = true; answer_.role() == pb::SharedBuild::WAIT;) {
    const std::vector<std::string> early(answer_.early().begin(), answer_.early().end());
    if (can_fetch && !early.empty())
      can_fetch = context_.agent().FetchEarly(Reading(), early, request_.early_seen()).ok();
    request_.set_early_seen(can_fetch ? request_.early_seen() + early.size() : UINT32_MAX);
    MUSTER_TRY(Ask());
  }
  context_.ShowProgress(activity_);
  return {};
}

Status GangBuild::Ask() {
  answer_.Clear();
  MUSTER_ASSIGN(answer_, context_.client().Call<pb::SharedBuild>("ShareBuild", request_));
  return {};
}

Status GangBuild::PassOnDuring(std::vector<Downloads::Place> places, const std::function<Status()>& build) {
  if (answer_.role() != pb::SharedBuild::LEAD || answer_.readers().empty()) return build();
  Downloads downloads(std::move(places));
  context_.SetSideTask([&, can_offer = true]() mutable {
    if (!can_offer) return false;
    const Downloads::Batch batch = downloads.Read();
    can_offer = OfferEarly(batch.blobs).ok() && TellOfEarly().ok();
    return batch.has_more;
  });
  Status built = build();
  context_.SetSideTask({});
  return built;
}

Status GangBuild::OfferEarly(const std::vector<std::string>& contents) {
  std::map<std::string, const std::string*> by_name;
  std::vector<std::string> names;
  for (const std::string& content : contents) {
    const std::string name = trees::NameOf(content);
    if (name != trees::NameOfZeros() && !offered_early_.contains(name) &&
        by_name.emplace(name, &content).second)
      names.push_back(name);
  }
  if (names.empty()) return {};
  MUSTER_TRY(context_.agent().Offer(names, [&](const std::string& name) { return *by_name.at(name); }));
  offered_early_.insert(names.begin(), names.end());
  std::ranges::move(names, std::back_inserter(untold_));
  return {};
}

Status GangBuild::TellOfEarly() {
  // Each reader then makes two requests of the scheduler.
  constexpr Millis kPausePerReader(4);
  if (untold_.empty() || net::MonotonicNow() < told_at_ + answer_.readers_size() * kPausePerReader) return {};
  told_at_ = net::MonotonicNow();
  pb::ShareBuildRequest telling = request_;
  for (; !untold_.empty() && telling.early_size() < trees::kMaxBatchBlobs; untold_.pop_front())
    telling.add_early(untold_.front());
  MUSTER_TRY(context_.client().Call<pb::SharedBuild>("ShareBuild", telling));
  return {};
}

void GangBuild::Announce(const std::string& identity, const std::string& about, const List& list) {
  Publish(identity, about, list);
  context_.AddCheck([&context = context_, topic = topic_, key = key_, activity = activity_, identity, about,
                     list]() -> Status {
    MUSTER_ASSIGN(GangBuild gang, Join(context, topic, key, {identity}, activity));
    gang.Publish(identity, about, list);
    if (gang.leads() || gang.result().identity() == identity) return {};
    return Error{ErrorCode::kConflict, "its peers have another image, environment or version of the data"};
  });
}

void GangBuild::Publish(const std::string& identity, const std::string& about, const List& list) {
  if (answer_.role() != pb::SharedBuild::LEAD) return;
  pb::BuildResult& result = *request_.mutable_result();
  result.set_identity(identity);
  result.set_about(about);
  if (!Ask().ok() || answer_.readers().empty()) return;
  context_.ShowProgress(activity_, "", "passing it on to the other nodes");
  if (const auto files = list(); !files.ok() || !Offer(*files).ok()) result.clear_trees();
  result.set_is_offered(true);
  (void)Ask();
}

Status GangBuild::Offer(const Files& files) {
  for (const trees::Entries& entries : trees::CutIntoTrees(files.entries)) {
    MUSTER_ASSIGN(const trees::Encoded tree, trees::Encode(entries));
    std::vector<std::string> names;
    const trees::BlobPlaces places = trees::PlacesOfBlobs(entries);
    names.reserve(tree.blobs.size() + places.size());
    for (const auto& [name, content] : tree.blobs) names.push_back(name);
    for (const auto& [name, place] : places) {
      if (!offered_early_.contains(name)) names.emplace_back(name);
    }
    MUSTER_TRY(context_.agent().Offer(names, [&](const std::string& name) {
      return tree.blobs.contains(name)
                 ? tree.blobs.at(name)
                 : trees::ReadDataBlob(files.dir, *places.at(name).first, places.at(name).second);
    }));
    request_.mutable_result()->add_trees(tree.name);
  }
  return {};
}

pb::GetTicketRequest GangBuild::Reading() const {
  pb::GetTicketRequest reading;
  reading.set_origin(answer_.leader());
  *reading.mutable_readers() = answer_.readers();
  return reading;
}

Result<trees::Entries> GangBuild::ReadTree(const std::string& tree) {
  saving::AgentFeed feed(context_.agent(), Reading(), true, false);
  return trees::Decode(tree, [&](const std::string& name) -> Result<std::string> {
    MUSTER_ASSIGN(const std::string frame, feed.Read(name));
    return trees::Decompress(frame, name);
  });
}

Status GangBuild::Fetch(const trees::Entries& entries, const client::DownloadTarget& target) {
  return context_.Fetch(entries, std::to_string(context_.prepare().id().job()), target, Reading(), activity_);
}

}  // namespace muster::stage
