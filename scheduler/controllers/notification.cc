#include "scheduler/controllers/notification.h"

#include "common/base/format.h"
#include "common/base/text.h"

namespace muster::scheduler {

std::string ForChat(std::string text) {
  return ReplaceAll(ReplaceAll(ReplaceAll(std::move(text), "&", "&amp;"), "<", "&lt;"), ">", "&gt;");
}

pb::Notification NotificationOf(const std::string& name, const pb::Event& event,
                                const Result<pb::JobRecord>& job, const std::string& console_url) {
  pb::Notification news;
  news.set_event(name);
  *news.mutable_time() = event.time();
  news.set_message(Printable(event.message()));
  news.set_reason(event.reason());
  std::string subject = event.node();
  if (event.job().empty()) {
    news.set_node(event.node());
    news.set_url(console_url + "/#/nodes/" + event.node());
  } else {
    news.set_job(event.job());
    news.set_url(console_url + "/#/jobs/" + event.job());
    subject = "job " + event.job();
  }
  if (job.ok()) {
    news.set_name(Printable(job->spec().name()));
    news.set_user(job->user());
    if (job->has_failure()) news.set_node(job->failure().node());
    subject += Format(" ({}, of {})", news.name(), news.user());
  }
  const std::string verb = name.substr(name.find('_') + 1);
  std::string text = verb == "notice" || news.message().starts_with(verb)
                         ? Format("{}: {}", subject, news.message())
                         : Format("{} {}: {}", subject, verb, news.message());
  news.set_text(ForChat(std::move(text)));
  return news;
}

}  // namespace muster::scheduler
