#include "nodeagent/stage/data_sets.h"

#include <unistd.h>

#include "apiclient/job_files.h"
#include "common/base/format.h"
#include "common/base/text.h"
#include "filetree/stores/bucket_files.h"
#include "filetree/trees/data_set.h"
#include "nodeagent/contract/cache_entry.h"
#include "nodeagent/stage/cached_set.h"
#include "nodeagent/stage/gang_build.h"

namespace muster::stage {
namespace {

using saves::kFetchingData;

constexpr size_t kVersionDigits = 24;
// Long enough for a server to restart. The job holds its nodes meanwhile.
constexpr Millis kBucketPatience = std::chrono::minutes(2);

std::string MountsNote(const StageContext& context) { return context.dir().UserDir() + "/data-mounts"; }

std::string PlaceInWorkspace(const pb::Prepare& prepare, const pb::DataSource& data) {
  const bool stays =
      !prepare.snapshot().empty() && data.source() != prepare.dir() && IsWithin(data.source(), prepare.dir());
  return stays ? data.source().substr(prepare.dir().size() + 1) : "";
}

Error ChangedMeanwhile() {
  return {ErrorCode::kFailed, "it changed while the job's nodes were reading it",
          "submit again once nothing writes there"};
}

std::string VersionOf(const client::JobPart& part) {
  std::string version;
  for (const auto& [path, entry] : part.files.entries)
    version = trees::NameOf(version + entry.SerializeAsString());
  return version;
}

// Brings one source into the cache.
class SetFetcher {
 public:
  SetFetcher(StageContext& context, const pb::DataSource& data)
      : context_(context), data_(data), file_(data.file()) {}

  // `index` is that of the source among the job's.
  Status Run(uint32_t index) {
    if (data_.source().starts_with("s3://")) {
      Status read = FromBucket(index);
      if (read.ok() || read.error().code != ErrorCode::kUnavailable) return read;
      return read.error().At(std::string(saves::kBucketOutOfReach));
    }
    const std::optional<saves::JobSource> of_job = saves::SplitJobSource(data_.source());
    return of_job ? FromJob(index, *of_job) : FromTrees();
  }

  [[nodiscard]] std::string dir() const { return set_.files(); }
  // As in DataSource.
  [[nodiscard]] const std::string& file() const { return file_; }

 private:
  [[nodiscard]] std::string Prefix() const { return std::string(supervisor::kSetPrefix) + data_.id(); }

  Status Enter(const std::string& version) {
    lock_.Close();
    MUSTER_ASSIGN(const std::string entry,
                  context_.HoldCache(Prefix() + (version.empty() ? "" : "-" + version)));
    MUSTER_ASSIGN(lock_, context_.LockCache(entry, kFetchingData));
    set_ = CachedSet(entry);
    return {};
  }

  [[nodiscard]] Status CheckFits(uint64_t bytes) const {
    const uint64_t limit_mib = context_.plan().cache_limit_mib();
    if (bytes <= limit_mib << 20) return {};
    return Error{ErrorCode::kFailed,
                 Format("its {} do not fit in this node's cache of {}", FormatBytes(bytes),
                        FormatMebibytes(limit_mib)),
                 "use a part of it, or have an administrator raise the agents' cache_limit"};
  }

  [[nodiscard]] client::DownloadTarget TargetFor(const trees::Entries& whole) const {
    return {.dir = dir(), .purpose = trees::Purpose::kWorkingCopy, .whole = &whole};
  }

  Status FromTrees() {
    const std::string job = std::to_string(context_.prepare().id().job());
    pb::GetTicketRequest reading;
    reading.set_project(data_.project());
    MUSTER_TRY(Enter(""));
    return set_.Complete(
        {data_.trees().begin(), data_.trees().end()},
        [&](const std::string& tree) {
          return client::ReadTree(context_.client(), job, tree, "", data_.project());
        },
        [&](const trees::Entries& lacking, const trees::Entries& whole) {
          return context_.Fetch(lacking, job, TargetFor(whole), reading, kFetchingData);
        });
  }

