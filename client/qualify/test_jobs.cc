#include "client/qualify/test_jobs.h"

#include <algorithm>
#include <set>

#include "client/requests/jobs.h"
#include "client/session/submit_common.h"
#include "client/term/terminal.h"
#include "common/base/format.h"
#include "common/base/text.h"
#include "common/config/yaml.h"
#include "common/net/event_loop.h"
#include "common/proto/json.h"
#include "jobspec/model/array.h"
#include "jobspec/model/hostlist.h"

namespace muster::qualify {
namespace {

using Names = std::vector<std::string>;

constexpr std::pair<const char*, const char*> kProgram[] = {

#include "client/qualify/program.inc"
};
constexpr std::string_view kMark = "measured: ";

bool IsTestable(const pb::Node::Device& gpu) {
  return !gpu.slice() &&
         (gpu.state() == pb::Node::Device::FREE || gpu.state() == pb::Node::Device::ALLOCATED);
}

class Tester {
 public:
  Tester(client::Client& client, const NodesByName& nodes, const TestOptions& options)
      : client_(client), nodes_(nodes), options_(options) {}

  Result<pb::NodeTest> Run() {
    client_.WaitOutAnyOutage();
    const Status done = TestAll();
    signals_.Release();
    for (const pb::Job& job : running_) MUSTER_TRY(cli::Cancel(client_, job.id()));
    MUSTER_TRY(done);
    return test_;
  }

 private:
  Status TestAll() {
    MUSTER_ASSIGN(const Names working, TestDevices(ReadyNodes()));
    std::map<std::string, Names> by_vendor;
    for (const std::string& name : working) {
      const auto& gpus = nodes_.at(name).gpus();
      by_vendor[GpusOf(name) > 0 ? gpus[0].vendor() : ""].push_back(name);
    }
    for (auto& [vendor, names] : by_vendor) {
      std::set<int64_t> counts;
      for (const std::string& name : names) counts.insert(GpusOf(name));
      // A gang has as many GPUs on each node, so larger nodes are tested again without the smaller.
      for (const int64_t count : counts) {
        std::erase_if(names, [&](const std::string& name) { return GpusOf(name) < count; });
        if (!vendor.empty()) MUSTER_TRY(TestLinks(names, count));
      }
    }
    // Nodes that no gang on GPUs can join are tested from their CPUs.
    return by_vendor.size() > 1 || by_vendor.contains("") ? TestLinks(working, 0) : Status();
  }

  [[nodiscard]] int64_t GpusOf(const std::string& node) const {
    return std::ranges::count_if(nodes_.at(node).gpus(), IsTestable);
  }

  void AddGap(const Names& nodes, const std::string& message, const std::string& fix,
              pb::Symptom::Severity severity = pb::Symptom::PROBLEM) {
    pb::Symptom& finding = *test_.add_findings();
    finding.set_check("untested");
    finding.set_severity(severity);
    finding.mutable_nodes()->Assign(nodes.begin(), nodes.end());
    finding.set_message(message);
    finding.set_fix(fix);
  }

  Names ReadyNodes() {
    Names ready;
    for (const auto& [name, node] : nodes_) {
      if (node.state() != pb::NodeState::READY) {
        AddGap({name}, "it is not tested, as it is " + Lower(pb::NodeState::Value_Name(node.state())),
               "to keep others off a node that is in service, reserve it, and pass --reservation");
        continue;
      }
      ready.push_back(name);
      std::vector<uint32_t> slices;
      for (const pb::Node::Device& gpu : node.gpus()) {
        if (gpu.slice()) slices.push_back(gpu.index());
        if (gpu.slice() || IsTestable(gpu)) continue;
        AddGap({name},
               Format("GPU {} is not tested: {}", gpu.index(),
                      gpu.reason().empty() ? Lower(pb::Node::Device::State_Name(gpu.state())) : gpu.reason()),
               "test it again once `muster gpus` shows it as free");
      }
      if (!slices.empty())
        AddGap({name}, "MIG devices are not tested: GPU " + jobspec::FormatIndices(slices),
               "test the card with MIG turned off", pb::Symptom::WARNING);
    }
    return ready;
  }

