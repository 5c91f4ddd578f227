#include "nodeagent/stage/stage_context.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <deque>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/net/event_loop.h"
#include "joblog/log_lines.h"
#include "nodeagent/contract/cache_entry.h"
#include "nodeagent/contract/descendants.h"
#include "nodeagent/contract/stager_fds.h"

namespace muster::stage {
namespace {

constexpr Millis kProgressInterval = std::chrono::seconds(1);

// A file, not a pipe: what a command leaves running may write on.
Result<Fd> OpenScratch(const std::string& path) {
  auto file = Open(path, O_RDWR | O_CREAT | O_TRUNC | O_APPEND);
  unlink(path.c_str());
  return file;
}

std::string EndOf(const Fd& file) {
  constexpr uint64_t kBytes = uint64_t{1} << 20;
  const auto size = FileSize(file.get());
  const auto text =
      size.ok() ? ReadAt(file.get(), *size - std::min(*size, kBytes), std::min(*size, kBytes)) : size.error();
  return text.ok() ? *text : "";
}

std::string LastLines(std::string_view output, size_t count) {
  std::deque<std::string> lines;
  LineAssembler().Feed(std::string(output) + "\n", [&](std::string_view line) {
    if (!Trim(line).empty()) {
      lines.push_back(Shorten(CleanLine(line, Colour::kDrop), supervisor::kMaxErrorWidth));
    }
    if (lines.size() > count) lines.pop_front();
  });
  while (Join(lines, "\n").size() > supervisor::kMaxErrorOutputBytes) lines.pop_front();
  return Join(lines, "\n");
}

}  // namespace

std::string LastLine(std::string_view output) { return LastLines(output, 1); }

void ExitWithDescendants() {
  supervisor::SignalDescendants(SIGKILL, {}, {});
  _exit(1);
}

void StageContext::Report(const pb::StageReport& report) const {
  const std::string packet = report.SerializeAsString();
  if (send(supervisor::kStageSocketFd, packet.data(), packet.size(), MSG_NOSIGNAL) < 0) ExitWithDescendants();
}

pb::StageOrder StageContext::AwaitOrder() {
  const ssize_t size = TEMP_FAILURE_RETRY(recv(supervisor::kStageSocketFd, nullptr, 0, MSG_PEEK | MSG_TRUNC));
  std::string packet(std::max<ssize_t>(size, 0), '\0');
  pb::StageOrder order;
  if (size <= 0 || recv(supervisor::kStageSocketFd, packet.data(), packet.size(), 0) != size ||
      !order.ParseFromString(packet))
    ExitWithDescendants();
  return order;
}

void StageContext::Note(const std::string& text) const {
  pb::StageReport report;
  report.set_note(Printable(text));
  Report(report);
}

void StageContext::ShowProgress(const std::string& activity, const std::string& extent,
                                const std::string& output) const {
  pb::StageReport report;
  report.mutable_progress()->set_activity(activity);
  report.mutable_progress()->set_extent(extent);
  report.mutable_progress()->set_output(output);
  Report(report);
}

trees::Meter StageContext::MeterFor(const std::string& activity) const {
  return [this, activity, last = net::MonotonicNow()](uint64_t done, uint64_t total) mutable {
    if (activity.empty() || net::MonotonicNow() - last < kProgressInterval) return;
    last = net::MonotonicNow();
    ShowProgress(activity, FormatBytes(done) + " of " + FormatBytes(total));
  };
}

Result<std::string> StageContext::HoldCache(const std::string& entry) {
  std::string path = Resolve(CacheDir(), entry);
  MUSTER_ASSIGN(held_.emplace_back(), supervisor::HoldCacheEntry(path));
  return path;
}

Result<Fd> StageContext::LockCache(const std::string& path, const std::string& activity) const {
  MUSTER_ASSIGN(Fd lock, Open(path + "/lock", O_RDWR | O_CREAT));
  if (flock(lock.get(), LOCK_EX | LOCK_NB) == 0) return lock;
  ShowProgress(activity);
  if (flock(lock.get(), LOCK_EX) != 0) return SystemError("cannot lock " + path);
  return lock;
}

Result<trees::Entries> StageContext::ReadTree(const std::string& tree, const std::string& cache_dir) {
  return client::ReadTree(client_, std::to_string(prepare().id().job()), tree, cache_dir);
}

Status StageContext::Fetch(const Result<trees::Entries>& entries, const std::string& to,
                           trees::Purpose purpose, const std::string& activity,
                           const std::string& cache_dir) {
  if (!entries.ok())
    return Error{ErrorCode::kFailed, entries.error().message, entries.error().hint}.At(activity);
  return Fetch(*entries, std::to_string(prepare().id().job()), {to, purpose, cache_dir}, {}, activity);
}

Status StageContext::Fetch(const trees::Entries& entries, const std::string& job,
                           client::DownloadTarget target, const pb::GetTicketRequest& reading,
                           const std::string& activity) {
  // Less comes sooner straight from the scheduler.
  const bool is_shared = prepare().files().spans_hosts();
  const uint64_t least_bytes = uint64_t{is_shared ? 1U : 8U} << 20;
  saving::AgentFeed feed(agent_, reading, is_shared, prepare().has_siblings());
  if (reading.has_origin() || trees::TotalBytes(entries) >= least_bytes) target.feed = &feed;
  target.project = reading.project();
  const Status fetched = client::Download(client_, job, entries, target, MeterFor(activity));
  return fetched.ok() ? fetched
                      : Error{ErrorCode::kFailed, fetched.error().message, fetched.error().hint}.At(activity);
}

void StageContext::Resume(const pb::Prepare& news) {
  pb::Prepare& prepare = *plan_.mutable_plan()->mutable_prepare();
  prepare.clear_spare();
  prepare.clear_setup_env();
  prepare.clear_files();
  prepare.clear_id();
  prepare.MergeFrom(news);
  (*plan_.mutable_plan()->mutable_node_env())["MUSTER_JOB_TOKEN"] = news.token();
  client::Endpoint endpoint = client_.endpoint();
  endpoint.token = news.token();
  client_ = client::Client(std::move(endpoint));
  client_.ExpectScheduler();
  client_.WaitOutAnyOutage();
  agent_.SetPosition(news.id().position());
  failure_.Clear();
}

Status StageContext::CheckAgain() const {
  for (const auto& check : checks_) MUSTER_TRY(check());
  return {};
}

void StageContext::Pin(const std::map<std::string, std::string>& packages) {
  plan_.mutable_plan()->mutable_prepare()->mutable_payload()->mutable_pins()->mutable_packages()->insert(
      packages.begin(), packages.end());
}

Result<StageContext::Outcome> StageContext::Run(const Command& command, bool merged) const {
  MUSTER_ASSIGN(const Fd out, OpenScratch(Format("{}/out-{}", dir_.UserDir(), getpid())));
  MUSTER_ASSIGN(const Fd err, OpenScratch(Format("{}/err-{}", dir_.UserDir(), getpid())));
  const auto body = [&] {
    return supervisor::Exec(command.args, command.environment, merged ? err.get() : out.get(), err.get());
  };
  MUSTER_ASSIGN(const pid_t pid, supervisor::Fork({.exec_env = command.exec_env}, body));
  MUSTER_ASSIGN(const ProcessHandle process, ProcessHandle::Open(pid));
  std::optional<std::string> shown;
  const auto await_exit = [&] {
    if (!side_task_) return process.AwaitExit(kProgressInterval);
    for (const Millis end = net::MonotonicNow() + kProgressInterval; net::MonotonicNow() < end;) {
      if (process.AwaitExit(side_task_() ? Millis(0) : Millis(100))) return true;
    }
    return false;
  };
  do {
    const std::string output = EndOf(err);
    if (command.activity.empty() || std::exchange(shown, output) == output) continue;
    ShowProgress(command.activity, command.extent ? command.extent(output) : "", LastLine(output));
  } while (!await_exit());
  int status = 0;
  waitpid(pid, &status, 0);
  return Outcome{WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status), EndOf(out), EndOf(err)};
}

Status StageContext::RunToSuccess(const Command& command, const std::string& what) {
  MUSTER_ASSIGN(const Outcome outcome, Run(command, true));
  if (outcome.exit_code == 0) return {};
  KeepFailure(outcome);
  return Error{ErrorCode::kFailed, Format("{} exited with code {}", what, outcome.exit_code),
               "`muster show` has its last lines"};
}

void StageContext::KeepFailure(const Outcome& outcome) {
  constexpr size_t kLines = 20;
  failure_.set_exit_code(outcome.exit_code);
  failure_.set_output(LastLines(outcome.err, kLines));
}

void StageContext::ReportFailure(const Error& error) {
  pb::StageReport report;
  *report.mutable_failure() = failure_;
  report.mutable_failure()->set_message(Printable(error.Line()));
  if (failure_.exit_code() == 0) report.mutable_failure()->set_exit_code(supervisor::LaunchExitCode(error));
  Report(report);
}

}  // namespace muster::stage
