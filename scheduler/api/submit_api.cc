#include "scheduler/api/submit_api.h"

#include <algorithm>

#include "filetree/saves/job_state.h"
#include "jobspec/model/advice.h"
#include "jobspec/model/spec.h"
#include "scheduler/data/data_sources.h"
#include "scheduler/views/views.h"

namespace muster::scheduler {
namespace {

Status Submit(const SubmitCall& call, const pb::SubmitJobRequest& request, Result<core::Submit> submit,
              const Reply<pb::SubmitJobResponse>& reply) {
  Engine& engine = call.services.engine;
  const auto apply = [&]() -> Result<uint64_t> {
    MUSTER_TRY(submit);
    if (const Status found = RefreshAwaited(engine.store(), *submit); !found.ok())
      return found.error().At("job not submitted");
    MUSTER_TRY(engine.Apply(std::move(*submit)));
    return engine.uncommitted().newest_job;
  };
  return ApplyOnce(call, request.request_key(), SpecForDigest(request.spec()), apply,
                   [reply, &notifier = call.services.notifier](const Committed& committed, uint64_t id) {
                     const auto live = committed.state.jobs.find(id);
                     auto job = live != committed.state.jobs.end() ? ViewOf(live->second)
                                                                   : CurrentView(committed.store, id);
                     if (!job.ok()) return reply(job.error());
                     pb::SubmitJobResponse response;
                     for (std::string& warning : jobspec::KnownMistakes(job->spec())) {
                       response.add_warnings(std::move(warning));
                     }
                     if (const auto& events = job->spec().notify(); !events.empty() && events[0] != "none") {
                       if (const Status reachable = notifier.CheckReachable(job->user(), job->spec());
                           !reachable.ok())
                         response.set_notify_trouble(reachable.error().Line());
                     }
                     *response.mutable_job() = std::move(*job);
                     reply(std::move(response));
                   });
}

}  // namespace

Status SubmitJob(const SubmitCall& call, const pb::SubmitJobRequest& request,
                 const Reply<pb::SubmitJobResponse>& reply) {
  pb::JobSpec spec = request.spec();
  auto resolved = ResolveData(call.services.engine, call.caller, spec);
  Result<core::Submit> submit =
      resolved.ok() ? ToSubmit(call.services.engine, call.caller.user, std::move(spec), request.payload())
                    : resolved.error();
  if (!submit.ok() && submit.error().code == ErrorCode::kInvalid)
    submit = submit.error().At("job not submitted");
  if (submit.ok()) submit->any_priority = call.caller.admin;
  Blobs::Trees trees = resolved.ok() ? std::move(*resolved) : Blobs::Trees();
  if (submit.ok() && submit->files)
    std::ranges::copy(Blobs::TreesOf(call.caller.user, saves::TreesOf(*submit->files)),
                      std::back_inserter(trees));
  if (!submit.ok() || trees.empty()) return Submit(call, request, std::move(submit), reply);
  call.services.blobs.WithTrees(
      {call.caller.user, call.caller.job}, trees, [call, request, submit, reply](const Status& whole) {
        const Status submitted = Submit(call, request, whole.ok() ? submit : whole.error(), reply);
        if (!submitted.ok()) reply(submitted.error());
      });
  return {};
}

}  // namespace muster::scheduler
