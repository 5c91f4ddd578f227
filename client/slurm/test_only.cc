#include "client/slurm/test_only.h"

#include "client/session/connect.h"
#include "client/slurm/job_fields.h"
#include "client/term/terminal.h"
#include "common/base/format.h"
#include "jobspec/model/hostlist.h"
#include "jobspec/model/spec.h"
#include "proto/sharing_api.pb.h"

namespace muster::slurm {

Result<int> TestOnly(const jobspec::Submission& submission) {
  pb::SubmitJobRequest request;
  *request.mutable_spec() = submission.spec;
  *request.mutable_payload() = submission.payload;
  auto client = cli::Connect();
  const auto answer = client.ok() ? client->Call<pb::TestJobResponse>("TestJob", request) : client.error();
  if (!answer.ok() && answer.error().code == ErrorCode::kUnavailable) {
    cli::Note(Format("the job asks for {}; no cluster answers, so whether one has that is not checked",
                     jobspec::DescribeRequest(submission.spec)));
    return 0;
  }
  MUSTER_TRY(answer);
  const std::vector<std::string> hosts(answer->nodes().begin(), answer->nodes().end());
  cli::Note(hosts.empty() ? Format("Job {} would wait in partition {}, until a time that cannot be told",
                                   answer->number(), answer->queue())
                          : Format("Job {} to start at {} using {} processors on nodes {} in partition {}",
                                   answer->number(), TimeText(answer->expected_start_at(), ""),
                                   answer->cpus(), CompressHostList(hosts), answer->queue()));
  return 0;
}

}  // namespace muster::slurm
