#include "client/top/feed.h"

#include <unistd.h>

#include "client/requests/experiments.h"
#include "client/requests/jobs.h"
#include "common/base/text.h"
#include "common/net/event_loop.h"
#include "common/os/process.h"

namespace muster::top {
namespace {

// Readings change without an event.
constexpr uint32_t kLongestQuietMs = 2000;
constexpr size_t kKeptLogLines = 5000;
constexpr int kMostSparklines = 12;

client::Deadline Soon() { return net::MonotonicNow() + std::chrono::seconds(5); }

bool IsOfThePage(const Error& error) {
  return error.code == ErrorCode::kNotFound || error.code == ErrorCode::kDenied ||
         error.code == ErrorCode::kInvalid;
}

void EmptyPipe(const Pipe& pipe) {
  std::array<char, 256> bytes{};
  while (AwaitReadable(pipe.read.get(), Millis(0)) && read(pipe.read.get(), bytes.data(), bytes.size()) > 0) {
  }
}

void Wake(const Pipe& pipe) {
  if (!AwaitReadable(pipe.read.get(), Millis(0))) (void)WriteAll(pipe.write.get(), "!");
}

LogLine Cleaned(const std::string& label, std::string_view line) {
  constexpr size_t kLongestLine = 2000;
  return {label,
          ReplaceAll(CleanLine(WholeCharacters(line.substr(0, kLongestLine)), Colour::kDrop), "\t", "    ")};
}

}  // namespace

Result<PageData> PageFetcher::Take(const Query& query) {
  PageData picture{query};
  pb::GetOverviewRequest request;
  if (query.page == Page::kNode) request.set_node(query.id);
  MUSTER_ASSIGN(picture.cluster, client_.Call<pb::Overview>("GetOverview", request, Soon()));
  if (const Status taken = TakePage(picture); !taken.ok()) {
    if (!IsOfThePage(taken.error())) return taken.error();
    picture.refusal = taken.error().Line();
  }
  return picture;
}

Status PageFetcher::TakePage(PageData& picture) {
  constexpr uint32_t kShownTrials = 200;
  const Query& query = picture.query;
  if (query.page == Page::kJob) return TakeJob(picture);
  if (query.page == Page::kExperiment) {
    MUSTER_ASSIGN(picture.experiment, client::GetExperiment(client_, query.id, kShownTrials));
  } else if (query.page == Page::kExperiments) {
    pb::ListExperimentsRequest request;
    request.set_all_users(!query.mine);
    MUSTER_ASSIGN(picture.experiments, client::ListAllExperiments(client_, request));
  } else if (query.page == Page::kAudit) {
    MUSTER_ASSIGN(picture.audit,
                  client_.Call<pb::ListAuditResponse>("ListAudit", pb::ListAuditRequest(), Soon()));
  } else if (query.page != Page::kNodes) {
    pb::SearchJobsRequest request;
    request.set_text(query.page == Page::kNode ? query.id + " " + query.filter : query.filter);
    request.set_mine(query.mine);
    request.set_finished(query.finished);
    request.set_order(OrdersOf(query.page).at(query.order));
    request.set_reverse(query.reverse);
    request.set_limit(query.limit);
    MUSTER_ASSIGN(picture.jobs, client_.Call<pb::SearchJobsResponse>("SearchJobs", request, Soon()));
  }
  return {};
}

Status PageFetcher::TakeJob(PageData& picture) {
  const Query& query = picture.query;
  MUSTER_ASSIGN(picture.job, client::GetJob(client_, query.id, client::Detail::kFull, Soon()));
  const pb::Job& job = picture.job;
  if (job.state() == pb::JobState::PENDING) {
    pb::ExplainJobRequest request;
    request.set_job(job.id());
    MUSTER_ASSIGN(picture.explanation, client_.Call<pb::Explanation>("ExplainJob", request, Soon()));
  }
  pb::GetMetricsRequest curves;
  curves.set_job(job.id());
  for (const pb::Metric& metric : job.metrics()) {
    const bool is_counter =
        metric.name() == "step" || metric.name() == "global_step" || metric.name() == "epoch";
    if (metric.count() > 1 && !is_counter && curves.names_size() < kMostSparklines)
      curves.add_names(metric.name());
  }
  if (!curves.names().empty()) {
    MUSTER_ASSIGN(picture.metrics, client_.Call<pb::MetricList>("GetMetrics", curves, Soon()));
  }
  const std::optional<uint32_t> rank =
      log_.request.ranks().empty() ? std::nullopt : std::optional(log_.request.ranks(0));
  if (log_.request.job() != job.id() || log_.request.attempt() != job.attempt() || rank != query.rank ||
      log_.streams.empty()) {
    log_ = {};
    log_.request.set_job(job.id());
    log_.request.set_attempt(job.attempt());
    log_.request.set_tail(std::max<uint32_t>(1000 / std::max(query.rank ? 1 : job.replicas_size(), 1), 20));
    if (query.rank) log_.request.add_ranks(*query.rank);
  }
  log_.request.set_after_event(job.last_event());
  if (const Status read = ReadLog(0); !read.ok()) {
    if (!IsOfThePage(read.error())) return read;
    picture.log_refusal = read.error().Line();
    log_.complete = true;
  }
  picture.log.assign(log_.lines.begin(), log_.lines.end());
  picture.log_dropped = log_.dropped;
  for (const auto& [number, stream] : log_.streams) {
    if (!stream.second.unfinished().empty())
      picture.log.push_back(Cleaned(stream.first, stream.second.unfinished()));
  }
  return {};
}

Status PageFetcher::ReadLog(uint32_t wait_ms) {
  constexpr int kMostPages = 8;
  log_.request.set_wait_ms(wait_ms);
  for (int pages = 0; pages < kMostPages && !log_.complete; ++pages) {
    MUSTER_ASSIGN(const auto page, client_.Call<pb::ReadLogsResponse>("ReadLogs", log_.request, Soon()));
    for (const pb::LogStream& stream : page.streams()) {
      (*log_.request.mutable_offsets())[stream.rank()] = stream.offset();
      log_.streams[stream.rank()].first = page.streams_size() > 1 ? stream.label() : "";
    }
    for (const pb::LogPiece& piece : page.pieces()) {
      auto& stream = log_.streams[piece.rank()];
      stream.second.Feed(piece.data(),
                         [&](std::string_view line) { log_.lines.push_back(Cleaned(stream.first, line)); });
    }
    for (; log_.lines.size() > kKeptLogLines; ++log_.dropped) log_.lines.pop_front();
    log_.complete = page.complete();
    if (!page.more()) return {};
  }
  // It prints faster than anybody reads, so the next read starts at its end.
  log_.request.clear_offsets();
  return {};
}

Status PageFetcher::AwaitNews(const PageData& last) {
  if (last.query.page == Page::kJob && last.refusal.empty() && !log_.complete)
    return ReadLog(kLongestQuietMs);
  pb::WatchRequest request;
  request.set_after(last.cluster.last_event());
  request.set_wait_ms(kLongestQuietMs);
  MUSTER_TRY(client_.Call<pb::WatchResponse>("Watch", request, Soon()));
  return {};
}

Status PageFetcher::Perform(const Action& action) {
  const auto change = [&](const auto& response, auto request, auto aim) -> Status {
    aim(request);
    MUSTER_TRY(client_.Change<std::decay_t<decltype(response)>>(action.method, request));
    return {};
  };
  const auto job = [&](auto& request) { request.set_job(action.target); };
  if (action.method == "CancelJob") return change(pb::Job(), pb::CancelJobRequest(), job);
  if (action.method == "HoldJob") return change(pb::Job(), pb::HoldJobRequest(), job);
  if (action.method == "ReleaseJob") return change(pb::Job(), pb::ReleaseJobRequest(), job);
  if (action.method == "RequeueJob") return change(pb::Job(), pb::RequeueJobRequest(), job);
  if (action.method == "ResumeNode")
    return change(pb::Node(), pb::ResumeNodeRequest(),
                  [&](auto& request) { request.set_node(action.target); });
  if (action.method == "StopExperiment")
    return change(pb::Experiment(), pb::StopExperimentRequest(),
                  [&](auto& request) { request.set_experiment(action.target); });
  return change(pb::Node(), pb::DrainNodeRequest(), [&](auto& request) {
    request.set_node(action.target);
    request.set_reason(action.reason);
  });
}

Feed::Feed(PageFetcher photographer, Query query, Pipe orders, Pipe news)
    : fetcher_(std::move(photographer)),
      orders_(std::move(orders)),
      news_(std::move(news)),
      query_(std::move(query)) {
  fetcher_.client().InterruptOn(orders_.read.get());
  fetcher_.client().OnOutage([this] { Tell([this] { outage_ = "the scheduler does not answer"; }); });
  thread_ = std::thread([this] { Run(); });
}

Feed::~Feed() {
  {
    const std::scoped_lock lock(mutex_);
    closing_ = true;
    Wake(orders_);
  }
  thread_.join();
}

void Feed::Ask(const Query& query) {
  const std::scoped_lock lock(mutex_);
  if (std::exchange(query_, query) != query) Wake(orders_);
}

void Feed::Order(Action action) {
  const std::scoped_lock lock(mutex_);
  actions_.push_back(std::move(action));
  Wake(orders_);
}

void Feed::Collect(State& state) {
  const std::scoped_lock lock(mutex_);
  EmptyPipe(news_);
  if (picture_) state.picture = picture_;
  if (!notice_.empty()) state.notice = std::exchange(notice_, "");
  state.outage = outage_;
}

void Feed::Tell(const std::function<void()>& change) {
  const std::scoped_lock lock(mutex_);
  change();
  Wake(news_);
}

void Feed::Run() {
  while (true) {
    std::unique_lock lock(mutex_);
    if (closing_) return;
    EmptyPipe(orders_);
    const Query query = query_;
    const std::vector<Action> actions = std::exchange(actions_, {});
    lock.unlock();
    for (const Action& action : actions) {
      const Status done = fetcher_.Perform(action);
      Tell([&] { notice_ = done.ok() ? "Done." : done.error().Line(); });
    }
    const Millis start = net::MonotonicNow();
    auto taken = fetcher_.Take(query);
    if (!taken.ok()) {
      if (taken.error().code != ErrorCode::kInterrupted && taken.error().code != ErrorCode::kUnavailable)
        Tell([&] { outage_ = taken.error().message; });
      (void)AwaitReadable(orders_.read.get(), std::chrono::seconds(1));
      continue;
    }
    const auto picture = std::make_shared<const PageData>(std::move(*taken));
    Tell([&] {
      picture_ = picture;
      outage_.clear();
    });
    // However busy the cluster, the console spends most of its time at rest.
    const Millis rest =
        std::clamp<Millis>(4 * (net::MonotonicNow() - start), Millis(200), Millis(kLongestQuietMs));
    if (!AwaitReadable(orders_.read.get(), rest)) (void)fetcher_.AwaitNews(*picture);
  }
}

}  // namespace muster::top
