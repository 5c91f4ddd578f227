#include "scheduler/api/storage_api.h"

#include <climits>

#include "common/base/timestamps.h"
#include "jobspec/model/data.h"
#include "jobspec/model/limits.h"
#include "scheduler/blobs/copy_set_files.h"
#include "scheduler/data/data_sources.h"
#include "scheduler/store/references.h"

namespace muster::scheduler {
namespace {

constexpr int64_t kMaxDataSetsPerUser = 1000;
constexpr size_t kListedJobsPerOwner = 100;

Status CheckMayChange(const Caller& caller, const pb::DataSet& set) {
  if (set.project().empty() || caller.MayAccess(set.user(), set.last_job())) return {};
  return Error{ErrorCode::kDenied,
               Format("the data set {}/{} is {}'s", set.project(), set.name(), set.user()),
               "only its owner and administrators may replace or remove it"};
}

Status StoreDataSet(const StorageCall& call, const pb::DataSet& set) {
  MUSTER_ASSIGN(const std::vector<pb::DataSet> all, call.services.engine.store().DataSets());
  const auto earlier = call.services.engine.store().DataSet(store::OwnerOf(set), set.name());
  if (earlier.ok()) MUSTER_TRY(CheckMayChange(call.caller, *earlier));
  if (!earlier.ok() && std::ranges::count(all, set.user(), &pb::DataSet::user) >= kMaxDataSetsPerUser)
    return Error{ErrorCode::kTooLarge, Format("you have the limit of {} data sets", kMaxDataSetsPerUser),
                 "remove some with `muster data rm`"};
  pb::Record record;
  *record.mutable_data_set() = set;
  call.services.engine.Stage(std::move(record));
  return {};
}

// By job: what nodes keep for it.
std::map<uint64_t, pb::Storage::Job> JobsOnNodes(const Copies& copies) {
  std::map<uint64_t, pb::Storage::Job> jobs;
  for (const auto& [id, set] : copies.sets()) {
    pb::Storage::Job& job = jobs[set.record.job()];
    job.set_user(set.record.owner());
    job.set_on_nodes_bytes(job.on_nodes_bytes() + blobs::BytesOf(set.record));
    if (copies.CountLiving(set.record) < 2) job.set_lacks_second_copy(true);
    for (const std::string& node : set.record.nodes()) {
      if (std::ranges::count(job.nodes(), node) == 0) job.add_nodes(node);
    }
  }
  return jobs;
}

Status AddOwner(const blobs::BlobStore& blobs, const store::Store& store, const std::string& owner,
                const Caller& caller, const std::map<uint64_t, pb::Storage::Job>& on_nodes,
                pb::Storage& storage) {
  std::map<uint64_t, uint64_t> sizes;
  pb::Storage::Owner& entry = *storage.add_owners();
  MUSTER_TRY(blobs.CollectorOf(owner).Inspect([&](const blobs::BlobUses& uses) {
    sizes = uses.Largest(kListedJobsPerOwner);
    entry.set_bytes(uses.bytes() - uses.UnusedBytes());
  }));
  entry.set_name(owner);
  entry.set_quota_bytes(blobs.settings().quota_bytes);
  for (const auto& [id, job] : on_nodes) {
    if (job.user() == owner) sizes.try_emplace(id, job.on_nodes_bytes());
  }
  for (const auto& [id, bytes] : sizes) {
    // The other referrers are data sets and experiments.
    const auto record = store.Job(id);
    if (!record.ok() || !caller.MayAccess(*record)) continue;
    pb::Storage::Job& job = *storage.add_jobs() =
        on_nodes.contains(id) ? on_nodes.at(id) : pb::Storage::Job();
    job.set_id(core::LabelOf(*record));
    job.set_user(owner);
    job.set_name(record->spec().name());
    job.set_bytes(bytes);
    for (const std::string& node : record->files().saved().files().nodes()) {
      job.set_lacks_second_copy(true);
      if (std::ranges::count(job.nodes(), node) == 0) job.add_nodes(node);
    }
  }
  return {};
}

}  // namespace

Status PutDataSet(const StorageCall& call, const pb::PutDataSetRequest& request,
                  const Reply<pb::DataSet>& reply) {
  pb::DataSet set = request.data_set();
  MUSTER_TRY(jobspec::CheckDataSetName(set.name()));
  MUSTER_TRY(call.services.engine.disk().CheckRoom());
  MUSTER_ASSIGN(const std::string owner, OwnerFor(call.services.engine, call.caller, set.project()));
  if (set.trees().empty() || set.trees_size() > jobspec::kMaxTreesOfData)
    return Invalid(Format("a data set has 1 to {} trees", jobspec::kMaxTreesOfData));
  if (set.file().size() > NAME_MAX || set.file().find('/') != std::string::npos)
    return Invalid("`file` is no name of a file");
  set.set_user(call.caller.user);
  set.set_source(Shorten(Printable(set.source()), jobspec::kMaxPathBytes));
  set.set_last_job(call.services.engine.uncommitted().cluster.last_job());
  set.set_referrer(std::stoull(trees::NameOf(set.name()).substr(0, 15), nullptr, 16) | uint64_t{1} << 63);
  *set.mutable_stored_at() = ToTimestamp(call.services.loop.WallMicros());
  call.services.blobs.WithTrees(
      {call.caller.user, call.caller.job}, Blobs::TreesOf(owner, set.trees()),
      [call, set, reply](const Status& whole) {
        const Status stored = whole.ok() ? StoreDataSet(call, set) : whole;
        if (const Status replied =
                ReplyAfterCommit(call, stored.ok() ? Result<pb::DataSet>(set) : stored.error(), reply);
            !replied.ok())
          reply(replied.error());
      });
  return {};
}

Status ListDataSets(const StorageCall& call, const pb::ListDataSetsRequest& /*request*/,
                    const Reply<pb::ListDataSetsResponse>& reply) {
  const Engine& engine = call.services.engine;
  MUSTER_ASSIGN(const std::vector<pb::DataSet> sets,
                call.caller.admin ? engine.store().DataSets() : DataSetsFor(engine, call.caller));
  pb::ListDataSetsResponse response;
  response.mutable_data_sets()->Assign(sets.begin(), sets.end());
  reply(std::move(response));
  return {};
}

Status RemoveDataSet(const StorageCall& call, const pb::RemoveDataSetRequest& request,
                     const Reply<pb::DataSet>& reply) {
  Engine& engine = call.services.engine;
  auto set = FindDataSet(engine, call.caller, request.name());
  // An administrator names another user's own set as USER/NAME.
  if (const auto parts = Split(request.name(), '/');
      IsMissing(set) && call.caller.admin && parts.size() == 2) {
    if (auto other = engine.store().DataSet(std::string(parts[0]), std::string(parts[1])); other.ok())
      set = std::move(other);
  }
  MUSTER_TRY(set);
  MUSTER_TRY(CheckMayChange(call.caller, *set));
  if (set->user() != call.caller.user)
    Audit(engine, call.caller, {"data.remove", set->name(), "", set->user()});
  pb::Record record;
  *record.mutable_data_set_removed() = *set;
  engine.Stage(std::move(record));
  return ReplyAfterCommit(call, std::move(set), reply);
}

Status GetStorage(const StorageCall& call, const pb::GetStorageRequest& request,
                  const Reply<pb::Storage>& reply) {
  if (!request.user().empty() && request.user() != call.caller.user && !call.caller.admin)
    return Error{ErrorCode::kDenied, "only an administrator may see what another user stores"};
  Blobs& blobs = call.services.blobs;
  const std::map<uint64_t, pb::Storage::Job> on_nodes = JobsOnNodes(call.services.copies);
  pb::Storage storage;
  pb::Storage::FileStore& file_store = *storage.mutable_file_store();
  const std::string url = blobs.store().stores().wanted().url();
  file_store.set_url(url.empty() ? blobs.store().settings().dir : url);
  file_store.set_trouble(Printable(blobs.trouble().empty() && call.caller.admin ? blobs.store().mover().loss()
                                                                                : blobs.trouble()));
  file_store.set_is_counted(blobs.store().knows_all_moves());
  file_store.set_moving_bytes(blobs.store().mover().waiting_bytes());
  for (const auto& [id, job] : on_nodes)
    file_store.set_on_nodes_bytes(file_store.on_nodes_bytes() + job.on_nodes_bytes());
  if (request.brief()) {
    reply(std::move(storage));
    return {};
  }
  std::set<std::string> visible = {call.caller.user};
  MUSTER_ASSIGN(const std::vector<pb::DataSet> sets, DataSetsFor(call.services.engine, call.caller));
  for (const pb::DataSet& set : sets) visible.insert(store::OwnerOf(set));
  const auto gather =
      [storage, on_nodes, visible, user = request.user(), caller = call.caller,
       &store = call.services.engine.store()](const blobs::BlobStore& stored) mutable -> Result<pb::Storage> {
    for (const std::string& owner : stored.Owners()) {
      if (user.empty() ? caller.admin || visible.contains(owner) : owner == user)
        MUSTER_TRY(AddOwner(stored, store, owner, caller, on_nodes, storage));
    }
    std::sort(storage.mutable_jobs()->pointer_begin(), storage.mutable_jobs()->pointer_end(),
              [](const auto* one, const auto* other) {
                return std::pair(!one->nodes().empty(), one->bytes()) >
                       std::pair(!other->nodes().empty(), other->bytes());
              });
    return std::move(storage);
  };
  blobs.Run(Blobs::Lane::kElsewhere, {call.caller.user, call.caller.job}, gather, reply);
  return {};
}

}  // namespace muster::scheduler
