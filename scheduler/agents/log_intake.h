// Receives jobs' output over the agents' log connections, and acknowledges each chunk once it is on disk.
// Chunks that arrive while others are being synced share the next sync.
#pragma once

#include <map>

#include "common/net/channel.h"
#include "scheduler/data/job_files.h"

namespace muster::scheduler {

class LogIntake {
 public:
  using OnStored = std::function<void(const pb::LogAck&)>;

  LogIntake(net::Executor& loop, Engine& engine, JobFiles& files, OnStored on_stored)
      : engine_(engine), files_(files), on_stored_(std::move(on_stored)), pause_(loop) {}

  // Takes a node's new log connection, and closes its older one.
  void Accept(const std::string& node, const std::shared_ptr<net::Channel>& channel);

 private:
  struct Sender {
    std::string node;
    std::weak_ptr<net::Channel> channel;
    size_t unanswered_bytes = 0;

    void Answer(const pb::LogAck& ack);
    void HangUp() const;
  };
  using Senders = std::vector<std::shared_ptr<Sender>>;

  void OnChunk(const std::shared_ptr<Sender>& sender, std::string_view bytes);
  [[nodiscard]] bool IsWanted(const std::string& node, const pb::StreamId& stream) const;
  void WriteWaiting();
  void OnWritten(const Senders& senders, const Result<std::vector<pb::LogAck>>& acks);

  Engine& engine_;
  JobFiles& files_;
  OnStored on_stored_;
  net::Timer pause_;
  std::map<std::string, std::shared_ptr<Sender>> senders_;
  std::vector<std::pair<std::shared_ptr<Sender>, pb::LogChunk>> waiting_;
  bool writing_ = false;
  bool disk_full_ = false;
};

}  // namespace muster::scheduler
