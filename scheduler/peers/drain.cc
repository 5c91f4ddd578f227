#include "scheduler/peers/drain.h"

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/base/timestamps.h"
#include "filetree/saves/job_state.h"
#include "scheduler/blobs/copy_set_files.h"

namespace muster::scheduler {
namespace {

using Step = core::FilesDrained::Step;

constexpr uint64_t kBytesPerBatch = uint64_t{32} << 20;
constexpr size_t kBlobsPerBatch = 200;
// A save takes its gang's links, so the drain waits for it, but no longer than this.
constexpr int64_t kLongestDelayMicros = int64_t{300} * 1'000'000;

}  // namespace

bool CanBeHad(const blobs::BlobStore& store, const std::string& owner, const pb::FileSet& files) {
  for (const std::string& tree : {files.workspace(), files.checkpoint(), files.output(), files.inherited()}) {
    const auto entries = store.Read(owner, tree);
    if (!entries.ok()) continue;
    for (const auto& [path, entry] : *entries) {
      if (!entry.has_kept() && !std::ranges::all_of(entry.blobs(), [&](const std::string& name) {
            return store.Has(owner, name);
          }))
        return false;
    }
  }
  return true;
}

Drain::Drain(net::Executor& loop, Engine& engine, Blobs& blobs, BlobNodes& nodes, Copies& copies)
    : loop_(loop), engine_(engine), blobs_(blobs), nodes_(nodes), copies_(copies) {
  copies.OnTick([this] { Tick(); });
  blobs.OnRecall([this](uint64_t set, const std::vector<std::string>& names, const Blobs::Done& done) {
    Batch batch{set, {}};
    for (const std::string& name : names) batch.blobs.try_emplace(name);
    Send("", batch, {}, done);
  });
}

void Drain::Tick() {
  std::map<uint64_t, std::vector<const Copies::Set*>> by_job;
  for (const auto& [id, set] : copies_.sets()) by_job[set.record.job()].push_back(&set);
  for (const auto& [id, sets] : by_job) {
    if (jobs_[id].is_draining || loop_.Now() < jobs_[id].next_pass) continue;
    // Other jobs may need the blobs of one that has been removed.
    auto stored = engine_.store().Job(id);
    pb::JobRecord job = stored.ok() ? std::move(*stored) : pb::JobRecord();
    job.set_id(id);
    if (std::vector<pb::CopySet> due = DueSets(job, sets); !due.empty()) Begin(job, std::move(due));
  }
}

std::vector<pb::CopySet> Drain::DueSets(const pb::JobRecord& job,
                                        const std::vector<const Copies::Set*>& sets) const {
  const bool runs = job.has_attempt() && job.attempt().phase() != pb::Attempt::ENDED;
  const int64_t overdue_before = loop_.WallMicros() - kLongestDelayMicros;
  const bool is_overdue =
      std::ranges::any_of(sets, [&](const Copies::Set* set) { return set->made_micros < overdue_before; });
  std::vector<pb::CopySet> due;
  if (runs && !is_overdue && copies_.IsUploading(job.id())) return due;
  const int64_t saved_micros =
      std::max({overdue_before, ToMicros(job.files().saved().time()), ToMicros(job.attempt().placed_at())});
  for (const Copies::Set* set : sets) {
    if (set->record.owner() == sets[0]->record.owner() && (!runs || set->made_micros <= saved_micros))
      due.push_back(set->record);
  }
  return due;
}

void Drain::Begin(const pb::JobRecord& job, std::vector<pb::CopySet> sets) {
  jobs_[job.id()].is_draining = true;
  const std::string owner = sets[0].owner();
  const pb::FileSet files = saves::StateOf(job).saved().files();
  std::set<std::string> trees = {files.workspace(), files.checkpoint(), files.output(), files.inherited()};
  trees.erase("");
  for (const std::string& tree : trees) blobs_.store().CollectorOf(owner).Hold(tree);
  const bool has_dead_sets =
      std::ranges::any_of(sets, [&](const pb::CopySet& set) { return copies_.CountLiving(set) == 0; });
  const auto pass =
      std::make_shared<Pass>(Pass{job.id(), owner, files, Blobs::TreesOf(owner, trees), std::move(sets)});
  blobs_.Run(
      Blobs::Lane::kElsewhere, {owner, job.id()},
      [pass, has_dead_sets](blobs::BlobStore& store) { return MakePlan(store, *pass, has_dead_sets); },
      [this, pass](const Result<Plan>& plan) { Follow(pass, plan); });
}

Result<Drain::Plan> Drain::MakePlan(blobs::BlobStore& store, const Pass& pass, bool has_dead_sets) {
  Plan plan;
  plan.is_whole = !has_dead_sets || CanBeHad(store, pass.owner, pass.files);
  MUSTER_ASSIGN(plan.undrained, store.Undrained(pass.owner, pass.sets));
  if (plan.undrained.empty()) return plan;
  const auto target = store.stores().Activate();
  if (!target.ok()) plan.store = target.error();
  if (target.ok() && store.stores().wanted().url().starts_with("s3://")) plan.bucket = *target;
  return plan;
}

void Drain::Follow(const PassPtr& pass, const Result<Plan>& plan) {
  pass->status = plan.ok() ? plan->store : plan.error();
  if (!plan.ok()) return End(*pass);
  if (!plan->store.ok()) blobs_.SetTrouble(plan->store);
  pass->bucket = plan->bucket;
  pass->is_whole = plan->is_whole;
  // The sets take turns, so that all their nodes send at once.
  std::multimap<size_t, Batch> by_turn;
  for (const pb::CopySet& set : pass->sets) {
    if (!plan->undrained.contains(set.id())) copies_.Forget(set.id());
    if (!plan->undrained.contains(set.id()) || copies_.CountLiving(set) == 0) continue;
    Batch* batch = nullptr;
    uint64_t bytes = 0;
    size_t turn = 0;
    for (const auto& [name, size] : plan->undrained.at(set.id())) {
      if (batch == nullptr || bytes >= kBytesPerBatch || batch->blobs.size() == kBlobsPerBatch) {
        batch = &by_turn.emplace(turn++, Batch{set.id(), {}})->second;
        bytes = 0;
      }
      bytes += batch->blobs[name] = size;
    }
  }
  for (auto& [turn, batch] : by_turn) pass->left.push_back(std::move(batch));
  GoOn(pass);
}

void Drain::GoOn(const PassPtr& pass) {
  const size_t at_once = pass->bucket.empty() ? 3 : 16;
  if (pass->under_way == 0 && (pass->left.empty() || !pass->status.ok())) return End(*pass);
  for (; pass->status.ok() && !pass->left.empty() && pass->under_way < at_once; pass->left.pop_front()) {
    ++pass->under_way;
    Send(pass->bucket, pass->left.front(), {}, [this, pass](const Status& sent) {
      --pass->under_way;
      if (!sent.ok()) pass->status = sent;
      GoOn(pass);
    });
  }
}

void Drain::End(const Pass& pass) {
  const auto is_own = [&](const auto& each) { return each.second.record.job() == pass.job; };
  const auto is_lost = [&](const auto& each) { return is_own(each) && each.second.record.nodes().empty(); };
  const auto is_dead = [&](const auto& each) {
    return is_own(each) && copies_.CountLiving(each.second.record) == 0;
  };
  const bool has_sets = std::ranges::any_of(copies_.sets(), is_own);
  if (!has_sets) {
    copies_.NoteDrain(pass.job, Step::kDone);
  } else if (!pass.is_whole && std::ranges::any_of(copies_.sets(), is_lost)) {
    copies_.NoteDrain(pass.job, Step::kLost);
  } else if (pass.status.ok() && pass.is_whole) {
    copies_.NoteDrain(pass.job, Step::kAdvanced, pass.files);
  }
  blobs_.Release(pass.pinned);
  if (!has_sets) return (void)jobs_.erase(pass.job);
  // The next pass finds that this one's sets are empty.
  const Millis pause = std::chrono::seconds(!pass.status.ok()                              ? 2
                                            : std::ranges::any_of(copies_.sets(), is_dead) ? 5
                                                                                           : 0);
  jobs_[pass.job] = {false, loop_.Now() + pause, pass.status.ok() ? "" : pass.status.error().Line()};
}

void Drain::Send(const std::string& bucket, const Batch& batch, std::set<std::string> tried,
                 const Blobs::Done& done) {
  std::vector<std::string> holders = copies_.ConnectedHolders(batch.set);
  std::erase_if(holders, [&](const std::string& node) { return tried.contains(node); });
  if (holders.empty()) return loop_.Post([done, error = copies_.WhyOutOfReach(batch.set)] { done(error); });
  const bool is_last = holders.size() == 1;
  const std::string node =
      std::ranges::min(holders, {}, [&](const std::string& each) { return sending_[each]; });
  const bool is_direct = !bucket.empty() && loop_.Now() >= no_bucket_until_[node];
  tried.insert(node);
  ++sending_[node];
  const Blobs::Done finish = [=, this](const Status& sent) {
    --sending_[node];
    if (IsMissing(sent)) copies_.DropHolder(batch.set, node);
    sent.ok() || is_last ? done(sent) : Send(bucket, batch, tried, done);
  };
  pb::BlobOrder order;
  order.mutable_send()->set_owner(copies_.sets().at(batch.set).record.owner());
  for (const auto& [name, size] : batch.blobs) order.mutable_send()->add_names(name);
  if (is_direct) return SendToBucket(bucket, batch, node, std::move(order), finish);
  nodes_.Ask(node, std::move(order),
             [finish](const Result<pb::BlobReport>& sent) { finish(sent.ok() ? Status() : sent.error()); });
}

void Drain::SendToBucket(const std::string& bucket, const Batch& batch, const std::string& node,
                         pb::BlobOrder order, const Blobs::Done& done) {
  const Asker asker{order.send().owner(), copies_.sets().at(batch.set).record.job()};
  std::map<std::string, blobs::Stub> stubs;
  for (const auto& [name, size] : batch.blobs) stubs[name] = {bucket, batch.set, size};
  const auto sign = [order = std::move(order),
                     stubs](const blobs::BlobStore& store) mutable -> Result<pb::BlobOrder> {
    for (const auto& [name, stub] : stubs) {
      MUSTER_ASSIGN(*order.mutable_send()->add_urls(),
                    store.stores().SignedUrl("PUT", order.send().owner(), name, stub));
    }
    return std::move(order);
  };
  const auto on_sent = [=, this](const Result<pb::BlobReport>& sent) {
    const auto note = [owner = asker.user, stubs](blobs::BlobStore& store) {
      return store.NoteDrained(owner, stubs);
    };
    if (sent.ok()) return blobs_.Run(Blobs::Lane::kContent, asker, note, done);
    if (sent.error().code != ErrorCode::kFailed) return done(sent.error());
    // If the scheduler reaches the bucket, the fault is the node's.
    blobs_.Run(
        Blobs::Lane::kElsewhere, asker,
        [](const blobs::BlobStore& store) { return store.stores().Activate().ok(); },
        [=, this](bool is_up) {
          if (is_up) no_bucket_until_[node] = loop_.Now() + std::chrono::minutes(5);
          done(sent.error());
        });
  };
  blobs_.Run(Blobs::Lane::kContent, asker, sign, [=, this](Result<pb::BlobOrder> with_urls) {
    with_urls.ok() ? nodes_.Ask(node, std::move(*with_urls), on_sent) : done(with_urls.error());
  });
}

void Drain::Annotate(pb::Job& job) const {
  if (!job.has_files()) return;
  std::set<std::string> nodes;
  std::optional<std::string> warning;
  for (const auto& [id, set] : copies_.sets()) {
    if (set.record.job() != job.number()) continue;
    nodes.insert(set.record.nodes().begin(), set.record.nodes().end());
    if (copies_.CountLiving(set.record) == 0)
      warning = "a part of a save cannot be had: " + copies_.WhyOutOfReach(id).message;
  }
  job.mutable_files()->mutable_draining_from()->Assign(nodes.begin(), nodes.end());
  if (const auto own = jobs_.find(job.number());
      !warning && own != jobs_.end() && !own->second.trouble.empty())
    warning = "its newest files stay on nodes for now: " + own->second.trouble;
  if (warning) job.mutable_files()->add_warnings(Printable(*warning));
}

}  // namespace muster::scheduler
