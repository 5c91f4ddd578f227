// What users and administrators ask of the simulated cluster, chosen at random.
#pragma once

#include "tests/simulator/client.h"

namespace muster::sim {

class Users {
 public:
  Users(Timeline& time, Truth& truth, Scheduler& scheduler)
      : time_(time), truth_(truth), scheduler_(scheduler), client_(time, scheduler) {}

  pb::RoleSpec& AddRole(pb::JobSpec& spec, const std::string& name, uint32_t replicas);
  // Each fits on three idle nodes.
  pb::JobSpec RandomSpec();
  // Makes some specs preemptible or arrays, and lets some wait for a job that exists.
  pb::JobSpec Entangled(pb::JobSpec spec);

  // `on_accepted` gets the job's id. With `has_snapshot`, a snapshot is uploaded first.
  void Submit(pb::JobSpec spec, bool has_snapshot = false,
              const std::function<void(uint64_t)>& on_accepted = {});
  void SubmitExperiment();
  // Several at once, so that some must wait.
  void StartSteps();
  void Cancel(uint64_t job);
  // Changes a job, or drains `node`.
  void Interfere(const std::string& node);
  // Stops or removes an experiment.
  void InterfereWithExperiment();
  void RemoveNode(const std::string& node, const std::function<bool()>& is_off);
  // Makes a reservation, and moves some waiting jobs into it.
  void Reserve();
  void RebootNodes();
  void RemoveReservations();
  // Makes a token, and perhaps revokes it later.
  void UseToken();
  // Releases the jobs that are held, and resumes the nodes that are drained.
  void LetAllRun();

  // Whether the scheduler takes each token as it should now. The scheduler may be down.
  void CheckTokens() const;
  // Once all requests are answered: each accepted submission has made one job.
  void CheckSubmissions() const;
  [[nodiscard]] bool is_idle() const { return client_.is_idle(); }

 private:
  struct Token {
    std::string user;
    int64_t expires_micros;
    bool revocation_asked = false;
    bool revocation_answered = false;
  };

  // Null if there is none.
  const pb::JobRecord* AnyJob();
  void Send(const pb::SubmitJobRequest& request, const std::string& user,
            const std::function<void(uint64_t)>& on_accepted);
  void Remove(uint64_t job);

  Timeline& time_;
  Truth& truth_;
  Scheduler& scheduler_;
  Client client_;
  uint32_t last_name_ = 0;
  // The names of the jobs whose submission was accepted.
  std::set<std::string> accepted_;
  // By secret.
  std::map<std::string, Token> tokens_;
};

}  // namespace muster::sim
