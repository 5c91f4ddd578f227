#include "scheduler/controllers/notifier.h"

#include <algorithm>
#include <array>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/base/timestamps.h"
#include "common/logging/logging.h"
#include "common/proto/json.h"
#include "jobspec/model/notify.h"
#include "scheduler/controllers/notification.h"
#include "scheduler/data/lookups.h"
#include "scheduler/monitor/delivery.h"

namespace muster::scheduler {
namespace {

constexpr int kMessagesPerHour = 100;

std::string VerdictOf(const pb::Failure& failure) {
  std::string text = failure.traceback().empty() ? "" : failure.traceback() + "\n\n";
  const std::string fault = Lower(pb::Fault::Value_Name(failure.fault())) +
                            (failure.signature().empty() ? "" : " (" + failure.signature() + ")");
  for (const auto& [label, line] : {std::pair("At fault", failure.fault() == 0 ? "" : fault),
                                    {"Peers", failure.followers()},
                                    {"Done", failure.action()},
                                    {"Try", failure.advice()}}) {
    if (!line.empty()) text += Format("{}: {}\n", label, line);
  }
  return text;
}

// Blocks.
Status Transmit(const NotifyConfig& config, const pb::OutgoingRecord& outgoing) {
  const pb::OutgoingRecord::Mail& mail = outgoing.mail();
  if (outgoing.has_mail()) return monitor::SendMail(config, {mail.to(), mail.subject(), mail.body()});
  MUSTER_TRY(CheckWebhook(config, outgoing.webhook().url()));
  return monitor::PostJson(outgoing.webhook().url(), outgoing.webhook().json());
}

}  // namespace

Notifier::Notifier(net::Executor& loop, Engine& engine, const Config& config, const std::string& console_url)
    : loop_(loop), engine_(engine), config_(config), console_url_(console_url) {
  engine.Observe([this](const Committed&, const core::Effects& effects) { OnCommit(effects); });
  const auto unsent = engine.store().Outgoing();
  if (!unsent.ok()) log::Warn("the unsent notifications cannot be read: {}", unsent.error().Line());
  for (const pb::OutgoingRecord& outgoing : unsent.ok() ? *unsent : std::vector<pb::OutgoingRecord>()) {
    last_id_ = outgoing.id();
    Attempt(outgoing);
  }
}

void Notifier::OnCommit(const core::Effects& effects) {
  std::map<uint64_t, const pb::JobRecord*> jobs;
  for (const pb::Record& record : effects.records) {
    if (record.has_notify() || record.has_user()) usual_events_.clear();
    // An array and an experiment speak for their jobs.
    if (record.has_job() && record.job().array() == 0 && !record.job().spec().has_trial())
      jobs[record.job().id()] = &record.job();
    if (record.experiment().has_ended_at()) OnExperimentEnd(record.experiment());
  }
  for (const pb::Record& record : effects.records) {
    if (const auto job = jobs.find(record.event().job()); job != jobs.end())
      OnJobEvent(record.event().event(), *job->second);
  }
}

bool Notifier::Wants(const std::string& user, const pb::JobSpec& spec,
                     std::initializer_list<const char*> events) {
  const auto has_one = [&](const auto& chosen) {
    return std::ranges::find_first_of(chosen, events) != chosen.end();
  };
  // The user of an interactive job is there to see it.
  if (!spec.notify().empty() || spec.alloc() || spec.pty()) return has_one(spec.notify());
  const auto [usual, is_new] = usual_events_.try_emplace(user);
  if (is_new)
    std::ranges::copy(NotifySettingsOf(engine_.store(), user).events(), std::back_inserter(usual->second));
  return has_one(usual->second);
}

void Notifier::OnJobEvent(const pb::Event& event, const pb::JobRecord& job) {
  const auto wants = [&](std::initializer_list<const char*> events) {
    return Wants(job.user(), job.spec(), events);
  };
  const bool fails = event.kind() == pb::Event::ENDED && event.state() == pb::JobState::FAILED;
  std::string verb;
  if (event.kind() == pb::Event::STARTED && job.attempt().number() == 0 && wants({"start"})) verb = "started";
  if (event.kind() == pb::Event::RESTARTING && wants({"restart"})) verb = "restarting";
  if (event.kind() == pb::Event::NOTICE && wants({"notice"})) verb = "notice";
  if (event.kind() == pb::Event::ENDED && wants({"end", fails ? "fail" : "end"}))
    verb = Lower(pb::JobState::Value_Name(event.state()));
  if (verb.empty()) return;
  pb::Notification news = NotificationOf("job_" + verb, event, job, console_url_);
  if (job.has_failure() &&
      (fails || (verb == "restarting" && job.failure().attempt() + 1 >= job.attempt().number())))
    news.set_verdict(VerdictOf(job.failure()));
  const std::string subject =
      Format("Job {} ({}) {}", event.job(), news.name(), verb == "notice" ? "needs a look" : verb);
  Send(job.user(), job.spec(), subject, std::move(news));
}

void Notifier::OnExperimentEnd(const pb::ExperimentRecord& experiment) {
  const bool fails = experiment.state() == pb::ExperimentState::FAILED;
  if (!Wants(experiment.user(), experiment.spec(), {"end", fails ? "fail" : "end"})) return;
  const std::string verb = Lower(pb::ExperimentState::Value_Name(experiment.state()));
  const std::string subject =
      Format("Experiment {} ({}) {}", experiment.id(), Printable(experiment.spec().name()), verb);
  pb::Notification news;
  news.set_event("experiment_" + verb);
  news.set_message(experiment.message() + (experiment.best_trial() == 0
                                               ? ""
                                               : Format("; the best is trial {}", experiment.best_trial())));
  news.set_text(ForChat(subject + ": " + news.message()));
  news.set_url(Format("{}/#/experiments/{}", console_url_, experiment.id()));
  *news.mutable_time() = experiment.ended_at();
  Send(experiment.user(), experiment.spec(), subject, std::move(news));
}

std::string Notifier::MailAddress(const std::string& user, const pb::JobSpec& spec) const {
  std::string address =
      spec.notify_to().empty() ? NotifySettingsOf(engine_.store(), user).mail() : spec.notify_to();
  if (address.empty()) address = user;
  if (address.find('@') == std::string::npos) address += "@" + config_.notify.mail_domain;
  return !config_.notify.smtp.empty() && jobspec::CheckMailAddress(address).ok() ? address : "";
}

Status Notifier::CheckReachable(const std::string& user, const pb::JobSpec& spec) const {
  if (!MailAddress(user, spec).empty() ||
      CheckWebhook(config_.notify, NotifySettingsOf(engine_.store(), user).webhook()).ok())
    return {};
  if (config_.notify.smtp.empty() && config_.notify.webhook_hosts.empty())
    return Error{ErrorCode::kConflict, "this cluster sends no notifications",
                 "an administrator can set them up, with the key `notify`"};
  return Error{ErrorCode::kConflict, "you have no address for notifications",
               config_.notify.smtp.empty() ? "run `muster notify set --webhook URL`"
                                           : "run `muster notify set --mail ADDRESS`"};
}

std::vector<pb::OutgoingRecord> Notifier::Deliveries(const std::string& user, const pb::JobSpec& spec,
                                                     const std::string& subject, pb::Notification news) {
  std::vector<pb::OutgoingRecord> deliveries;
  if (const std::string address = MailAddress(user, spec); !address.empty()) {
    pb::OutgoingRecord::Mail& mail = *deliveries.emplace_back().mutable_mail();
    mail.set_to(address);
    mail.set_subject(subject);
    mail.set_body(
        Format("{}\n\n{}{}{}\n\nSent at the wish of the cluster's user {}.\n",
               Upper(news.message().substr(0, 1)) + news.message().substr(news.message().empty() ? 0 : 1),
               news.verdict(), news.verdict().empty() ? "" : "\n", news.url(), user));
  }
  // The administrator may have withdrawn its host since it was set.
  if (const std::string url = NotifySettingsOf(engine_.store(), user).webhook();
      CheckWebhook(config_.notify, url).ok()) {
    if (!news.verdict().empty()) news.set_text(news.text() + "\n" + ForChat(news.verdict()));
    pb::OutgoingRecord::Webhook& webhook = *deliveries.emplace_back().mutable_webhook();
    webhook.set_url(url);
    webhook.set_json(ToJson(news, JsonStyle::kOneLine));
  }
  return deliveries;
}

bool Notifier::TakeAllowance(const std::string& user) {
  Allowance& allowance = allowances_[user];
  if (allowance.used == 0 || loop_.Now() - allowance.since >= std::chrono::hours(1))
    allowance = {loop_.Now()};
  if (allowance.used == kMessagesPerHour) return false;
  ++allowance.used;
  return true;
}

void Notifier::Send(const std::string& user, const pb::JobSpec& spec, const std::string& subject,
                    pb::Notification news) {
  if (!TakeAllowance(user)) return;
  if (allowances_[user].used == kMessagesPerHour)
    news.set_verdict(news.verdict() +
                     Format("This is message {} within an hour, so the rest of this hour's are not sent.\n",
                            kMessagesPerHour));
  for (pb::OutgoingRecord& outgoing : Deliveries(user, spec, subject, std::move(news))) {
    outgoing.set_id(++last_id_);
    outgoing.set_user(user);
    // An observer may not change the engine.
    engine_.AfterCommit([this, outgoing] {
      Keep(outgoing);
      Attempt(outgoing);
    });
  }
}

void Notifier::Keep(const pb::OutgoingRecord& outgoing) {
  pb::Record record;
  *record.mutable_outgoing() = outgoing;
  engine_.Stage(std::move(record));
}

void Notifier::Attempt(pb::OutgoingRecord outgoing) {
  static constexpr std::array<Millis, 4> kPauses = {std::chrono::seconds(5), std::chrono::minutes(1),
                                                    std::chrono::minutes(10), std::chrono::hours(1)};
  const auto send = [config = config_.notify, outgoing] { return Transmit(config, outgoing); };
  net::Worker& worker = outgoing.has_mail() ? mail_worker_ : webhook_worker_;
  net::RunOn(worker, loop_, send, [this, outgoing = std::move(outgoing)](const Status& sent) {
    if (sent.ok() || outgoing.failures() >= kPauses.size()) {
      if (!sent.ok())
        log::Warn("a notification for {} is given up: {}", outgoing.user(), sent.error().Line());
      pb::Record record;
      record.set_outgoing_removed(outgoing.id());
      return engine_.Stage(std::move(record));
    }
    pb::OutgoingRecord again = outgoing;
    again.set_failures(outgoing.failures() + 1);
    Keep(again);
    const auto timer = retries_.emplace(retries_.end(), loop_);
    timer->Start(kPauses.at(outgoing.failures()), [this, again, timer] {
      loop_.Post([this, timer] { retries_.erase(timer); });
      Attempt(again);
    });
  });
}

Status Notifier::SendTest(const std::string& user, const std::function<void(Status)>& done) {
  MUSTER_TRY(CheckReachable(user, {}));
  if (!TakeAllowance(user))
    return Error{ErrorCode::kConflict,
                 Format("you have had {} notifications within an hour", kMessagesPerHour), "try again later"};
  pb::Notification news;
  news.set_event("test");
  news.set_message("notifications reach you here");
  news.set_text("A test from Muster: " + news.message());
  news.set_url(console_url_);
  *news.mutable_time() = ToTimestamp(loop_.WallMicros());
  const auto send_all = [config = config_.notify,
                         deliveries = Deliveries(user, {}, "A test from Muster", news)] {
    Status all;
    for (const pb::OutgoingRecord& delivery : deliveries) {
      if (const Status sent = Transmit(config, delivery); all.ok()) all = sent;
    }
    return all;
  };
  net::RunOn(webhook_worker_, loop_, send_all, done);
  return {};
}

}  // namespace muster::scheduler
