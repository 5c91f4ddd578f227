#include "scheduler/engine/idempotency.h"

#include <google/protobuf/io/zero_copy_stream_impl_lite.h>

#include "common/base/format.h"
#include "common/net/pki.h"

namespace muster::scheduler {
namespace {

constexpr size_t kMaxKeyBytes = 128;

std::string DigestOf(const google::protobuf::Message& request) {
  std::string bytes;
  {
    google::protobuf::io::StringOutputStream stream(&bytes);
    google::protobuf::io::CodedOutputStream coded(&stream);
    // Maps are otherwise written in any order.
    coded.SetSerializationDeterministic(true);
    request.SerializeToCodedStream(&coded);
  }
  return net::Sha256(request.GetTypeName() + '\0' + bytes).substr(0, 16);
}

Result<pb::RequestRecord> RecordOf(const std::string& user, const std::string& key,
                                   const google::protobuf::Message& request) {
  if (key.size() > kMaxKeyBytes) return Invalid(Format("a request key has at most {} bytes", kMaxKeyBytes));
  pb::RequestRecord record;
  record.set_key(user + '\0' + key);
  record.set_digest(DigestOf(request));
  return record;
}

}  // namespace

Result<bool> WasApplied(const Engine& engine, const std::string& user, const std::string& key,
                        const google::protobuf::Message& request) {
  if (key.empty()) return false;
  MUSTER_ASSIGN(const pb::RequestRecord record, RecordOf(user, key, request));
  MUSTER_ASSIGN(const std::optional<uint64_t> job, engine.FindEarlierRequest(record));
  return job.has_value();
}

pb::JobSpec SpecForDigest(pb::JobSpec spec) {
  spec.clear_snapshot();
  spec.clear_modules();
  spec.clear_code();
  for (pb::RoleSpec& role : *spec.mutable_roles()) role.clear_image_tree();
  return spec;
}

Status ApplyOnce(Engine& engine, const std::string& user, const std::string& key,
                 const google::protobuf::Message& request, const std::function<Result<uint64_t>()>& apply,
                 Answer answer) {
  pb::RequestRecord record;
  std::optional<uint64_t> job;
  if (!key.empty()) {
    MUSTER_ASSIGN(record, RecordOf(user, key, request));
    MUSTER_ASSIGN(job, engine.FindEarlierRequest(record));
  }
  if (!job) {
    MUSTER_ASSIGN(job, apply());
    record.set_job(*job);
    if (!key.empty()) engine.RememberRequest(std::move(record));
  }
  engine.WhenCommitted(
      [answer = std::move(answer), id = *job](const Committed& committed) { answer(committed, id); });
  return {};
}

}  // namespace muster::scheduler
