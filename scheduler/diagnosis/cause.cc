#include "scheduler/diagnosis/cause.h"

#include <algorithm>
#include <csignal>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/base/timestamps.h"
#include "filetree/saves/data_source.h"
#include "jobspec/model/array.h"
#include "scheduler/diagnosis/traceback.h"

namespace muster::diagnosis {
namespace {

using pb::Reason;

// One rank's end.
struct RankExit {
  [[nodiscard]] bool Failed() const { return process->exit_code() != 0 && !process->prompted(); }
  [[nodiscard]] bool Follows() const { return signature != nullptr && signature->follows; }
  // It gave up on a peer. A launcher follows too, but its own worker.
  [[nodiscard]] bool OnlyWaited() const { return Follows() && signature->fault == pb::Fault::NETWORK; }

  const pb::Replica* replica;
  const pb::Process* process;
  std::optional<Traceback> traceback = {};
  const Signature* signature = nullptr;
  // The end of its output.
  std::string_view tail = {};
};
using RankExits = std::vector<RankExit>;

// Those that failed by themselves come first, by time.
RankExits ListRankExits(const pb::Attempt& attempt) {
  RankExits all;
  for (const pb::Replica& replica : attempt.replicas()) {
    for (const pb::Process& process : replica.processes()) {
      if (!replica.idle() && (!process.has_exit_code() || process.exit_code() != 0 || process.prompted()))
        all.push_back({&replica, &process});
    }
  }
  std::ranges::stable_sort(all, {}, [](const RankExit& each) {
    return std::pair(!each.Failed(), ToMicros(each.process->ended_at()));
  });
  return all;
}

void ParseTail(std::string_view tail, std::span<const Signature> site, RankExit& rank_exit) {
  // An older one was caught, and the program went on.
  constexpr size_t kRecent = 30;
  rank_exit.tail = tail;
  const std::vector<Traceback> found = FindTracebacks(tail);
  for (auto each = found.rbegin(); each != found.rend(); ++each) {
    const Signature* signature = Match(each->message, site);
    const bool is_own = signature == nullptr || !signature->follows;
    const bool is_launchers = rank_exit.signature != nullptr && rank_exit.signature->name == "launcher";
    // Below a launcher's lie those of its workers, which have prefixes once they have met.
    const bool counts = !rank_exit.traceback ? each->lines_after <= kRecent
                                             : is_launchers || (is_own && each->worker &&
                                                                each->worker != rank_exit.traceback->worker);
    if (!counts) continue;
    rank_exit.traceback = *each;
    rank_exit.signature = signature;
    if (is_own) break;
  }
  if (!rank_exit.traceback && rank_exit.Failed())
    rank_exit.signature = Match(LastLinesOf(tail, kRecent), site);
  if (!rank_exit.traceback || !rank_exit.Follows() || rank_exit.signature->fault != pb::Fault::CODE) return;
  // That of a launcher or a signal is the same whatever the cause.
  rank_exit.traceback->exception.clear();
  const Signature* before = rank_exit.Failed()
                                ? Match(LastLinesOf(tail.substr(0, tail.rfind("Traceback (")), kRecent), site)
                                : nullptr;
  if (before != nullptr) rank_exit.signature = before;
}

void Name(const RankExit& rank_exit, pb::Failure& failure) {
  failure.set_rank(rank_exit.process->rank());
  failure.set_replica(rank_exit.replica->name());
  failure.set_node(rank_exit.replica->node());
}

std::string Who(const pb::Failure& failure) {
  return Format("rank {} ({} on {})", failure.rank(), failure.replica(), failure.node());
}

// Its peers often exit before the rank that raised, which is then stopped like the rest. Null if all
// followed.
const RankExit* FirstOwnFault(const RankExits& all) {
  const auto first = std::ranges::find_if(
      all, [](const RankExit& each) { return !each.Follows() && (each.Failed() || each.traceback); });
  return first == all.end() ? nullptr : &*first;
}

void SetFault(pb::Failure& failure, pb::Fault::Value fault, const std::string& advice) {
  failure.set_fault(fault);
  failure.set_advice(advice);
}

void SetFaultForStall(const pb::Attempt& attempt, pb::Failure& failure) {
  if (!attempt.stacks().broken_links().empty())
    return SetFault(failure, pb::Fault::NETWORK, "`muster doctor` tests the links between all nodes.");
  SetFault(
      failure, pb::Fault::CODE,
      failure.has_rank()
          ? "`muster stacks` shows where that rank stood, and where the others waited."
          : "`muster stacks` shows where it stood. If it rests this long by design, raise --hang-timeout.");
  if (attempt.stacks().has_odd() && attempt.stacks().odd().worker() != failure.rank())
    failure.set_worker(attempt.stacks().odd().worker());
}

void SetFaultForSignal(int signal, pb::Failure& failure) {
  if (signal == SIGKILL)
    return SetFault(failure, pb::Fault::NODE,
                    "Muster did not send that. See the node's kernel log for a lack of memory, and reserve "
                    "enough with --mem.");
  if (signal == SIGBUS)
    return SetFault(failure, pb::Fault::MEMORY, "/dev/shm may be full, or a mapped file has shrunk.");
  SetFault(failure, pb::Fault::CODE, "With --env PYTHONFAULTHANDLER=1, Python prints where it crashes.");
}

void SetFaultForReason(const pb::Attempt& attempt, pb::Failure& failure) {
  const auto replica = std::ranges::find(attempt.replicas(), failure.replica(), &pb::Replica::name);
  switch (failure.reason()) {
    case Reason::GPU_FAULT:
      return SetFault(failure, pb::Fault::GPU,
                      "`muster gpus` shows how that GPU is now, and whether it needs an administrator.");
    case Reason::OVER_GPU_SHARE:
      return SetFault(failure, pb::Fault::MEMORY,
                      "Ask for a larger part with --gpus, or keep to MUSTER_GPU_MEMORY_MIB.");
    case Reason::NODE_LOST:
      return SetFault(failure, pb::Fault::NODE, "`muster nodes` shows how that node is now.");
    case Reason::OOM:
      return SetFault(failure, pb::Fault::MEMORY,
                      replica->usage().node_ran_out() || replica->has_halt()
                          ? "When a node runs out of memory, the jobs without --mem are the first to go."
                          : "Raise --mem, or load less at a time.");
    case Reason::DISK_FULL:
      return SetFault(failure, pb::Fault::STORAGE,
                      "Write less to the node's own disk, or keep fewer checkpoints.");
    case Reason::TIME_LIMIT:
      return SetFault(failure, pb::Fault::CODE,
                      "Raise --time, or go on from a checkpoint with --resume-from.");
    case Reason::HANG:
      return SetFaultForStall(attempt, failure);
    case Reason::SIGNAL:
      return SetFaultForSignal(failure.exit_code() - 128, failure);
    case Reason::LAUNCH_FAILED:
      if (failure.message().find(saves::kBucketOutOfReach) != std::string::npos)
        return SetFault(
            failure, pb::Fault::STORAGE,
            "Check AWS_ENDPOINT_URL, and that the nodes reach it. Then `muster requeue` the job.");
      if (failure.message().find(saves::kFetchingData) != std::string::npos)
        return SetFault(failure, pb::Fault::STORAGE, "`muster storage` says where the files are.");
      if (replica->unreachable().empty())
        return SetFault(failure, pb::Fault::CODE, "Check what it needs on that node.");
      return SetFault(failure, pb::Fault::NETWORK,
                      "Open the job ports between the two; `muster doctor` tests all nodes.");
    default:
      return SetFault(failure, pb::Fault::CODE,
                      Format("`muster logs` with --rank {} has all its output.", failure.rank()));
  }
}

// For a failure in which every rank that failed had only waited. Names the one rank that has left early, if
// there is just one, and else none.
void NameAbsentRank(const RankExits& all, const RankExit& waiter, const pb::Attempt& attempt,
                    pb::Failure& failure) {
  RankExits left;
  for (const pb::Replica& replica : attempt.replicas()) {
    for (const pb::Process& process : replica.processes()) {
      if (replica.role() == waiter.replica->role() && !replica.idle() && process.has_exit_code() &&
          process.exit_code() == 0 && !process.prompted())
        left.push_back({&replica, &process});
    }
  }
  // torchrun reaches this barrier only when all its workers have succeeded.
  const bool has_exited = !left.empty();
  for (const RankExit& each : all) {
    if (!has_exited && each.tail.find("Error waiting on exit barrier") != std::string_view::npos)
      left.push_back(each);
  }
  if (left.size() == 1) {
    Name(left[0], failure);
    failure.set_message(Who(failure) + " exited with code 0 while its peers still needed it");
    // The waiting rank's output is not this one's.
    failure.clear_traceback();
    failure.clear_worker();
    return SetFault(failure, pb::Fault::CODE,
                    "All ranks must make the same collective calls. Give each as many batches.");
  }
  failure.set_message("its ranks gave up waiting for a peer, and none shows an error of its own");
  failure.clear_rank();
  failure.clear_replica();
  failure.clear_node();
  failure.clear_worker();
}

// Some errors tell of a machine only if the job has asked for what it missed.
void ApplySignature(const RankExit& culprit, const pb::Attempt& attempt, pb::Failure& failure) {
  const Signature& signature = *culprit.signature;
  const pb::Replica& replica = *culprit.replica;
  failure.set_signature(signature.name);
  SetFault(failure, signature.fault, signature.advice);
  if (signature.name == "no-gpu" && replica.gpus().empty())
    SetFault(failure, pb::Fault::CODE, "The job has no GPU. Ask for one with --gpus.");
  if (signature.name == "gpu-busy" && std::cmp_greater(replica.procs(), replica.gpus_size()))
    SetFault(failure, pb::Fault::CODE,
             "A GPU in exclusive mode takes one process. Start one for each GPU, with --procs gpu.");
  const std::optional<std::string> peer = PeerIn(culprit.tail, signature);
  if (!peer) return;
  failure.add_link_ends(replica.node());
  const auto other = std::ranges::find(attempt.replicas(), *peer, &pb::Replica::address);
  if (other != attempt.replicas().end() && other->node() != replica.node())
    failure.add_link_ends(other->node());
}

// Null if the cause lies outside the ranks' output.
const RankExit* FindCulprit(const RankExits& all, const pb::Attempt& attempt, pb::Failure& failure) {
  const auto first =
      std::ranges::find(all, failure.rank(), [](const RankExit& each) { return each.process->rank(); });
  const bool is_exit = failure.reason() == Reason::EXIT_CODE || failure.reason() == Reason::SIGNAL;
  if (!is_exit || first == all.end()) return nullptr;
  if (!first->Follows()) return &*first;
  if (const RankExit* own = FirstOwnFault(all)) {
    Name(*own, failure);
    if (own->Failed()) failure.set_exit_code(own->process->exit_code());
    if (own->process->signal() == 0 || !own->Failed()) failure.set_reason(Reason::EXIT_CODE);
    failure.set_message(Who(failure) + (own->Failed() ? Format(" exited with code {}", failure.exit_code())
                                                      : " raised an exception"));
    SetFaultForReason(attempt, failure);
    return own;
  }
  const auto stall = std::ranges::find(attempt.findings(), pb::Finding::STALL, &pb::Finding::kind);
  if (stall == attempt.findings().end() || stall->node().empty()) return &*first;
  PointAt(*stall, attempt, failure);
  failure.set_message(stall->message() + ", and its peers gave up");
  SetFaultForStall(attempt, failure);
  return nullptr;
}

std::string FoldFollowers(const RankExits& all, const pb::Failure& failure) {
  constexpr size_t kListWidth = 60;
  std::map<std::string, std::vector<uint32_t>> by_fate;
  for (const RankExit& each : all) {
    if (failure.has_rank() && each.process->rank() == failure.rank()) continue;
    by_fate[each.Follows()  ? "only followed"
            : each.Failed() ? "failed too"
                            : "had to be stopped"]
        .push_back(each.process->rank());
  }
  std::vector<std::string> parts;
  for (auto& [fate, ranks] : by_fate) {
    std::ranges::sort(ranks);
    parts.push_back(Format("{}ank{} {} {}", parts.empty() ? "R" : "r", ranks.size() > 1 ? "s" : "",
                           Shorten(jobspec::FormatIndices(ranks), kListWidth), fate));
  }
  return parts.empty() ? "" : Join(parts, "; ") + ".";
}

}  // namespace

std::vector<uint32_t> RanksToRead(const pb::Attempt& attempt) {
  constexpr size_t kMostRead = 128;
  std::vector<uint32_t> ranks;
  for (const RankExit& each : ListRankExits(attempt)) {
    if (ranks.size() < kMostRead) ranks.push_back(each.process->rank());
  }
  return ranks;
}

pb::Failure FindCause(pb::Failure failure, const pb::JobSpec& spec, const pb::Attempt& attempt,
                      const Tails& tails, std::span<const Signature> site) {
  RankExits all = ListRankExits(attempt);
  for (RankExit& each : all) {
    if (const auto tail = tails.find(each.process->rank()); tail != tails.end())
      ParseTail(tail->second, site, each);
  }
  SetFaultForReason(attempt, failure);
  const RankExit* culprit = FindCulprit(all, attempt, failure);
  if (culprit != nullptr && culprit->traceback) {
    const Traceback& traceback = *culprit->traceback;
    failure.set_traceback(traceback.text);
    failure.set_exception(traceback.exception);
    if (traceback.worker && traceback.worker != failure.rank()) failure.set_worker(*traceback.worker);
  }
  if (culprit != nullptr && culprit->signature != nullptr) ApplySignature(*culprit, attempt, failure);
  // Alone, its peer was some service.
  const bool is_alone = spec.roles_size() == 1 && spec.roles(0).replicas() == 1;
  if (culprit != nullptr && culprit->Follows() && is_alone) failure.set_fault(pb::Fault::CODE);
  if (culprit != nullptr && culprit->OnlyWaited() && (!is_alone || spec.roles(0).procs() > 1) &&
      spec.roles(0).tasks() == 0)
    NameAbsentRank(all, *culprit, attempt, failure);
  if (failure.reason() != Reason::TIME_LIMIT && all.size() > 1)
    failure.set_followers(FoldFollowers(all, failure));
  return failure;
}

void PointAt(const pb::Finding& stall, const pb::Attempt& attempt, pb::Failure& failure) {
  const auto replica = std::ranges::find_if(attempt.replicas(), [&](const pb::Replica& each) {
    return stall.has_rank() ? stall.rank() - each.first_rank() < each.procs() : each.node() == stall.node();
  });
  if (replica == attempt.replicas().end()) return;
  failure.set_rank(stall.has_rank() ? stall.rank() : replica->first_rank());
  failure.set_replica(replica->name());
  failure.set_node(replica->node());
}

}  // namespace muster::diagnosis
