#include "nodeagent/supervisor/observer.h"

#include <algorithm>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/base/timestamps.h"
#include "common/os/files.h"
#include "nodeagent/contract/descendants.h"
#include "nodeagent/contract/packages.h"

namespace muster::supervisor {
namespace {

constexpr auto kObserveInterval = std::chrono::seconds(1);

std::string DescribeDrift(const pb::Pins& pins, const Software& now) {
  constexpr size_t kMostNamed = 5;
  const auto& packages = now.built.empty() ? now.packages : now.built;
  std::vector<std::string> changes;
  if (!pins.image_digest().empty() && pins.image_digest() != now.image_digest)
    changes.emplace_back("the image");
  for (const auto& [name, version] : std::map(pins.packages().begin(), pins.packages().end())) {
    const auto found = packages.find(name);
    if (found != packages.end() && found->second == version) continue;
    changes.push_back(
        Format("{} ({}, not {})", name, found == packages.end() ? "missing" : found->second, version));
  }
  if (changes.empty()) return "";
  const std::string more =
      changes.size() > kMostNamed ? Format(" and {} more", changes.size() - kMostNamed) : "";
  changes.resize(std::min(changes.size(), kMostNamed));
  return Format("this is not the software of job {}: {}{}", pins.job(), Join(changes, ", "), more);
}

}  // namespace

class Observer::Looker {
 public:
  Looker(const JobUser& job_user, Subject subject)
      : job_user_(job_user),
        subject_(std::move(subject)),
        files_(subject_.roots, WallMicros()),
        packages_(subject_.locate) {}

  void Look(bool is_last) {
    const Clock::time_point now = Clock::now();
    const bool searches = is_last || now >= next_search_;
    const std::vector<ProcessFacts> living =
        searches && !is_last ? OwnDescendants({}) : std::vector<ProcessFacts>();
    constexpr size_t kMostPids = 100'000;
    for (const ProcessFacts& process : living) {
      if (pids.size() < kMostPids) pids.insert(process.pid);
    }
    (void)job_user_.AsUser([&] {
      // No logger starts within a second, so a short job is spared the search of a shared directory.
      if (searches) files_.Search(now - began_ < kObserveInterval ? std::set<pid_t>() : pids);
      if (searches) FindSoftware(living, is_last);
      // Searches become rarer as the job goes on, and take at most a fiftieth of the time.
      if (searches)
        next_search_ =
            now + std::max(50 * (Clock::now() - now),
                           std::min<Clock::duration>((now - began_) / 8, std::chrono::seconds(30)));
      news.lines += files_.ReadMore(is_last);
      return Status();
    });
  }

  std::set<pid_t> pids;
  News news;

 private:
  // A script may activate another environment than the one on its PATH, and may run several Pythons. The one
  // that has worked the most counts.
  void FindSoftware(std::vector<ProcessFacts> living, bool is_last) {
    bool is_new = !software_;
    if (is_new) {
      built_ = ListAsBuilt();
      if (!packages_.Expect(subject_.program, subject_.environment, subject_.work_dir) && !built_.empty())
        packages_.Expect(subject_.built_env + "/bin/python", {}, "/");
    }
    std::ranges::sort(living, std::greater(), &ProcessFacts::cpu_ms);
    for (const ProcessFacts& process : living) {
      if (process.cpu_ms < python_.cpu_ms) break;
      if (process.pid != python_.pid && !packages_.Examine(process.pid)) continue;
      is_new |= process.pid != python_.pid;
      python_ = process;
      break;
    }
    // Nobody but the job changes an environment of its own.
    if (is_new || (is_last && !built_.empty())) ListAgain();
    const bool is_known = is_last || !software_->packages.empty() || subject_.pins.packages().empty();
    if (is_known && !std::exchange(has_compared_, true)) news.note = DescribeDrift(subject_.pins, *software_);
  }

  void ListAgain() {
    Software found{subject_.image_digest, packages_.List()};
    // Its container may be gone.
    if (software_ && found.packages.empty()) return;
    if (found.packages != built_) found.built = built_;
    if (found != software_.value_or(Software())) news.lines += ToLines(found);
    software_ = std::move(found);
  }

  [[nodiscard]] std::map<std::string, std::string> ListAsBuilt() const {
    if (subject_.built_env.empty()) return {};
    PackageFinder finder([this](const std::string& seen) {
      return IsWithin(seen, subject_.built_env) && Exists(subject_.built_env) ? seen : subject_.locate(seen);
    });
    finder.Expect(subject_.built_env + "/bin/python", subject_.environment, "/");
    return finder.List();
  }

  const JobUser& job_user_;
  Subject subject_;
  LoggerFiles files_;
  PackageFinder packages_;
  std::optional<Software> software_;
  std::map<std::string, std::string> built_;
  ProcessFacts python_;
  bool has_compared_ = false;
  Clock::time_point began_ = Clock::now();
  Clock::time_point next_search_;
};

Observer::Observer(const JobUser& job_user, Subject subject)
    : looker_(std::make_shared<Looker>(job_user, std::move(subject))),
      next_look_(Clock::now() + kObserveInterval) {}

void Observer::AddProcess(pid_t pid) { looker_->pids.insert(pid); }

Observer::News Observer::Take(bool is_last) {
  next_look_ = Clock::now() + kObserveInterval;
  if (!thread_) {
    auto started = FileThread::Start();
    if (!started.ok()) return {};
    thread_ = std::move(*started);
  }
  // The patience is short, since the end of a job must not wait for a disk that hangs.
  bool is_idle = thread_->AwaitIdle(is_last ? std::chrono::seconds(1) : Millis(0));
  if (is_idle && is_last) {
    thread_->Post([looker = looker_] { looker->Look(true); });
    is_idle = thread_->AwaitIdle(std::chrono::seconds(5));
  }
  if (!is_idle)
    return {.note =
                is_last ? "the end of its loggers' files is not read, as their disk does not answer" : ""};
  News news = std::exchange(looker_->news, {});
  if (!is_last) thread_->Post([looker = looker_] { looker->Look(false); });
  return news;
}

}  // namespace muster::supervisor
