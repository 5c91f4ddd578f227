#include "client/session/connect.h"

#include "client/requests/jobs.h"
#include "client/session/submit_common.h"
#include "client/term/terminal.h"
#include "common/base/format.h"
#include "common/os/process.h"

namespace muster::cli {

Result<client::Client> Connect() {
  MUSTER_ASSIGN(client::Endpoint endpoint, client::FindEndpoint());
  client::Client client(std::move(endpoint));
  // A job outlives a restart of the scheduler, and so must its script.
  if (!GetEnv("MUSTER_JOB_TOKEN").empty() && GetEnv("MUSTER_ADDR").empty()) {
    client.ExpectScheduler();
    client.WaitOutAnyOutage();
  }
  client.OnOutage([] { Warn("lost the scheduler; waiting for it to return"); });
  return client;
}

Status ExpectOwnJob(client::Client& client, const pb::Job& job) {
  MUSTER_ASSIGN(const pb::Cluster cluster, client.Call<pb::Cluster>("GetCluster", pb::GetClusterRequest()));
  if (job.user() == cluster.user() || cluster.admin()) return {};
  return Error{ErrorCode::kDenied, Format("job {} is {}'s", job.id(), job.user()),
               "only its owner and administrators may do this"};
}

Result<pb::Job> FindRunningJob(client::Client& client, const std::string& name) {
  MUSTER_ASSIGN(pb::Job job, client::GetJob(client, name, client::Detail::kBrief));
  if (job.has_array())
    return Invalid(Format("job {} is an array", job.id()), Format("name one element, as in {}_0", job.id()));
  MUSTER_TRY(AwaitStart(client, job, false));
  return job;
}

}  // namespace muster::cli
