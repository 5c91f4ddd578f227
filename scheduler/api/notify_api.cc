#include "scheduler/api/notify_api.h"

#include "jobspec/model/notify.h"

namespace muster::scheduler {

Status GetNotify(const NotifyCall& call, const pb::GetNotifyRequest& /*request*/,
                 const Reply<pb::NotifySettings>& reply) {
  reply(NotifySettingsOf(call.services.engine.store(), call.caller.user));
  return {};
}

Status SetNotify(const NotifyCall& call, const pb::SetNotifyRequest& request,
                 const Reply<pb::NotifySettings>& reply) {
  Engine& engine = call.services.engine;
  const NotifyConfig& config = call.services.config.notify;
  if (!request.mail().empty()) {
    MUSTER_TRY(jobspec::CheckMailAddress(request.mail()));
    if (config.smtp.empty())
      return Error{ErrorCode::kConflict, "this cluster sends no mail",
                   "an administrator can set notify.smtp"};
    if (request.mail().find('@') == std::string::npos && config.mail_domain.empty())
      return Invalid(Quoted(request.mail()) + " has no domain", "write NAME@DOMAIN");
  }
  if (!request.webhook().empty()) MUSTER_TRY(CheckWebhook(config, request.webhook()));
  MUSTER_ASSIGN(std::vector<std::string> events,
                jobspec::ParseNotifyEvents(request.events().empty() ? "none" : request.events()));
  std::erase(events, "none");
  pb::Record record;
  record.mutable_notify()->set_user(call.caller.user);
  record.mutable_notify()->set_last_job(engine.uncommitted().cluster.last_job());
  pb::NotifySettings& settings = *record.mutable_notify()->mutable_settings() =
      NotifySettingsOf(engine.store(), call.caller.user);
  if (request.has_mail()) settings.set_mail(request.mail());
  if (request.has_webhook()) settings.set_webhook(request.webhook());
  if (request.has_events()) settings.mutable_events()->Assign(events.begin(), events.end());
  engine.Stage(record);
  return ReplyAfterCommit<pb::NotifySettings>(call, settings, reply);
}

Status TestNotify(const NotifyCall& call, const pb::TestNotifyRequest& /*request*/,
                  const Reply<pb::NotifySettings>& reply) {
  return call.services.notifier.SendTest(
      call.caller.user, [settings = NotifySettingsOf(call.services.engine.store(), call.caller.user),
                         reply](const Status& sent) {
        sent.ok() ? reply(settings) : reply(sent.error().At("the test was not delivered"));
      });
}

}  // namespace muster::scheduler
