// A model node's logs and saves, which go through the scheduler's real code to real files.
#include "joblog/log_frames.h"
#include "tests/simulator/client.h"
#include "tests/simulator/node.h"

namespace muster::sim {

using namespace std::chrono_literals;

// A replica's output is sent whole, at its end, and again until the scheduler has answered.
void Node::StoreLogs(Replica& replica) {
  const bool is_stored =
      replica.output.empty() || replica.output_answered || replica.report.status().processes().empty();
  if (connection_ && !is_stored) {
    pb::LogChunk chunk;
    *chunk.mutable_stream()->mutable_replica() = replica.report.id();
    chunk.mutable_stream()->set_rank(replica.report.status().processes(0).rank());
    AppendFrames(1, replica.output, 0, *chunk.mutable_frames());
    Transmit(log_connection_, chunk.SerializeAsString());
  }
  Later(replica, connection_ ? 1ms + time_.UpTo(50ms) + (is_stored ? 0ms : 200ms) : 2s,
        [this, is_stored](Replica& same) {
          if (!connection_ || !(is_stored || same.output_answered)) return StoreLogs(same);
          same.report.set_logs_stored(true);
          if (!same.forgotten) return Report(same);
          replicas_.erase(KeyOf(same.report.id()));
        });
}

void Node::OnLogAck(const pb::LogAck& ack) {
  const auto found = replicas_.find(KeyOf(ack.stream().replica()));
  if (found != replicas_.end()) found->second.output_answered = true;
}

// As `muster checkpoint` does. A save that fails is not tried again, since the job has not been told that it
// is safe.
void Node::SaveOutput(Replica& replica, uint32_t number) {
  Later(replica, time_.UpTo(8s), [this, number](Replica& same) {
    if (same.report.status().phase() != pb::ReplicaStatus::RUNNING) return;
    if (number < 2) SaveOutput(same, number + 1);
    const auto caller = scheduler_.is_up() ? scheduler_.Identify(same.token) : Error{};
    if (!caller.ok()) return;
    const pb::ReplicaId id = same.report.id();
    const std::string path = Format("model-{}-{}-{}", id.attempt_uid(), id.position(), number);
    const Upload upload(path, path);
    pb::SaveFilesRequest save;
    save.set_position(id.position());
    save.set_kind(pb::SaveFilesRequest::NOW);
    save.set_is_whole(true);
    save.mutable_changes()->set_output(upload.tree);
    scheduler_.Call(scheduler::PutBlobs, *caller, upload.request, [=, this](const auto&) {
      scheduler_.Call(scheduler::SaveFiles, *caller, save, [=, this](const Result<pb::RoundStatus>& saved) {
        if (saved.ok()) truth_.saved_outputs[id.job()].insert(path);
      });
    });
  });
}

}  // namespace muster::sim