  Status FromJob(uint32_t index, const saves::JobSource& source) {
    MUSTER_ASSIGN(const client::JobPart part, client::ListJobPart(context_.client(), source));
    MUSTER_TRY(CheckFits(trees::TotalBytes(part.files.entries)));
    if (!part.files.unfinished.empty() && context_.prepare().id().position() == 0)
      context_.Note(
          Format("{} of {} may be half written", Quoted(*part.files.unfinished.begin()), data_.source()));
    file_ = part.file;
    const std::string version = VersionOf(part);
    // With `--dependency after:`, the job may still be saving.
    context_.AddCheck([&context = context_, source, version]() -> Status {
      MUSTER_ASSIGN(const client::JobPart now, client::ListJobPart(context.client(), source));
      return VersionOf(now) == version ? Status() : Error{ErrorCode::kConflict, "its data has changed"};
    });
    MUSTER_ASSIGN(GangBuild gang, GangBuild::Join(context_, index, "", {version}, kFetchingData));
    gang.Announce(version, "", [] { return Invalid("each node fetches its own"); });
    if (!gang.leads() && version != gang.result().identity()) return ChangedMeanwhile();
    MUSTER_TRY(Enter(version.substr(0, kVersionDigits)));
    const auto fetch = [&](const trees::Entries& lacking, const trees::Entries& whole) -> Status {
      client::JobFiles shared{.shared_dir = part.files.shared_dir};
      trees::Entries stored;
      for (const auto& [path, entry] : lacking)
        (entry.own_path().empty() ? stored : shared.entries)[path] = entry;
      MUSTER_TRY(client::FetchJobFiles(
          context_.client(), part.job, shared, dir(),
          [&](const std::string&, const auto& work) { return work(context_.MeterFor(kFetchingData)); }));
      return context_.Fetch(stored, part.job.id(), TargetFor(whole), {}, kFetchingData);
    };
    return set_.Complete({version}, [&](const std::string&) { return part.files.entries; }, fetch);
  }

  Status FromBucket(uint32_t index) {
    std::vector<std::string> versions;
    for (const std::string& entry : NamesIn(context_.CacheDir())) {
      if (entry.starts_with(Prefix() + "-") &&
          Exists(Resolve(context_.CacheDir(), entry) + supervisor::kBuiltMark))
        versions.push_back(entry.substr(Prefix().size() + 1));
    }
    MUSTER_ASSIGN(GangBuild gang, GangBuild::Join(context_, index, "", versions, kFetchingData));
    const auto announce = [&](const std::string& version) {
      gang.Announce(version, file_, [set = set_]() -> Result<GangBuild::Files> {
        MUSTER_ASSIGN(trees::Entries entries, set.Entries());
        return GangBuild::Files{set.files(), std::move(entries)};
      });
      return Status();
    };
    if (!gang.leads() && FollowLeader(gang).ok()) return announce(gang.result().identity());
    const Environment environment = supervisor::SetupEnvironment(context_.dir(), context_.plan(), {});
    const stores::Retrying retrying{
        kBucketPatience, [this](const Error& error) {
          context_.ShowProgress(kFetchingData, "", Printable("waiting for the bucket: " + error.message));
        }};
    MUSTER_ASSIGN(const stores::BucketFiles objects,
                  stores::BucketFiles::List(data_.source(), environment, retrying));
    const std::string version = objects.Version().substr(0, kVersionDigits);
    if (!gang.leads() && version != gang.result().identity()) return ChangedMeanwhile();
    MUSTER_TRY(CheckFits(objects.bytes()));
    file_ = objects.only_object();
    MUSTER_TRY(Enter(version));
    if (!CheckCached().ok()) MUSTER_TRY(Download(objects));
    return announce(version);
  }

  [[nodiscard]] Status CheckCached() const {
    const auto lacking = [](const auto&...) {
      return Error{ErrorCode::kNotFound, "the cache lacks some of it"};
    };
    const std::vector<std::string> trees = set_.Trees();
    return trees.empty() ? lacking() : set_.Complete(trees, lacking, lacking);
  }

  Status FollowLeader(GangBuild& gang) {
    file_ = gang.result().about();
    MUSTER_TRY(Enter(gang.result().identity()));
    if (Status cached = CheckCached(); cached.ok() || gang.result().trees().empty()) return cached;
    return set_.Complete({gang.result().trees().begin(), gang.result().trees().end()},
                         std::bind_front(&GangBuild::ReadTree, &gang),
                         [&](const trees::Entries& lacking, const trees::Entries& whole) {
                           return gang.Fetch(lacking, TargetFor(whole));
                         });
  }

  Status Download(const stores::BucketFiles& objects) {
    // A job may be reading what is intact of an earlier copy, so the files take their places one by one.
    const std::string draft = DirName(dir()) + "/draft";
    MUSTER_TRY(RemoveTree(draft));
    MUSTER_TRY(objects.Download(draft, context_.MeterFor(kFetchingData)));
    MUSTER_ASSIGN(trees::Entries all,
                  trees::ReadDataSet(draft, {}, UINT64_MAX, context_.MeterFor("reading its data")));
    std::vector<std::string> trees;
    for (const trees::Entries& entries : trees::CutIntoTrees(std::move(all))) {
      MUSTER_ASSIGN(const trees::Encoded tree, trees::Encode(entries));
      MUSTER_TRY(set_.Remember(trees.emplace_back(tree.name), entries));
    }
    const auto move_in = [&](const trees::Entries& lacking, const trees::Entries&) -> Status {
      for (const auto& [path, entry] : lacking) {
        const std::string to = Resolve(dir(), path);
        if (entry.kind() == pb::FileEntry::DIRECTORY) MUSTER_TRY(MakeDirs(to, 0755));
        if (entry.kind() == pb::FileEntry::FILE && rename(Resolve(draft, path).c_str(), to.c_str()) != 0)
          return SystemError("cannot write " + Quoted(to));
      }
      return {};
    };
    MUSTER_TRY(set_.Complete(
        trees, [](const std::string&) { return Invalid("its list of files is damaged"); }, move_in));
    return RemoveTree(draft);
  }

