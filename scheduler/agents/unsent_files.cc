#include "scheduler/agents/unsent_files.h"

#include "common/base/format.h"
#include "common/base/text.h"

namespace muster::scheduler {
namespace {

constexpr size_t kMaxPending = 64;
constexpr Millis kReadPatience = std::chrono::seconds(30);

}  // namespace

UnsentFiles::UnsentFiles(net::Executor& loop, Engine& engine) : loop_(loop), engine_(engine) {
  engine.Observe([this](const Committed&, const core::Effects& effects) {
    for (const pb::Record& record : effects.records) {
      if (record.has_node_removed()) links_.erase(record.node_removed());
      if (!record.has_removal()) continue;
      for (auto& [node, link] : links_) {
        if (link.jobs.erase(record.removal().job()) != 0) Drop(node, record.removal().job());
      }
    }
  });
}

void UnsentFiles::Accept(const std::string& node, const std::shared_ptr<net::Channel>& channel) {
  if (const auto older = std::exchange(links_[node], {channel}).channel.lock()) older->Close();
  channel->Open({.on_message = [this, node](std::string_view bytes) { OnReply(node, bytes); },
                 .on_close = [](const Error&) {}});
}

Status UnsentFiles::Read(const std::string& user, const pb::ReadKeptFileRequest& request, bool patient,
                         Done done) {
  if (pending_.size() >= kMaxPending) {
    return Error{ErrorCode::kUnavailable, "too many files are being read from nodes"};
  }
  const std::string& node = request.kept().node();
  const uint64_t serial = ++last_serial_;
  pb::UnsentFilesOrder order;
  order.mutable_read()->set_serial(serial);
  order.mutable_read()->set_user(user);
  order.mutable_read()->set_replica(request.kept().replica());
  order.mutable_read()->set_path(request.kept().path());
  order.mutable_read()->set_offset(request.offset());
  const auto known = engine_.uncommitted().nodes.find(node);
  const bool may_return = known != engine_.uncommitted().nodes.end() && !known->second.record.down();
  const Error silent{patient && may_return ? ErrorCode::kUnavailable : ErrorCode::kFailed,
                     Format("it was kept on {}, which does not answer", Printable(node)),
                     "try again when that node is back"};
  if (!Send(node, order)) {
    // An agent opens this connection just after its first.
    return may_return && known->second.connected ? Error{ErrorCode::kUnavailable, silent.message} : silent;
  }
  Pending& pending = pending_[serial] = {node, std::move(done), std::make_unique<net::Timer>(loop_)};
  pending.deadline->Start(kReadPatience, [this, serial, silent] { Finish(serial, silent); });
  return {};
}

void UnsentFiles::Annotate(pb::Job& job) const {
  if (!job.has_files()) return;
  std::set<std::pair<std::string, std::string>> copies;
  for (const pb::NodeCopy& copy : job.files().on_nodes()) copies.emplace(copy.node(), copy.dir());
  for (const auto& [node, link] : links_) {
    const auto dirs = link.jobs.find(job.number());
    if (dirs == link.jobs.end()) continue;
    for (const std::string& dir : dirs->second) {
      if (copies.contains({node, dir})) continue;
      pb::NodeCopy& copy = *job.mutable_files()->add_on_nodes();
      copy.set_node(node);
      copy.set_dir(dir);
    }
  }
}

std::set<uint64_t> UnsentFiles::Jobs() const {
  std::set<uint64_t> jobs;
  for (const auto& [node, link] : links_) {
    for (const auto& [job, dirs] : link.jobs) jobs.insert(job);
  }
  return jobs;
}

void UnsentFiles::OnReply(const std::string& node, std::string_view bytes) {
  pb::UnsentFilesReply reply;
  if (!reply.ParseFromArray(bytes.data(), static_cast<int>(bytes.size())) || !links_.contains(node)) return;
  for (int index = 0; index < reply.jobs_size(); ++index) {
    const uint64_t job = reply.jobs(index);
    std::set<std::string>& dirs = links_[node].jobs[job];
    if (index < reply.dirs_size()) dirs.insert(reply.dirs(index));
    if (engine_.store().HasTombstone(job)) Drop(node, job);
  }
  const auto pending = pending_.find(reply.serial());
  if (pending == pending_.end() || pending->second.node != node) return;
  if (!reply.error().empty()) {
    return Finish(reply.serial(), Error{ErrorCode::kNotFound, node + ": " + reply.error()});
  }
  pb::ReadKeptFileResponse response;
  response.set_data(std::move(*reply.mutable_data()));
  Finish(reply.serial(), std::move(response));
}

void UnsentFiles::Finish(uint64_t serial, Result<pb::ReadKeptFileResponse> result) {
  pending_.extract(serial).mapped().done(std::move(result));
}

bool UnsentFiles::Send(const std::string& node, const pb::UnsentFilesOrder& order) {
  const auto link = links_.find(node);
  const auto channel = link == links_.end() ? nullptr : link->second.channel.lock();
  if (channel) channel->Send(order.SerializeAsString());
  return channel != nullptr;
}

void UnsentFiles::Drop(const std::string& node, uint64_t job) {
  pb::UnsentFilesOrder order;
  order.set_drop(job);
  Send(node, order);
}

}  // namespace muster::scheduler