  // Returns false, with a finding, if the scheduler refuses the job.
  Result<bool> Submit(const Names& nodes, int64_t gpus, int64_t minutes, Names args) {
    std::map<std::string, std::string> values = options_.keys;
    values.insert({{"name", "node-test"},
                   {"chdir", "/"},
                   {"runtime", "torch"},
                   {"on_node_lost", "fail"},
                   {"nodes", std::to_string(nodes.size())},
                   {"nodelist", CompressHostList(nodes)},
                   {"gpus", std::to_string(gpus)},
                   {"time", std::to_string(minutes)}});
    std::string keys = "sync: false\n";
    for (const auto& [key, value] : values) keys += Format("{}: {}\n", key, YamlQuote(value));
    const jobspec::JobText text{Format("#!/usr/bin/env {}\n{}", options_.python, kProgram[0].second),
                                kProgram[0].first, std::move(args), keys};
    MUSTER_ASSIGN(const jobspec::Submitter submitter, cli::ThisSubmitter(true));
    MUSTER_ASSIGN(jobspec::Submission submission, jobspec::ReadText(text, submitter));
    const Result<pb::Job> job = cli::Send(client_, std::move(submission));
    if (!job.ok() && job.error().code == ErrorCode::kUnavailable) return job.error();
    if (!job.ok()) {
      AddGap(nodes, "a job of the test was refused: " + job.error().Line(),
             "--queue, --project, --reservation and --time apply to the test's jobs");
      return false;
    }
    running_.push_back(*job);
    if (job->state() == pb::JobState::PENDING) cli::Note(Format("job {}: {}", job->id(), job->message()));
    return true;
  }

  // Like AwaitJobs, but cancels a job whose node or GPU has left service, and is still out at the next look.
  Result<bool> AwaitEnd() {
    constexpr Millis kBetweenLooks = std::chrono::seconds(5);
    while (true) {
      const client::Deadline look = std::min(options_.deadline, net::MonotonicNow() + kBetweenLooks);
      MUSTER_ASSIGN(const bool ended, client::AwaitJobs(client_, running_, client::Until::kEnded, look));
      if (ended || look == options_.deadline) return ended;
      for (const pb::Job& known : running_) {
        if (known.state() != pb::JobState::PENDING) continue;
        MUSTER_ASSIGN(const pb::Job job, client::GetJob(client_, known.id(), client::Detail::kBrief));
        if (job.reason() != pb::Reason::WAITING_FOR_NODES) {
          stranded_.erase(job.id());
        } else if (!stranded_.emplace(job.id(), job.message()).second) {
          MUSTER_TRY(cli::Cancel(client_, job.id()));
        }
      }
    }
  }

  // Waits for the jobs that have been submitted, and returns them in that order.
  Result<std::vector<pb::Job>> Finish() {
    client_.InterruptOn(signals_.fd());
    const Result<bool> ended = AwaitEnd();
    client_.InterruptOn(-1);
    if (!ended.ok() && ended.error().code != ErrorCode::kInterrupted) return ended.error();
    if (!ended.ok() || !*ended)
      return Error{ErrorCode::kInterrupted, Format("the test {}, and its jobs are cancelled",
                                                   ended.ok() ? "has timed out" : "was interrupted")};
    std::vector<pb::Job> jobs = std::exchange(running_, {});
    for (pb::Job& job : jobs) {
      MUSTER_ASSIGN(job, client::GetJob(client_, job.id(), client::Detail::kFull));
      test_.add_jobs(job.id());
    }
    return jobs;
  }

  Result<std::vector<pb::NodeTest::Measurement>> MeasurementsOf(const pb::Job& job) {
    std::map<uint32_t, std::string> logs;
    pb::ReadLogsRequest request;
    request.set_job(job.id());
    request.set_wait_ms(1000);
    for (bool more = job.has_started_at(); more;) {
      MUSTER_ASSIGN(const auto page, client_.Call<pb::ReadLogsResponse>("ReadLogs", request));
      for (const pb::LogPiece& piece : page.pieces()) logs[piece.rank()] += piece.data();
      for (const pb::LogStream& stream : page.streams())
        (*request.mutable_offsets())[stream.rank()] = stream.offset();
      more = page.more() || !(page.complete() || page.incomplete());
    }
    std::vector<pb::NodeTest::Measurement> found;
    for (const auto& [rank, log] : logs) {
      for (const std::string_view line : Split(log, '\n')) {
        pb::NodeTest::Measurement each;
        if (line.starts_with(kMark) && FromJson(std::string(line.substr(kMark.size())), each).ok() &&
            nodes_.contains(each.node()) && (!each.has_from_node() || nodes_.contains(each.from_node())))
          found.push_back(std::move(each));
      }
    }
    return found;
  }

  void AddFailure(const Names& nodes, const std::string& what, const pb::Job& job) {
    if (stranded_.contains(job.id()) && !job.has_started_at())
      return AddGap(nodes, Format("the test of {} could not start: {}", what, stranded_.at(job.id())),
                    "test again once `muster nodes` shows all as ready");
    const std::string& exception = job.failure().exception();
    const bool lacks_torch = job.exit_code() == 127 || exception.find("No module named") != std::string::npos;
    AddGap(nodes,
           Format("the test of {} did not finish: {}", what, exception.empty() ? job.message() : exception),
           lacks_torch ? "name a Python that has PyTorch with --python, or an image with --image"
                       : Format("see `muster show {}`", job.id()));
  }

