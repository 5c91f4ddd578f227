// How a supervisor keeps its replica's surroundings for the next attempt, and how it prepares a spare.
#include <algorithm>
#include <csignal>

#include "common/base/text.h"
#include "nodeagent/contract/exec_environment.h"
#include "nodeagent/supervisor/supervisor.h"

namespace muster::supervisor {
namespace {

using StringMap = google::protobuf::Map<std::string, std::string>;

Environment Sorted(const StringMap& map) { return {map.begin(), map.end()}; }

// Empty if what was made for `old` suits `now`.
std::string Misfit(const pb::SupervisorPlan& old, const pb::SupervisorPlan& now) {
  const pb::Prepare& before = old.prepare();
  const pb::Prepare& after = now.prepare();
  if (old.gpu_access().SerializeAsString() != now.gpu_access().SerializeAsString() ||
      before.placement().memory_mib() != after.placement().memory_mib())
    return "it has other GPUs or memory";
  if (Sorted(before.secrets()) != Sorted(after.secrets())) return "a secret has changed";
  if (after.has_siblings()) return "it shares its node with another replica";
  if (after.setup().empty() || before.has_spare()) return "";
  for (const auto& [name, value] : after.setup_env()) {
    if (before.setup_env().contains(name) && before.setup_env().at(name) == value) continue;
    if (name != "MUSTER_ATTEMPT" || after.setup().find(name) != std::string::npos)
      return "its setup has run with another " + name;
  }
  return "";
}

}  // namespace

Status Supervisor::TakeOverSurroundings() {
  const pb::SupervisorPlan& old = *kept_.plan;
  if (const std::string misfit = Misfit(old, plan_); !misfit.empty())
    return Error{ErrorCode::kConflict, misfit};
  if (stager_.pid() == 0) return Error{ErrorCode::kFailed, "the process that kept its files has died"};
  // Without a mount namespace, the job's paths depend on the replica's place in its gang.
  if (!view_.notice().empty() && old.prepare().has_spare())
    return Error{ErrorCode::kConflict, "this node has no mount namespaces"};
  plan_.set_seen_user_dir(old.seen_user_dir());
  plan_.set_seen_workspace(old.seen_workspace());
  NoteDirs();
  const pb::Prepare& prepare = plan_.prepare();
  pb::StageOrder order;
  pb::Prepare& news = *order.mutable_resume();
  *news.mutable_id() = prepare.id();
  news.set_token(prepare.token());
  news.set_epoch(prepare.epoch());
  *news.mutable_setup_env() = prepare.setup_env();
  if (prepare.has_files()) *news.mutable_files() = prepare.files();
  kill(stager_.pid(), SIGCONT);
  stager_.Order(order);
  return AwaitStager();
}

void Supervisor::ClearSurroundings() {
  EndStager();
  if (kept_.plan) (void)view_.KeepOwnTmp(dir_, job_user_, *kept_.plan, true);
  if (const auto layer = std::exchange(kept_.container_layer, std::nullopt))
    (void)layer->Keep(job_user_, true);
  view_.Dismantle(dir_, job_user_);
  view_ = {};
  kept_.waiters = {};
  kept_.plan.reset();
  cgroups_.Remove();
}

Status Supervisor::StartAfresh() {
  ClearSurroundings();
  MUSTER_TRY(RemoveUserTree(dir_.UserDir()));
  return job_user_.MakeOwnedDir(dir_.UserDir());
}

bool Supervisor::MayPark() {
  const bool has_all_files = !status_.saves() || status_.files_saved();
  return may_restart_ && kept_.plan && MayBeParked(plan_.prepare()) && !status_.processes().empty() &&
         !ending_.Describe(status_).succeeded() && has_all_files && stager_.pid() != 0 && !has_lost_stager_ &&
         !has_yielded_ && !got_stop_signal_ && !status_.has_halt() && !steps_.containers().any() &&
         !steps_.stalled() && control_.has_agent();
}

std::optional<pb::SupervisorPlan> Supervisor::ServeAsSpare() {
  const Status prepared = Prepare();
  if (stopping_ || got_stop_signal_) {
    ClearSurroundings();
    return std::nullopt;
  }
  // It is prepared when it is needed, then.
  if (!prepared.ok()) status_.set_error(Brief(prepared.error()));
  if (!status_.error().empty()) (void)StartAfresh();
  status_.set_parked(true);
  Publish();
  if (kept_.plan) kept_.waiters.Imitate(steps_.context(), plan_.prepare().spare());
  return AwaitNextPlan();
}

std::optional<pb::SupervisorPlan> Supervisor::AwaitNextPlan() {
  // As after any end, the node's copy of the outcome is synced unless the scheduler has it by then.
  Clock::time_point sync_time = is_spare() ? kNever : Clock::now() + kSyncDelay;
  // For a spare: the saves that its stager has yet to be told of, and whether that is busy with earlier ones.
  std::optional<pb::JobFiles> saves;
  bool is_fetching = false;
  while (true) {
    TakeSignals();
    Reap();
    bool leaves = got_stop_signal_;
    for (const pb::SupervisorOrder& order : control_.TakeOrders()) {
      // The order to stop the last attempt may come after its end.
      leaves |= order.has_stop() && (has_new_plan_ || !order.stop().may_restart());
      if (order.new_plan()) has_new_plan_ = true;
    }
    auto next = std::exchange(has_new_plan_, false) ? dir_.ReadPlan() : pb::SupervisorPlan();
    if (leaves || !control_.has_agent() || !next.ok()) break;
    if (next->has_prepare() && !next->prepare().has_spare()) return std::move(*next);
    if (next->has_prepare() && kept_.plan) {
      saves = next->prepare().files();
      kept_.waiters.Imitate(steps_.context(), next->prepare().spare());
    }
    is_fetching &= std::ranges::none_of(stager_.TakeReports(), &pb::StageReport::has_finished);
    if (saves && !std::exchange(is_fetching, true)) {
      pb::StageOrder order;
      *order.mutable_follow() = *std::exchange(saves, std::nullopt);
      stager_.Order(order);
    }
    if (is_spare()) kept_.waiters.Advance(steps_.context());
    if (Clock::now() >= sync_time) (void)RecordsDir(dir_, plan_.prepare().id()).Sync();
    if (Clock::now() >= sync_time) sync_time = kNever;
    steps_.Advance();
    Await(std::min(sync_time, is_spare() ? kept_.waiters.next_check() : kNever));
  }
  ClearSurroundings();
  if (sync_time != kNever) (void)(dir_.IsDisowned() ? RecordsDir(dir_, plan_.prepare().id()) : dir_).Sync();
  return std::nullopt;
}

}  // namespace muster::supervisor
