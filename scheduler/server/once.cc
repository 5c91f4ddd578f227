#include "scheduler/server/once.h"

#include <google/protobuf/io/zero_copy_stream_impl_lite.h>

#include "common/format.h"

namespace muster::server {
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

}  // namespace

pb::JobSpec Essence(pb::JobSpec spec) {
  spec.clear_snapshot();
  spec.clear_modules();
  for (pb::RoleSpec& role : *spec.mutable_roles()) role.clear_image_tree();
  return spec;
}

Status Once(const Call& call, const std::string& key, const google::protobuf::Message& request,
            const std::function<Result<uint64_t>()>& apply, std::function<void(uint64_t)> answer) {
  if (key.size() > kMaxKeyBytes) return Invalid(Format("a request key has at most {} bytes", kMaxKeyBytes));
  Engine& engine = call.services.engine;
  pb::RequestRecord record;
  std::optional<uint64_t> job;
  if (!key.empty()) {
    record.set_key(call.caller.user + '\0' + key);
    record.set_digest(DigestOf(request));
    MUSTER_ASSIGN(job, engine.Recall(record));
  }
  if (!job) {
    MUSTER_ASSIGN(job, apply());
    record.set_job(*job);
    if (!key.empty()) engine.Remember(std::move(record));
  }
  engine.AfterCommit([answer = std::move(answer), id = *job] { answer(id); });
  return {};
}

}  // namespace muster::server
