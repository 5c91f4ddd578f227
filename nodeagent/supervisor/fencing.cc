// How the supervisor keeps to its own fence, and fences earlier attempts. See fence.h.
#include <csignal>

#include "common/base/format.h"
#include "common/base/text.h"
#include "nodeagent/contract/descendants.h"
#include "nodeagent/supervisor/supervisor.h"

namespace muster::supervisor {
namespace {

constexpr Millis kFencePoll{20};
constexpr Millis kLeaseRequestInterval{250};

}  // namespace

std::vector<pb::SupervisorOrder> Supervisor::TakeOrdersUnderLease() {
  std::vector<pb::SupervisorOrder> orders;
  const Clock::time_point start = Clock::now();
  for (Clock::time_point next_freeze = start; true;) {
    for (pb::SupervisorOrder& order : control_.TakeOrders()) {
      if (order.has_lease_from_ms()) fence_.Renew(Clock::time_point(Millis(order.lease_from_ms())));
      if (order.stop().is_superseded()) Yield("the scheduler has given its node up");
      if (!order.has_lease_from_ms()) orders.push_back(std::move(order));
    }
    if (has_yielded_) break;
    const Fence::Standing standing = fence_.Check();
    if (standing == Fence::Standing::kFenced) Yield("a later attempt has taken its place");
    if (standing == Fence::Standing::kLapsed && got_stop_signal_) Yield("it was stopped on its node");
    if (has_yielded_ || standing == Fence::Standing::kLeased) break;
    if (Clock::now() >= next_lease_request_) {
      next_lease_request_ = Clock::now() + kLeaseRequestInterval;
      control_.Notify(kLeaseNotification);
    }
    if (standing == Fence::Standing::kLeaseEnding) break;
    if (Clock::now() >= next_freeze) {
      freezer_.Freeze();
      next_freeze = Clock::now() + std::chrono::seconds(5);
    }
    (void)AwaitReadable(signals_.get(), kFencePoll);
    TakeSignals();
  }
  if (freezer_.Thaw() && !has_yielded_) {
    Note(Format("it was frozen for {}, as its node reached neither the scheduler nor {}",
                FormatDuration(std::chrono::ceil<Millis>(Clock::now() - start)), Quoted(fence_.place())));
  }
  return orders;
}

void Supervisor::Yield(const std::string& why) {
  if (std::exchange(has_yielded_, true)) return;
  fence_.Resign();
  cgroups_.job.Kill();
  SignalDescendants(
      SIGKILL, {},
      status_.phase() == pb::ReplicaStatus::RUNNING ? std::set{stager_.pid()} : std::set<pid_t>());
  if (fence_.is_active()) steps_.ForEach(&Step::DropCopies);
  if (AnyRunning()) Note("it was killed, as " + why);
  if (!stopping_ && (AnyRunning() || steps_.command() == nullptr)) {
    status_.set_error(why);
    status_.set_node_at_fault(true);
  }
  changed_ = true;
  Stop(Millis(0));
}

Result<Supervisor::Clock::time_point> Supervisor::RaiseFences() {
  MUSTER_ASSIGN(Clock::time_point alone_from, RaiseFence(plan_.prepare().fence(), true));
  for (const pb::Fence& fence : plan_.prepare().other_fences()) {
    MUSTER_ASSIGN(const Clock::time_point from, RaiseFence(fence, false));
    alone_from = std::max(alone_from, from);
  }
  return alone_from;
}

Result<Supervisor::Clock::time_point> Supervisor::RaiseFence(const pb::Fence& fence, bool is_own) {
  if (fence.earlier_attempts().empty()) return Clock::time_point();
  ShowActivity(is_own ? "fencing the last attempt" : "fencing an ended job on a lost node");
  MUSTER_ASSIGN(const FileThread thread, FileThread::Start());
  const auto raised = std::make_shared<Status>();
  thread.Post([plan = plan_, fence, &job_user = job_user_, raised] {
    *raised = job_user.AsUser([&] { return FenceEarlierAttempts(plan, fence); });
  });
  while (!thread.AwaitIdle(kFencePoll)) {
    Turn();
    if (over_) return Clock::time_point();
  }
  status_.clear_progress();
  if (raised->ok()) return Clock::now() + FenceWait(fence);
  if (is_own && !fence.is_search()) {
    return Error{ErrorCode::kFailed, "cannot fence the last attempt: " + raised->error().message,
                 "make room or grant access there, and requeue the job"};
  }
  Note(Format("{} may still run on a lost node, and no shared directory takes its fence file: {}",
              is_own ? "the last attempt" : "an ended job of yours", raised->error().message));
  return Clock::time_point();
}

void Supervisor::AwaitEarlierAttempts(Clock::time_point until) {
  if (over_ || Clock::now() >= until) return;
  ShowActivity(plan_.prepare().other_fences().empty() ? "fencing the last attempt"
                                                      : "fencing an ended job on a lost node");
  while (!over_ && Clock::now() < until) {
    Await(std::min(until, fence_.next_check()));
    Turn();
  }
  status_.clear_progress();
}

}  // namespace muster::supervisor