  void AddSilence(const Names& nodes, size_t made, size_t expected, const pb::Job& job) {
    AddGap(nodes, Format("job {} has reported {} of its {}", job.id(), made, Count(expected, "measurement")),
           Format("check that --python names a Python; `muster logs {}` has its output", job.id()));
  }

  // Returns the nodes on which the test's program runs.
  Result<Names> TestDevices(const Names& ready) {
    cli::Note("testing the GPUs of " + Count(ready.size(), "node"));
    Names names;
    for (const std::string& name : ready) {
      const int64_t gpus = GpusOf(name);
      MUSTER_ASSIGN(const bool is_taken, Submit({name}, gpus, kMinutesToStart + gpus * gpus, {"devices"}));
      if (is_taken) names.push_back(name);
    }
    MUSTER_ASSIGN(const std::vector<pb::Job> jobs, Finish());
    Names working;
    for (size_t at = 0; at < names.size(); ++at) {
      MUSTER_ASSIGN(const auto measured, MeasurementsOf(jobs[at]));
      test_.mutable_measurements()->Add(measured.begin(), measured.end());
      if (jobs[at].state() != pb::JobState::SUCCEEDED) {
        AddFailure({names[at]}, "the node", jobs[at]);
      } else if (const int64_t gpus = GpusOf(names[at]); std::ssize(measured) != gpus * gpus) {
        AddSilence({names[at]}, measured.size(), gpus * gpus, jobs[at]);
      } else if (std::ranges::any_of(
                     measured, [](const auto& each) { return each.test() == "gpu" && each.has_error(); })) {
        if (names.size() > 1)
          AddGap({names[at]}, "its links are not tested, as a GPU has failed",
                 "drain that GPU, and test again", pb::Symptom::WARNING);
      } else {
        working.push_back(names[at]);
      }
    }
    return working;
  }

  // If one node makes the gang fail, or nobody reaches its first rank, the others go on without that node.
  Status TestLinks(Names names, int64_t gpus) {
    while (names.size() > 1) {
      cli::Note(Format("testing the links between {}{}", Count(names.size(), "node"),
                       gpus > 0 ? ", from each GPU" : ""));
      Names args = names;
      args.insert(args.begin(), "links");
      MUSTER_ASSIGN(const bool is_taken,
                    Submit(names, gpus, kMinutesToStart + 2 * std::ssize(names), std::move(args)));
      if (!is_taken) break;
      MUSTER_ASSIGN(const std::vector<pb::Job> jobs, Finish());
      const pb::Job& job = jobs[0];
      if (job.state() != pb::JobState::SUCCEEDED) {
        const bool has_culprit = std::erase(names, job.failure().node()) != 0;
        AddFailure(has_culprit ? Names{job.failure().node()} : names, "the links", job);
        if (has_culprit) continue;
        break;
      }
      MUSTER_ASSIGN(auto measured, MeasurementsOf(job));
      const std::string first = job.replicas(0).node();
      Names absent;
      for (pb::NodeTest::Measurement& each : measured) {
        if (each.test() == "rendezvous") {
          absent.push_back(each.node());
          each.set_test("link");
          each.set_from_node(first);
        }
        *test_.add_measurements() = each;
      }
      const size_t present = names.size() - absent.size();
      const size_t expected = absent.size() + present * (present - 1) * std::max<size_t>(gpus, 1);
      if (measured.size() != expected) AddSilence(names, measured.size(), expected, job);
      if (absent.size() + 1 == names.size()) {
        std::erase(names, first);
        continue;
      }
      if (!absent.empty())
        AddGap(absent,
               Format("links to nodes other than {0} are not tested, as {0} cannot be reached", first),
               "mend that link, and test again", pb::Symptom::WARNING);
      break;
    }
    return {};
  }

  // PyTorch may load from a slow file server.
  static constexpr int64_t kMinutesToStart = 10;

  client::Client& client_;
  const NodesByName& nodes_;
  const TestOptions& options_;
  cli::Signals signals_{SIGINT, SIGTERM, SIGHUP};
  std::vector<pb::Job> running_;
  // By id: what each job that waits for a node out of service has said.
  std::map<std::string, std::string> stranded_;
  pb::NodeTest test_;
};

}  // namespace

Result<pb::NodeTest> RunTestJobs(client::Client& client, const NodesByName& nodes,
                                 const TestOptions& options) {
  return Tester(client, nodes, options).Run();
}

}  // namespace muster::qualify