  StageContext& context_;
  const pb::DataSource& data_;
  std::string file_;
  CachedSet set_{""};
  Fd lock_;
};

// `target` is below the folder `user`, and `seen` is where the job sees that. A container's mount goes into
// `for_containers` only, and a process's is made at once.
Status Show(StageContext& context, const std::string& source, const std::string& target,
            const std::string& seen, pb::Container& for_containers) {
  const std::string place = Resolve(context.dir().UserDir(), target);
  MUSTER_TRY(MakeDirs(IsDirectory(source) ? place : DirName(place), 0777));
  if (!IsDirectory(source)) MUSTER_TRY(WriteFile(place, ""));
  pb::StageReport request;
  request.mutable_show_data()->set_source(source.substr(context.CacheDir().size() + 1));
  request.mutable_show_data()->set_target(target);
  if (!context.prepare().has_container()) context.Report(request);
  if (context.prepare().has_container() || StageContext::AwaitOrder().attached().failed().empty()) {
    pb::Mount& mount = *for_containers.add_mounts();
    mount.set_source(source);
    mount.set_target(seen);
    mount.set_read_only(true);
    return {};
  }
  context.Note(Quoted(seen) +
               " is a link, as this node cannot mount it read-only; what the job writes there is not kept");
  MUSTER_TRY(RemoveTree(place));
  return symlink(source.c_str(), place.c_str()) == 0 ? Status() : SystemError("cannot make " + Quoted(place));
}

}  // namespace

Status StageData(StageContext& context, pb::ExecEnvironment& exec_env) {
  const pb::Prepare& prepare = context.prepare();
  pb::Container for_containers;
  std::vector<std::tuple<std::string, std::string>> in_place;
  for (int index = 0; index < prepare.data_size(); ++index) {
    const pb::DataSource& data = prepare.data(index);
    SetFetcher fetcher(context, data);
    if (const Status fetched = fetcher.Run(index); !fetched.ok())
      return Error{ErrorCode::kFailed, fetched.error().message, fetched.error().hint}.At("data " +
                                                                                         data.name());
    const std::string seen = Resolve(context.plan().seen_user_dir(), "data/" + data.name());
    const std::string file = fetcher.file().empty() ? "" : "/" + fetcher.file();
    MUSTER_TRY(Show(context, fetcher.dir(), "data/" + data.name(), seen, for_containers));
    (*exec_env.mutable_data_variables())["MUSTER_DATA_" + Upper(data.name())] = seen + file;
    if (const std::string place = PlaceInWorkspace(prepare, data); !place.empty())
      in_place.emplace_back(place, fetcher.dir() + file);
  }
  // Of two sources that lie within each other, the outer one has both.
  std::ranges::sort(in_place);
  std::vector<std::string> shown;
  for (const auto& [place, source] : in_place) {
    const std::string seen = Resolve(context.plan().seen_workspace(), place);
    if (std::ranges::any_of(shown, std::bind_front(IsWithin, seen))) continue;
    MUSTER_TRY(Show(context, source, BaseName(WorkspaceDir("")) + "/" + place, shown.emplace_back(seen),
                    for_containers));
  }
  return prepare.data().empty() ? Status()
                                : WriteFile(MountsNote(context), for_containers.SerializeAsString());
}

Result<std::vector<pb::Mount>> DataMounts(const StageContext& context) {
  MUSTER_ASSIGN(const std::string bytes, context.prepare().data().empty()
                                             ? std::string()
                                             : ReadFile(MountsNote(context), size_t{1} << 20));
  pb::Container noted;
  if (!noted.ParseFromString(bytes)) return Invalid(MountsNote(context) + " is damaged");
  return std::vector(noted.mounts().begin(), noted.mounts().end());
}

std::vector<std::string> DataInWorkspace(const pb::Prepare& prepare) {
  std::vector<std::string> places;
  for (const pb::DataSource& data : prepare.data()) places.push_back(PlaceInWorkspace(prepare, data));
  std::erase(places, "");
  return places;
}

}  // namespace muster::stage
