#include "scheduler/auth/audit.h"

#include "common/base/format.h"
#include "common/base/text.h"
#include "scheduler/auth/tokens.h"

namespace muster::scheduler {
namespace {

std::string ViaOf(const Caller& caller) {
  using Proof = Caller::Proof;
  if (caller.user.empty()) return "";
  if (caller.proof == Proof::kKernel) return "socket";
  if (caller.proof == Proof::kVouched) return "submit host " + caller.node;
  if (caller.proof == Proof::kJobToken) return Format("job {}", caller.job);
  if (caller.proof == Proof::kNode) return "certificate";
  return caller.token_sha256.empty() ? "sign-in code"
                                     : "token " + caller.token_sha256.substr(0, kTokenIdDigits);
}

}  // namespace

void Audit(Engine& engine, const Caller& caller, Act act) {
  constexpr size_t kWidth = 4200;
  pb::AuditEntry entry;
  entry.set_user(caller.user);
  entry.set_via(ViaOf(caller));
  entry.set_action(std::move(act.action));
  entry.set_subject(Shorten(Printable(act.subject), kWidth));
  entry.set_detail(Shorten(Printable(act.detail), kWidth));
  entry.set_owner(std::move(act.owner));
  MUSTER_CHECK(engine.Apply(core::Audited{std::move(entry)}).ok());
}

void AuditIfOthers(Engine& engine, const Caller& caller, const pb::JobRecord& job, std::string action,
                   std::string detail) {
  if (!caller.Owns(job))
    Audit(engine, caller, {std::move(action), core::LabelOf(job), std::move(detail), job.user()});
}

Status AuditRights(Engine& engine, const Caller& caller, const Config& config) {
  const auto stored = engine.store().Rights();
  if (!IsMissing(stored)) MUSTER_TRY(stored);
  pb::Record record;
  auto& digests = *(*record.mutable_rights() = stored.ok() ? *stored : pb::RightsRecord()).mutable_digests();
  const std::map<std::string, std::string> values = {
      {"admins", Join(config.access.admins, ", ")},
      {"submit_hosts", Join(config.access.submit_hosts, ", ")},
      {"max_token_ttl", FormatDuration(config.access.max_token_ttl)},
      {"show_commands", config.access.show_commands ? "true" : "false"},
      {"projects", ""},
      {"queues", ""},
      {"users", ""}};
  bool any = false;
  for (const auto& [key, value] : values) {
    const auto written = config.written.find(key);
    const std::string digest =
        written == config.written.end() || written->second.empty() ? "" : net::Sha256(written->second);
    if (std::exchange(digests[key], digest) == digest) continue;
    Audit(engine, caller,
          {"config.change", key, value.empty() ? (digest.empty() ? "removed" : "changed") : "now " + value});
    any = true;
  }
  if (any) engine.Stage(std::move(record));
  return {};
}

bool AuditThrottle::IsDue(const Caller& caller, const std::string& action, const std::string& job,
                          Millis now) {
  constexpr size_t kMostRemembered = 10'000;
  constexpr size_t kLongestReference = 300;
  if (quiet_until_.size() >= kMostRemembered) quiet_until_.clear();
  Millis& until =
      quiet_until_.try_emplace({caller.user, action, job.substr(0, kLongestReference)}, now).first->second;
  if (now < until) return false;
  until = now + std::chrono::minutes(10);
  return true;
}

}  // namespace muster::scheduler
