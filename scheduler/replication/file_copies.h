// A standby's copies of the leader's logs and blobs. All is on disk when a call returns. One thread may write
// logs while another writes files.
#pragma once

#include "proto/replication.pb.h"
#include "scheduler/blobs/blob_files.h"
#include "scheduler/config/config.h"
#include "scheduler/logs/writer.h"

namespace muster::replication {

class FileCopies {
 public:
  explicit FileCopies(const scheduler::Config& config);

  Result<std::vector<pb::LogAck>> AppendLogs(const google::protobuf::RepeatedPtrField<pb::LogChunk>& chunks);
  // A blob that is gone from the leader is only set aside, from where it comes back if this host leads and a
  // job needs it.
  Status Apply(const google::protobuf::RepeatedPtrField<pb::MirroredFile>& files);
  // A file, or the next part of a log. A blob is verified.
  Result<pb::MirroredFile> Read(const pb::MirroredFile& wanted);
  // Reads the log or blob of a listing, and adds what is damaged to `reply`.
  void FindDamage(const pb::MirroredFile& listed, pb::StandbyReply& reply) const;
  // Deletes what has been set aside for some hours. Also deletes the stubs that this host set aside as the
  // leader, since the present one may delete their objects.
  Status Tidy();

 private:
  Status MakeRoom();
  Status Remove(const std::string& path);
  Status Link(const std::string& path, const std::string& target);

  const scheduler::Config& config_;
  blobs::BlobFiles blobs_;
  logs::Writer logs_;
  // The jobs whose files `logs_` remembers.
  std::set<uint64_t> open_jobs_;
  Millis aged_at_;
};

}  // namespace muster::replication
