#include "tests/simulator/users.h"

#include "common/base/timestamps.h"
#include "jobspec/model/spec.h"
#include "tests/simulator/node.h"

namespace muster::sim {
namespace {

using namespace std::chrono_literals;

template <typename Request>
Request About(const std::string& job) {
  Request request;
  request.set_job(job);
  return request;
}

}  // namespace

pb::RoleSpec& Users::AddRole(pb::JobSpec& spec, const std::string& name, uint32_t replicas) {
  pb::RoleSpec& role = *spec.add_roles();
  role.set_name(name);
  role.set_replicas(replicas);
  role.set_procs(1 + time_.Pick(2));
  role.set_cpus(1);
  role.add_command("train");
  return role;
}

pb::JobSpec Users::RandomSpec() {
  pb::JobSpec spec;
  spec.set_on_node_lost(std::array{"restart", "restart", "wait", "fail"}.at(time_.Pick(4)));
  spec.set_max_restarts(time_.Pick(3));
  spec.set_priority(static_cast<int>(time_.Pick(2)));
  spec.set_project(time_.OneIn(2) ? "a" : "b");
  // The model nodes do not enforce it, so some jobs outrun it.
  spec.set_time_limit_s(30 * time_.Pick(3));
  spec.set_grace_s(time_.Pick(10));
  spec.set_linger_s(5 * time_.Pick(2));
  pb::RoleSpec& worker = AddRole(spec, "worker", 1 + time_.Pick(3));
  worker.set_spread(time_.OneIn(2));
  if (time_.OneIn(4)) {
    worker.set_min_replicas(worker.replicas());
    worker.set_max_replicas(worker.replicas() + 2);
  }
  worker.set_gpus(time_.Pick(Node::kGpus + 1));
  if (worker.gpus() == 1 && !time_.OneIn(3))
    worker.set_gpu_share(0.25 * static_cast<double>(1 + time_.Pick(3)));
  worker.set_cpus(1 + time_.Pick(Node::kCpus - 1));
  if (time_.OneIn(3)) {
    time_.OneIn(2) ? AddRole(spec, "chief", 1).set_leader(true)
                   : AddRole(spec, "helper", 1).set_service(true);
  }
  return spec;
}

pb::JobSpec Users::Entangled(pb::JobSpec spec) {
  spec.set_preemptible(time_.OneIn(2));
  const pb::RoleSpec& worker = spec.roles(0);
  if (worker.spread() && worker.replicas() < 3 && !jobspec::IsElastic(worker) && spec.roles_size() == 1 &&
      spec.on_node_lost() != "fail")
    spec.set_spares(1);
  if (time_.OneIn(4)) spec.set_array(Format("1-{}%{}", 1 + time_.Pick(3), time_.Pick(3)));
  const pb::JobRecord* other = AnyJob();
  if (other == nullptr || time_.OneIn(2)) return spec;
  spec.set_dependency(Format("{}:{}", std::array{"afterok", "afterany", "afternotok"}.at(time_.Pick(3)),
                             core::LabelOf(*other)));
  spec.set_cancel_if_dependency_fails(true);
  return spec;
}

void Users::Submit(pb::JobSpec spec, bool has_snapshot, const std::function<void(uint64_t)>& on_accepted) {
  spec.set_name(Format("job{}", ++last_name_));
  spec.set_wait_for_nodes(true);
  if (has_snapshot) {
    spec.set_dir("/project");
    spec.set_snapshot(Upload("train.py", spec.name()).tree);
  }
  pb::SubmitJobRequest request;
  *request.mutable_spec() = std::move(spec);
  Send(request, time_.OneIn(2) ? "one" : "two", on_accepted);
}

// The scheduler refuses a job whose snapshot it lacks, perhaps because it has collected that since the
// upload.
void Users::Send(const pb::SubmitJobRequest& request, const std::string& user,
                 const std::function<void(uint64_t)>& on_accepted) {
  const std::string name = request.spec().name();
  const auto answer = [=, this](const Result<pb::SubmitJobResponse>& response) {
    if (IsMissing(response) && !request.spec().snapshot().empty())
      return client_.Ask(scheduler::PutBlobs, Upload("train.py", name).request, [](const auto&) {}, user);
    if (!response.ok()) {
      return Expect(response.error().message.find("there is no job") != std::string::npos, 9,
                    "{} was refused: {}", name, response.error().message);
    }
    const uint64_t id = std::stoull(response->job().id());
    Expect(truth_.known_jobs.contains(id) && truth_.known_jobs.at(id).spec().name() == name, 1,
           "{} was acknowledged, but is not in the store", name);
    if (accepted_.insert(name).second && on_accepted) on_accepted(id);
  };
  client_.Ask(scheduler::SubmitJob, request, answer, user);
}

void Users::SubmitExperiment() {
  pb::SubmitExperimentRequest request;
  pb::JobSpec& spec = *request.mutable_spec();
  spec.set_name(Format("search{}", ++last_name_));
  spec.set_wait_for_nodes(true);
  AddRole(spec, "node", 1).add_command("{{rate}}");
  pb::Search& search = *spec.mutable_tune();
  search.set_objective("loss");
  search.set_algorithm("random");
  search.set_max_trials(2 + time_.Pick(3));
  search.set_parallel(1 + time_.Pick(2));
  pb::Parameter& rate = *search.add_parameters();
  rate.set_name("rate");
  rate.set_type("float");
  rate.set_min(0);
  rate.set_max(1);
  client_.Ask(scheduler::SubmitExperiment, request, [](const Result<pb::Experiment>& answer) {
    Expect(answer.ok(), 9, "an experiment was refused: {}", answer.ok() ? "" : answer.error().message);
  });
}

void Users::StartSteps() {
  const pb::JobRecord* job = AnyJob();
  if (job == nullptr) return;
  const std::string id = std::to_string(job->id());
  for (uint32_t count = 1 + time_.Pick(3); count > 0; --count) {
    auto start = About<pb::StartStepRequest>(id);
    start.mutable_step()->set_kind(pb::Step::SRUN);
    start.mutable_step()->set_kill_on_bad_exit(time_.OneIn(2));
    pb::StepShape& shape = *start.mutable_step()->mutable_shape();
    shape.set_nodes(1 + time_.Pick(2));
    shape.set_tasks(shape.nodes() + time_.Pick(2));
    shape.set_exact(time_.OneIn(2));
    client_.Ask(scheduler::StartStep, start);
  }
  if (!time_.OneIn(3)) return;
  pb::SignalStepRequest stop;
  stop.mutable_step()->set_job(id);
  stop.mutable_step()->set_number(1);
  time_.After(time_.UpTo(time_.OneIn(2) ? 5ms : 5s),
              [this, stop] { client_.Ask(scheduler::SignalStep, stop); });
}

void Users::Cancel(uint64_t job) {
  client_.Ask(scheduler::CancelJob, About<pb::CancelJobRequest>(std::to_string(job)));
}

void Users::Interfere(const std::string& node) {
  const pb::JobRecord* job = AnyJob();
  if (job == nullptr) return;
  const std::string label = core::LabelOf(*job);
  const bool flag = time_.OneIn(2);
  pb::DrainNodeRequest drain;
  drain.set_node(node);
  drain.set_evict(flag);
  auto requeue = About<pb::RequeueJobRequest>(label);
  requeue.set_hold(flag);
  auto signal = About<pb::SignalJobRequest>(label);
  signal.set_signal(10);
  auto update = About<pb::UpdateJobRequest>(std::to_string(job->array() != 0 ? job->array() : job->id()));
  time_.OneIn(2) ? update.set_priority(flag ? 2 : -1) : update.set_time_limit_s(30 * time_.Pick(4));
  switch (time_.Pick(10)) {
    case 0:
      return Cancel(job->id());
    case 1:
      return Remove(job->id());
    case 2:
      return Remove(job->array() != 0 ? job->array() : job->id());
    case 3:
      return client_.Ask(scheduler::RequeueJob, requeue);
    case 4:
      return client_.Ask(scheduler::HoldJob, About<pb::HoldJobRequest>(label));
    case 5:
      return client_.Ask(scheduler::SignalJob, signal);
    case 6:
      // An element that may not have started.
      return client_.Ask(scheduler::HoldJob,
                         About<pb::HoldJobRequest>(Format("{}_{}", job->id(), flag ? 2 : 3)));
    case 7:
      return client_.Ask(scheduler::UpdateJob, update);
    case 8:
      drain.add_gpus(node + "-gpu0");
      [[fallthrough]];
    default:
      return client_.Ask(scheduler::DrainNode, drain);
  }
}

void Users::Remove(uint64_t job) {
  truth_.removals_asked.insert(job);
  client_.Ask(scheduler::RemoveJob, About<pb::RemoveJobRequest>(std::to_string(job)),
              [this, job](const Result<pb::Job>& answer) {
                if (answer.ok()) truth_.removals_answered.insert(job);
              });
}

void Users::InterfereWithExperiment() {
  if (truth_.disk.experiments.empty()) return;
  const uint64_t id = truth_.disk.experiments.begin()->first;
  pb::StopExperimentRequest stop;
  stop.set_experiment(std::to_string(id));
  stop.set_drain(time_.OneIn(2));
  if (time_.OneIn(2)) return client_.Ask(scheduler::StopExperiment, stop);
  pb::RemoveExperimentRequest remove;
  remove.set_experiment(stop.experiment());
  truth_.removals_asked.insert(id);
  client_.Ask(scheduler::RemoveExperiment, remove);
}

void Users::RemoveNode(const std::string& node, const std::function<bool()>& is_off) {
  pb::RemoveNodeRequest request;
  request.set_node(node);
  client_.Ask(scheduler::RemoveNode, request, [](const auto&) {}, "one", is_off);
}

void Users::Reserve() {
  pb::CreateReservationRequest request;
  request.set_name(Format("window{}", ++last_name_));
  if (!time_.OneIn(3))
    time_.OneIn(2) ? request.set_node_count(1 + time_.Pick(2)) : request.set_gpus(1 + time_.Pick(5));
  request.set_start_after_s(time_.Pick(80));
  request.set_duration_s(10 + time_.Pick(40));
  if (time_.OneIn(3)) request.set_repeat_s(request.duration_s() + 20 + time_.Pick(80));
  time_.OneIn(2) ? request.set_maintenance(true) : request.add_projects("a");
  client_.Ask(scheduler::CreateReservation, request, [this, name = request.name()](const auto&) {
    for (const auto& [id, job] : truth_.disk.jobs) {
      auto update = About<pb::UpdateJobRequest>(std::to_string(id));
      update.set_reservation(name);
      if (time_.OneIn(2))
        time_.After(time_.UpTo(5s), [this, update] { client_.Ask(scheduler::UpdateJob, update); });
    }
  });
}

void Users::RemoveReservations() {
  for (const auto& [name, reservation] : std::map(truth_.disk.reservations)) {
    pb::RemoveReservationRequest request;
    request.set_name(name);
    client_.Ask(scheduler::RemoveReservation, request);
  }
}

void Users::RebootNodes() {
  pb::RebootNodesRequest request;
  for (const auto& [name, node] : truth_.disk.nodes) request.add_nodes(name);
  request.set_at_once(1 + time_.Pick(2));
  client_.Ask(scheduler::RebootNodes, request);
}

void Users::UseToken() {
  pb::CreateTokenRequest request;
  request.set_user(time_.OneIn(2) ? "one" : "two");
  request.set_ttl_s(time_.OneIn(2) ? 20 : 0);
  client_.Ask(scheduler::CreateToken, request, [this, user = request.user()](const Result<pb::Token>& made) {
    Expect(made.ok(), 15, "a token was refused");
    tokens_[made->token()] = {user, ToMicros(made->expires_at())};
    CheckTokens();
    if (time_.OneIn(2)) return;
    time_.After(time_.UpTo(10s), [this, token = *made] {
      tokens_.at(token.token()).revocation_asked = true;
      pb::RevokeTokenRequest revoke;
      revoke.set_id(token.id());
      client_.Ask(scheduler::RevokeToken, revoke,
                  [this, secret = token.token()](const Result<pb::Token>& answer) {
                    Expect(answer.ok(), 15, "a token cannot be revoked");
                    tokens_.at(secret).revocation_answered = true;
                    CheckTokens();
                  });
    });
  });
}

void Users::LetAllRun() {
  for (const auto& [id, job] : truth_.disk.jobs) {
    if (job.held() && !job.has_ended_at())
      client_.Ask(scheduler::ReleaseJob, About<pb::ReleaseJobRequest>(std::to_string(id)));
  }
  for (const auto& [name, node] : truth_.disk.nodes) {
    const auto is_out = [](const auto& gpu) { return !gpu.second.outage().empty(); };
    pb::ResumeNodeRequest request;
    request.set_node(name);
    if (node.drained() || std::ranges::any_of(node.gpus(), is_out))
      client_.Ask(scheduler::ResumeNode, request);
  }
}

void Users::CheckTokens() const {
  if (!scheduler_.is_up()) return;
  for (const auto& [secret, token] : tokens_) {
    const Result<scheduler::Caller> caller = scheduler_.Identify(secret);
    if (token.revocation_answered || scheduler_.WallMicros() > token.expires_micros) {
      Expect(!caller.ok(), 15, "a token works after its revocation or expiry");
    } else if (!token.revocation_asked) {
      Expect(caller.ok() && caller->user == token.user, 15, "a valid token does not stand for its user");
    }
  }
}

void Users::CheckSubmissions() const {
  std::multiset<std::string> made;
  for (const auto& [id, job] : truth_.known_jobs) {
    if (job.array() == 0 && !job.spec().has_trial()) made.insert(job.spec().name());
  }
  Expect(std::ranges::equal(made, accepted_), 1, "{} submissions made {} jobs", accepted_.size(),
         made.size());
}

const pb::JobRecord* Users::AnyJob() {
  const auto& jobs = truth_.disk.jobs;
  return jobs.empty() ? nullptr : &std::next(jobs.begin(), time_.Pick(jobs.size()))->second;
}

}  // namespace muster::sim
