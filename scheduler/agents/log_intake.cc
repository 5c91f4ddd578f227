#include "scheduler/agents/log_intake.h"

#include <algorithm>

#include "common/logging/logging.h"

namespace muster::scheduler {
namespace {

// Well over what an agent sends before it waits for answers.
constexpr size_t kMaxUnansweredBytes = size_t{16} << 20;

bool HasStream(const pb::Attempt& attempt, const std::string& node, const pb::StreamId& stream) {
  const pb::ReplicaId& id = stream.replica();
  if (attempt.uid() != id.attempt_uid() || std::cmp_greater_equal(id.position(), attempt.replicas_size())) {
    return false;
  }
  const pb::Replica& replica = attempt.replicas(static_cast<int>(id.position()));
  if (replica.node() != node) return false;
  if (stream.step() == 0) return stream.rank() - replica.first_rank() < replica.procs();
  // One that has ended is gone from its attempt, and has all the output that it will get.
  const auto step = std::ranges::find(attempt.steps(), stream.step(), &pb::Step::number);
  return step != attempt.steps().end() && std::ranges::any_of(step->parts(), [&](const pb::Step::Part& part) {
           return part.position() == id.position() && std::ranges::count(part.ranks(), stream.rank()) != 0;
         });
}

}  // namespace

void LogIntake::Sender::Answer(const pb::LogAck& ack) {
  unanswered_bytes -= ack.chunk_bytes();
  if (const auto open = channel.lock()) open->Send(ack.SerializeAsString());
}

// The agent then sends again all that is unanswered.
void LogIntake::Sender::HangUp() const {
  if (const auto open = channel.lock()) open->Close();
}

void LogIntake::Accept(const std::string& node, const std::shared_ptr<net::Channel>& channel) {
  const auto sender = std::make_shared<Sender>(Sender{node, channel});
  if (const auto older = std::exchange(senders_[node], sender)) older->HangUp();
  std::erase_if(waiting_, [&](const auto& entry) { return entry.first->node == node; });
  channel->Open({.on_message = [this, sender](std::string_view bytes) { OnChunk(sender, bytes); },
                 .on_close = [](const Error&) {}});
}

void LogIntake::OnChunk(const std::shared_ptr<Sender>& sender, std::string_view bytes) {
  pb::LogChunk chunk;
  const bool parsed = chunk.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()));
  sender->unanswered_bytes += chunk.frames().size();
  if (!parsed || chunk.frames().empty() || sender->unanswered_bytes > kMaxUnansweredBytes) {
    return sender->HangUp();
  }
  waiting_.emplace_back(sender, std::move(chunk));
  if (!writing_) WriteWaiting();
}

// A node that was given up may still deliver what its processes wrote.
bool LogIntake::IsWanted(const std::string& node, const pb::StreamId& stream) const {
  const pb::ReplicaId& id = stream.replica();
  const auto live = engine_.uncommitted().jobs.find(id.job());
  if (live != engine_.uncommitted().jobs.end() && live->second.attempt().number() == id.attempt()) {
    return HasStream(live->second.attempt(), node, stream);
  }
  if (const auto past = engine_.store().PastAttempt(id.job(), id.attempt()); past.ok()) {
    return HasStream(*past, node, stream);
  }
  const auto job = engine_.store().Job(id.job());
  return job.ok() && job->attempt().number() == id.attempt() && HasStream(job->attempt(), node, stream);
}

void LogIntake::WriteWaiting() {
  // Unanswered, the nodes send no more.
  if (!waiting_.empty() && !engine_.disk().CheckRoom().ok()) {
    if (!std::exchange(disk_full_, true)) log::Warn("{}", engine_.disk().Trouble());
    writing_ = true;
    return pause_.Start(std::chrono::seconds(1), [this] { WriteWaiting(); });
  }
  disk_full_ = false;
  Senders senders;
  std::vector<pb::LogChunk> chunks;
  for (auto& [sender, chunk] : std::exchange(waiting_, {})) {
    if (IsWanted(sender->node, chunk.stream())) {
      senders.push_back(sender);
      chunks.push_back(std::move(chunk));
      continue;
    }
    pb::LogAck discard;
    *discard.mutable_stream() = chunk.stream();
    discard.set_verdict(pb::LogAck::DISCARD);
    discard.set_chunk_bytes(chunk.frames().size());
    sender->Answer(discard);
  }
  writing_ = !chunks.empty();
  if (writing_) {
    files_.Append(std::move(chunks), [this, senders](const auto& acks) { OnWritten(senders, acks); });
  }
}

void LogIntake::OnWritten(const Senders& senders, const Result<std::vector<pb::LogAck>>& acks) {
  if (!acks.ok()) {
    log::Warn("{}; the nodes keep their output meanwhile", acks.error().Line());
    for (const auto& sender : senders) sender->HangUp();
    return pause_.Start(std::chrono::seconds(1), [this] { WriteWaiting(); });
  }
  for (size_t i = 0; i < senders.size(); ++i) {
    senders[i]->Answer((*acks)[i]);
    on_stored_((*acks)[i]);
  }
  WriteWaiting();
}

}  // namespace muster::scheduler
