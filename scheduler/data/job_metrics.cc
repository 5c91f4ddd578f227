#include "scheduler/data/job_metrics.h"

#include "common/base/format.h"
#include "jobspec/model/spec.h"
#include "scheduler/data/job_logs.h"

namespace muster::scheduler {

void JobMetrics::Read(const pb::JobRecord& job, Names with_points, Done done, bool saves) {
  Start(
      job, std::move(with_points),
      [done = std::move(done)](Result<pb::MetricList> list, const Software&) { done(std::move(list)); },
      saves);
}

void JobMetrics::Start(const pb::JobRecord& job, Names with_points, SummaryDone done, bool saves) {
  const auto log_in = [this, id = job.id(),
                       rank = jobspec::ReportingRank(job.spec())](const pb::Attempt& attempt) {
    return metrics::Log{LogPath(log_dir_, id, attempt, rank), StoredLogSize(attempt, rank)};
  };
  const auto log_of = [this, log_in, id = job.id(), newest = job.attempt().number(),
                       newest_log = log_in(job.attempt())](uint32_t attempt) -> Result<metrics::Log> {
    if (attempt == newest) return newest_log;
    MUSTER_ASSIGN(const pb::Attempt past, engine_.store().PastAttempt(id, attempt));
    return log_in(past);
  };
  const pb::JobSpec& spec = job.spec();
  const auto request = std::make_shared<Request>(
      Request{{.job = job.id(),
               .attempt = job.attempt().number(),
               .ended = job.attempt().phase() == pb::Attempt::ENDED,
               .log_of = log_of,
               .checkpoint_path = Format("{}/{}/metrics", log_dir_, job.id()),
               .from_file = !spec.metrics_file().empty(),
               .patterns = {spec.metrics_patterns().begin(), spec.metrics_patterns().end()},
               .kept_names = {spec.trial().metrics().begin(), spec.trial().metrics().end()},
               .first_logged_attempt = job.first_logged_attempt(),
               .saves = saves,
               .on_saved = [this](const std::string& path) { mirror_.Copy({path}); }},
              std::move(with_points),
              std::move(done)});
  // Elements that are no jobs yet all have the id 0.
  if (!job.has_attempt()) return loop_.Post([request] { request->done(pb::MetricList(), {}); });
  worker_.Post([this, request] { Work(request); });
}

void JobMetrics::Work(const std::shared_ptr<Request>& request) {
  const auto series = reader_.Read(request->source);
  // A long log takes turns with the others.
  if (series.ok() && *series == nullptr) return worker_.Post([this, request] { Work(request); });
  Result<pb::MetricList> list =
      series.ok()
          ? Result<pb::MetricList>((*series)->List(request->with_points ? &*request->with_points : nullptr))
          : series.error().At("cannot read the job's metrics");
  // `done` holds connections, which must not die on this thread.
  loop_.Post(
      [list = std::move(list), software = series.ok() ? (*series)->software() : Software(),
       done = std::exchange(request->done, {})]() mutable { done(std::move(list), std::move(software)); });
}

void JobMetrics::OnStored(const pb::LogAck& ack) {
  const uint64_t id = ack.stream().replica().job();
  if (ack.stream().step() != 0 || ack.stored() < kSegmentBytes ||
      ack.stored() % kSegmentBytes >= ack.chunk_bytes() || catching_up_.contains(id))
    return;
  const auto job = engine_.store().Job(id);
  if (!job.ok() || ack.stream().rank() != jobspec::ReportingRank(job->spec())) return;
  catching_up_.insert(id);
  Read(*job, std::vector<std::string>(),
       [this, id](const Result<pb::MetricList>&) { catching_up_.erase(id); });
}

}  // namespace muster::scheduler
