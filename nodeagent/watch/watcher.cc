#include "nodeagent/watch/watcher.h"

#include <sys/stat.h>

#include <future>

#include "nodeagent/launch/link_probe.h"
#include "nodeagent/watch/stack.h"

namespace muster::agent {
namespace {

uint64_t SizeOfFile(const std::string& path) {
  struct stat file{};
  return lstat(path.c_str(), &file) == 0 ? file.st_size : 0;
}

uint64_t OutputBytes(const supervisor::ReplicaDir& dir) {
  uint64_t bytes = 0;
  const auto names = ListDir(dir.path());
  for (const std::string& name : names.ok() ? *names : std::vector<std::string>()) {
    if (name.starts_with("log-")) bytes += SizeOfFile(Resolve(dir.path(), name));
  }
  return bytes;
}

pb::Inspection InspectNow(const pb::Inspect& order, const std::set<pid_t>& supervisors,
                          const std::string& py_spy) {
  constexpr size_t kAtOnce = 8;
  const std::vector<LinkProbe> probes(order.peers().begin(), order.peers().end());
  // Never from a job's PATH: it runs with the agent's rights.
  const auto program = FindProgram(py_spy, GetEnv("PATH") + ":" + kDefaultPath, "/");
  const std::string path = program.ok() && py_spy != "off" ? *program : "";
  std::vector<ProcessScan::Worker> workers;
  ProcessScan scan;
  for (const auto& [supervisor, family] : scan.Count(supervisors))
    workers.insert(workers.end(), family.workers.begin(), family.workers.end());
  pb::Inspection inspection;
  inspection.set_serial(order.serial());
  std::vector<std::future<pb::Stack>> stacks;
  for (size_t at = 0; at < workers.size(); ++at) {
    while (stacks.size() < std::min(at + kAtOnce, workers.size()))
      stacks.push_back(std::async(std::launch::async, TakeStack, workers[stacks.size()].pid, path));
    pb::Stack& stack = *inspection.add_stacks() = stacks[at].get();
    stack.set_rank(workers[at].rank);
    stack.set_worker(workers[at].worker);
  }
  for (int at = 0; at < order.peers_size(); ++at) {
    const Status reached = probes[at].Await();
    if (reached.ok()) continue;
    pb::BrokenLink& link = *inspection.add_broken_links();
    link.set_to(order.peers(at).node());
    link.set_error(reached.error().message);
  }
  return inspection;
}

}  // namespace

std::vector<Watcher::Subject> Watcher::Subjects() const {
  std::vector<Subject> subjects;
  for (const auto& [key, replica] : replicas_.all()) {
    const pb::ReplicaStatus& status = replica->report().status();
    if (status.phase() == pb::ReplicaStatus::RUNNING && status.supervisor_pid() != 0)
      subjects.push_back(
          {replica->report().id(), static_cast<pid_t>(status.supervisor_pid()), replica->dir()});
  }
  return subjects;
}

void Watcher::Measure() {
  if (measuring_ || net::MonotonicNow() - measured_at_ < std::chrono::seconds(1)) return;
  std::vector<Subject> subjects = Subjects();
  // Brief ones would come and go faster than the machine's processes can be read.
  const std::set<pid_t> known = std::exchange(seen_, {});
  for (const Subject& subject : subjects) seen_.insert(subject.supervisor);
  std::erase_if(subjects, [&](const Subject& subject) { return !known.contains(subject.supervisor); });
  if (subjects.empty() && activity_samples_.empty()) return;
  measuring_ = true;
  measured_at_ = net::MonotonicNow();
  net::RunOn(
      worker_, loop_, [this, subjects = std::move(subjects)] { return TakeActivitySamples(subjects); },
      [this](std::vector<pb::ActivitySample> activity_samples) {
        activity_samples_ = std::move(activity_samples);
        measuring_ = false;
        if (!std::exchange(glancing_, true)) ScheduleWaitSample();
      });
}

std::vector<pb::ActivitySample> Watcher::TakeActivitySamples(const std::vector<Subject>& subjects) {
  std::set<pid_t> supervisors;
  for (const Subject& subject : subjects) supervisors.insert(subject.supervisor);
  const auto& families = scan_.Count(supervisors);
  auto before = std::exchange(tallies_, {});
  std::vector<pb::ActivitySample> activity_samples;
  for (const Subject& subject : subjects) {
    const ProcessScan::Family& family = families.at(subject.supervisor);
    pb::ActivitySample& sample = activity_samples.emplace_back();
    sample.set_attempt_uid(subject.id.attempt_uid());
    sample.set_position(subject.id.position());
    sample.set_taken_ms(net::MonotonicNow().count());
    sample.set_output_bytes(OutputBytes(subject.dir));
    sample.set_cpu_ms(family.cpu_ms);
    sample.set_io_bytes(family.io_bytes);
    for (const ProcessScan::Worker& each : family.workers) {
      const Tally& tally = tallies_[each.pid] = before[each.pid];
      pb::ActivitySample::Worker& worker = *sample.add_workers();
      worker.set_rank(each.rank);
      worker.set_worker(each.worker);
      worker.set_looks(tally.looks);
      worker.set_waits(tally.waits);
      if (std::ranges::count(family.workers, each.rank, &ProcessScan::Worker::rank) == 1)
        worker.set_output_bytes(SizeOfFile(subject.dir.SpoolPath(0, each.rank)));
    }
  }
  return activity_samples;
}

// At random moments, so that they do not keep time with a job's steps.
void Watcher::ScheduleWaitSample() {
  glancing_ = !activity_samples_.empty();
  if (!glancing_) return;
  glances_.Start(Millis(100 + RandomSeed() % 200), [this] {
    const auto glance = [this] {
      for (auto& [pid, tally] : tallies_)
        tally = {tally.looks + 1, tally.waits + (supervisor::IsWaiting(pid) ? 1 : 0)};
      return true;
    };
    net::RunOn(worker_, loop_, glance, [this](bool) { ScheduleWaitSample(); });
  });
}

void Watcher::Inspect(const pb::Inspect& order, std::function<void(pb::Inspection)> done) {
  // Each may be stuck for good on a process that waits for a dead file server.
  constexpr int kMostInspections = 16;
  if (inspections_ == kMostInspections) return;
  ++inspections_;
  std::set<pid_t> supervisors;
  for (const Subject& subject : Subjects()) {
    if (subject.id.attempt_uid() == order.attempt_uid()) supervisors.insert(subject.supervisor);
  }
  std::thread([this, order, supervisors, done = std::move(done)] {
    loop_.Post([this, done, inspection = InspectNow(order, supervisors, py_spy_)] {
      --inspections_;
      done(inspection);
    });
  }).detach();
}

}  // namespace muster::agent
