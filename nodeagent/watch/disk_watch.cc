#include "nodeagent/watch/disk_watch.h"

#include <sys/stat.h>
#include <sys/statvfs.h>

#include <algorithm>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/logging/logging.h"
#include "nodeagent/contract/exec_environment.h"
#include "nodeagent/launch/caches.h"
#include "nodeagent/watch/unlinked_files.h"

namespace muster::agent {
namespace {

constexpr std::chrono::seconds kRecent = std::chrono::minutes(5);
// A writer is stopped when the disk would be full within this time.
constexpr uint64_t kWarningSeconds = 4;
// A replica that is stopped has ended by then, and its files are deleted.
constexpr Millis kTimeToFree = std::chrono::seconds(5);

dev_t DeviceOf(const std::string& path) {
  struct stat status{};
  stat(path.c_str(), &status);
  return status.st_dev;
}

}  // namespace

struct DiskWatch::Survey {
  struct Item {
    std::string user;
    std::string path;
    // The replica that the path belongs to. Empty for a cache, or for files that were kept.
    std::string replica = {};
    pid_t supervisor = 0;
  };

  std::string path;
  // Empty if the caches are on another disk.
  std::string cache_dir;
  std::string kept_dir;
  uint64_t low = 0;
  uint64_t critical = 0;
  // Less than this, written lately, does not make a user the cause.
  uint64_t least_blamed = 0;
  std::vector<Item> items = {};
};

struct DiskWatch::Finding {
  std::map<std::string, uint64_t> evicted;
  std::string heaviest_user;
  // Who is filling the disk, how much they have written lately, and by replica; "" stands for their cache.
  std::string culprit;
  uint64_t written = 0;
  std::map<std::string, uint64_t> written_by;
};

DiskWatch::DiskWatch(net::EventLoop& loop, Replicas& replicas, const Replicas::NodeContext& node,
                     std::function<void(uint64_t)> evict_blobs,
                     std::function<void(const std::string&)> notify)
    : loop_(loop),
      replicas_(replicas),
      node_(node),
      evict_blobs_(std::move(evict_blobs)),
      notify_(std::move(notify)),
      timer_(loop) {
  const bool is_one_disk = DeviceOf(node.dir) == DeviceOf(node.cache_dir);
  disks_.push_back({node.dir, true, is_one_disk});
  if (!is_one_disk) disks_.push_back({node.cache_dir, false, true});
}

void DiskWatch::Look() {
  std::erase_if(halted_, [&](const std::string& key) { return replicas_.Find(key) == nullptr; });
  for (Disk& disk : disks_) LookAt(disk);
  timer_.Start(Millis(replicas_.all().empty() ? 500 : 100), [this] { Look(); });
}

void DiskWatch::LookAt(Disk& disk) {
  struct statvfs about{};
  if (statvfs(disk.path.c_str(), &about) != 0) return;
  const uint64_t free = about.f_bavail * about.f_frsize;
  const uint64_t size = about.f_blocks * about.f_frsize;
  const Millis now = loop_.Now();
  while (disk.history.size() > 1 && disk.history.front().first < now - kRecent) disk.history.pop_front();
  const auto [then, free_then] = disk.history.empty() ? std::pair(now, free) : disk.history.back();
  const uint64_t per_second =
      (std::max(free_then, free) - free) * 1000 / std::max(now - then, Millis(100)).count();
  if (disk.history.empty() || now - then >= std::chrono::seconds(1)) disk.history.emplace_back(now, free);
  const uint64_t reserve = node_.disk_reserve_mib << 20;
  const uint64_t critical = std::max(reserve, std::min(reserve + kWarningSeconds * per_second, size / 10));
  const uint64_t low = std::max(2 * critical, std::min(size / 20, uint64_t{10} << 30));
  if (free >= low) return disk.heaviest_user.clear();
  const bool is_urgent = free < critical && free < disk.free_when_measured;
  const Millis pause =
      is_urgent ? Millis(0) : std::max<Millis>(std::chrono::seconds(1), 10 * disk.measuring_took);
  if (disk.is_being_measured || now < disk.measured_at + pause) return;
  disk.is_being_measured = true;
  disk.free_when_measured = free;
  Survey survey = PlanSurvey(disk, low, critical);
  const uint64_t most_free =
      std::ranges::max(disk.history, {}, [](const auto& each) { return each.second; }).second;
  survey.least_blamed = std::max(reserve, (std::max(most_free, free) - free) / 4);
  net::RunOn(
      worker_, loop_,
      [this, survey, wanted = disk.has_replicas ? low - free : 0] {
        if (wanted > 0) evict_blobs_(wanted);
        return Measure(survey);
      },
      [this, &disk, now](const Finding& finding) {
        disk.is_being_measured = false;
        disk.measured_at = loop_.Now();
        disk.measuring_took = disk.measured_at - now;
        Act(disk, finding);
      });
}

DiskWatch::Survey DiskWatch::PlanSurvey(const Disk& disk, uint64_t low, uint64_t critical) const {
  Survey survey{disk.path, disk.has_caches ? node_.cache_dir : "",
                disk.has_replicas ? DirName(node_.dir) + "/kept" : "", low, critical};
  std::set<std::string> users;
  for (const auto& [key, replica] : replicas_.all()) {
    // The folder `user` may be a link to where it has been moved.
    if (disk.has_replicas)
      survey.items.push_back({replica->user(), replica->dir().UserDir() + "/.", key,
                              static_cast<pid_t>(replica->report().status().supervisor_pid())});
    if (disk.has_caches && users.insert(replica->user()).second)
      survey.items.push_back({replica->user(), supervisor::UserCacheDir(node_.cache_dir, replica->user())});
  }
  return survey;
}

DiskWatch::Finding DiskWatch::Measure(const Survey& survey) {
  Finding finding;
  const auto free_now = [&] {
    const auto free = FreeBytes(survey.path);
    return free.ok() ? *free : UINT64_MAX;
  };
  if (const uint64_t free = free_now(); !survey.cache_dir.empty() && free < survey.low) {
    auto evicted = EvictFromCaches(survey.cache_dir, survey.low - free);
    if (evicted.ok()) finding.evicted = std::move(*evicted);
    if (!evicted.ok()) log::Warn("{}", evicted.error().Line());
  }
  if (free_now() >= survey.critical) return finding;
  std::map<std::string, uint64_t> held;
  std::map<std::string, std::map<std::string, uint64_t>> written;
  const time_t since = time(nullptr) - kRecent.count();
  std::vector<pid_t> supervisors;
  for (const Survey::Item& item : survey.items) {
    if (item.supervisor != 0) supervisors.push_back(item.supervisor);
  }
  std::map<pid_t, TreeUsage> unlinked = MeasureUnlinkedFiles(supervisors, DeviceOf(survey.path), since);
  for (const Survey::Item& item : survey.items) {
    for (const TreeUsage& usage : {MeasureTree(item.path, since), unlinked[item.supervisor]}) {
      held[item.user] += usage.bytes;
      written[item.user][item.replica] += usage.recent_bytes;
    }
  }
  for (const std::string& name :
       survey.kept_dir.empty() ? std::vector<std::string>() : NamesIn(survey.kept_dir))
    held[name.substr(name.find('@') + 1)] += MeasureTree(Resolve(survey.kept_dir, name)).bytes;
  const auto heaviest = std::ranges::max_element(held, {}, [](const auto& entry) { return entry.second; });
  if (heaviest != held.end() && heaviest->second >= survey.least_blamed)
    finding.heaviest_user = heaviest->first;
  for (const auto& [user, by_replica] : written) {
    uint64_t sum = 0;
    for (const auto& [replica, bytes] : by_replica) sum += bytes;
    if (sum < std::max(survey.least_blamed, finding.written)) continue;
    std::tie(finding.culprit, finding.written, finding.written_by) = std::tie(user, sum, by_replica);
  }
  return finding;
}

void DiskWatch::Act(Disk& disk, const Finding& finding) {
  disk.heaviest_user = Printable(finding.heaviest_user);
  for (const auto& [user, bytes] : finding.evicted)
    notify_(
        Format("its disk is nearly full, so {} of the cache of {} were evicted", FormatBytes(bytes), user));
  // Those that have been stopped are about to give their space back.
  const bool awaits_space =
      loop_.Now() < halted_until_ && disk.free_when_measured > (node_.disk_reserve_mib << 20) / 2;
  if (finding.culprit.empty() || awaits_space) return;
  const auto share_of = [&](const std::string& key) {
    return finding.written_by.contains(key) ? finding.written_by.at(key) : 0;
  };
  uint64_t largest = 0;
  for (const auto& [key, bytes] : finding.written_by) largest = std::max(largest, bytes);
  // The cache can be emptied only once none of the user's replicas holds it.
  const bool is_in_cache = share_of("") == largest;
  for (const auto& [key, replica] : replicas_.all()) {
    if (replica->user() != finding.culprit || replica->has_ended() ||
        (!is_in_cache && 2 * share_of(key) < largest) || !halted_.insert(key).second)
      continue;
    const std::string what =
        Format("{} wrote {} to the node's disk within {}{}", finding.culprit, FormatBytes(finding.written),
               FormatDuration(kRecent), is_in_cache ? ", mostly to the cache" : "");
    halted_until_ = loop_.Now() + kTimeToFree;
    replica->Halt(pb::Reason::DISK_FULL, Printable(what) + ", and it is nearly full");
    notify_(Format("its disk is nearly full, so job {} was stopped: {}", replica->report().id().job(), what));
  }
}

}  // namespace muster::agent
