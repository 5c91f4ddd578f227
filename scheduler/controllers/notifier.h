// Tells users of their own jobs and experiments, by mail or webhook, once an event is committed. A message
// is in the store until it has arrived, so one that is under way at a restart may arrive twice.
#pragma once

#include <list>

#include "proto/console_api.pb.h"
#include "scheduler/config/config.h"
#include "scheduler/engine/engine.h"

namespace muster::scheduler {

class Notifier {
 public:
  // `console_url` is read at each event, so it may be set later.
  Notifier(net::Executor& loop, Engine& engine, const Config& config, const std::string& console_url);

  // Fails, and says what to do, if no message about a job with `spec` could be sent to `user`.
  [[nodiscard]] Status CheckReachable(const std::string& user, const pb::JobSpec& spec) const;
  // Unless it returns an error, it calls `done` with the first failure to deliver, or with success.
  Status SendTest(const std::string& user, const std::function<void(Status)>& done);

 private:
  struct Allowance {
    Millis since{};
    int used = 0;
  };

  void OnCommit(const core::Effects& effects);
  void OnJobEvent(const pb::Event& event, const pb::JobRecord& job);
  void OnExperimentEnd(const pb::ExperimentRecord& experiment);
  [[nodiscard]] bool Wants(const std::string& user, const pb::JobSpec& spec,
                           std::initializer_list<const char*> events);
  // Empty if there is none.
  [[nodiscard]] std::string MailAddress(const std::string& user, const pb::JobSpec& spec) const;
  std::vector<pb::OutgoingRecord> Deliveries(const std::string& user, const pb::JobSpec& spec,
                                             const std::string& subject, pb::Notification news);
  // Counts one message against the user's limit. False if that has been reached.
  bool TakeAllowance(const std::string& user);
  void Send(const std::string& user, const pb::JobSpec& spec, const std::string& subject,
            pb::Notification news);
  void Keep(const pb::OutgoingRecord& outgoing);
  // Tries until the message has arrived or is given up, and then deletes its record.
  void Attempt(pb::OutgoingRecord outgoing);

  net::Executor& loop_;
  Engine& engine_;
  const Config& config_;
  const std::string& console_url_;
  // By user: the events that they have set for all their jobs.
  std::map<std::string, std::vector<std::string>> usual_events_;
  std::map<std::string, Allowance> allowances_;
  uint64_t last_id_ = 0;
  std::list<net::Timer> retries_;
  net::Worker mail_worker_{loop_};
  net::Worker webhook_worker_{loop_};
};

}  // namespace muster::scheduler
