#include "client/session/submit_common.h"

#include <sys/stat.h>

#include <algorithm>

#include "apiclient/job_files.h"
#include "client/render/job_text.h"
#include "client/requests/jobs.h"
#include "client/session/connect.h"
#include "client/session/job_upload.h"
#include "client/term/terminal.h"
#include "common/base/format.h"
#include "common/base/text.h"
#include "common/net/event_loop.h"
#include "jobspec/model/spec.h"

namespace muster::cli {
namespace {

// Where a cluster is needed, its absence is reported when the job is sent.
const pb::Site* ThisSite() {
  static const auto listing = []() -> Result<pb::ListRuntimesResponse> {
    MUSTER_ASSIGN(client::Client client, Connect());
    return client.Call<pb::ListRuntimesResponse>("ListRuntimes", pb::ListRuntimesRequest());
  }();
  return listing.ok() ? &listing->site() : nullptr;
}

void NoteOrigin(jobspec::Submission& submission) {
  if (struct stat status{}; stat(submission.spec.dir().c_str(), &status) == 0)
    submission.payload.set_dir_identity(Format("{}:{}", status.st_dev, status.st_ino));
  submission.payload.set_parent_job(Shorten(Printable(GetEnv("MUSTER_JOB_ID")), 32));
  if (submission.payload.parent_job().empty()) return;
  // The new job starts with what this one has saved.
  if (const auto saved = client::SaveOwnFiles(); !saved.ok())
    Warn(saved.error().At("saving this job's files").Line());
}

}  // namespace

Result<jobspec::Submitter> ThisSubmitter(bool needs_cluster) {
  MUSTER_ASSIGN(const std::string dir, CurrentDir());
  const auto endpoint = needs_cluster ? client::FindEndpoint() : client::Endpoint();
  return jobspec::Submitter{.dir = dir,
                            .environment = CurrentEnvironment(),
                            .is_outside = endpoint.ok() && endpoint->is_outside,
                            .site = ThisSite,
                            .is_dry_run = !needs_cluster};
}

Status Pack(client::Client& client, jobspec::Submission& submission) {
  MUSTER_ASSIGN(const bool runs_in_place, UploadJobFiles(client, submission.spec, submission.payload));
  if (!submission.spec.snapshot().empty()) NoteOrigin(submission);
  // Elsewhere, only the nodes can tell what they have.
  return runs_in_place && !client.endpoint().local_dir.empty() ? jobspec::CheckRunnableHere(submission)
                                                               : Status();
}

Result<pb::Job> Send(client::Client& client, jobspec::Submission submission, const std::string& request_key) {
  pb::SubmitJobRequest request;
  request.set_request_key(Printable(request_key));
  *request.mutable_spec() = std::move(submission.spec);
  *request.mutable_payload() = std::move(submission.payload);
  if (!request.payload().has_umask()) request.mutable_payload()->set_umask(CurrentUmask());
  MUSTER_ASSIGN(pb::SubmitJobResponse response, client.Change<pb::SubmitJobResponse>("SubmitJob", request));
  if (!response.notify_trouble().empty()) Warn(response.notify_trouble());
  const std::string& partition = response.job().spec().slurm().partition();
  if (!partition.empty() && std::ranges::count(Split(partition, ','), response.job().spec().queue()) == 0)
    Warn(Format("--partition has no effect: there is no queue {}, so the job is in queue {}",
                Quoted(partition), response.job().spec().queue()));
  if (response.job().has_spec()) return std::move(*response.mutable_job());
  return Error{ErrorCode::kNotFound,
               Format("this was submitted as job {}, which has been removed", response.job().id())};
}

Result<bool> AwaitStart(client::Client& client, pb::Job& job, bool quiet, client::Deadline deadline) {
  std::string said = "starting";
  while (job.state() != pb::JobState::RUNNING) {
    if (jobspec::IsFinal(job.state())) return Error{ErrorCode::kConflict, OutcomeText(job)};
    if (net::MonotonicNow() >= deadline) return false;
    if (std::exchange(said, job.message()) != job.message() && !quiet && said != "starting")
      Note(Format("job {}: {}", job.id(), said));
    pb::WatchRequest request;
    request.add_jobs(job.id());
    if (job.number() == 0) request.add_jobs(job.array_id());
    request.set_after(job.last_event());
    request.set_wait_ms(client::WaitMillis(deadline));
    MUSTER_ASSIGN(const pb::WatchResponse news, client.Call<pb::WatchResponse>("Watch", request));
    MUSTER_ASSIGN(job, client::GetJob(client, job.id(), client::Detail::kBrief));
    // Its own last event may be long past.
    job.set_last_event(std::max(job.last_event(), news.next()));
  }
  return true;
}

Status AwaitStartOrCancel(client::Client& client, pb::Job& job, Signals& signals, bool quiet,
                          client::Deadline deadline) {
  client.InterruptOn(signals.fd());
  client.WaitOutAnyOutage();
  const auto started = AwaitStart(client, job, quiet, deadline);
  client.InterruptOn(-1);
  if (started.ok() ? *started : started.error().code != ErrorCode::kInterrupted)
    return started.ok() ? Status() : started.error();
  signals.Release();
  MUSTER_TRY(Cancel(client, job.id()));
  return Error{ErrorCode::kInterrupted, Format("job {} {}, and is cancelled", job.id(),
                                               started.ok() ? "did not start in time" : "had not started")};
}

Status Cancel(client::Client& client, const std::string& job, std::optional<int> exit_code) {
  pb::CancelJobRequest request;
  request.set_job(job);
  if (exit_code) request.set_exit_code(*exit_code);
  MUSTER_TRY(client.Change<pb::Job>("CancelJob", request));
  return {};
}

}  // namespace muster::cli
