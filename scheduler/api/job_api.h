// The methods for inspecting one job.
#pragma once

#include "proto/api.pb.h"
#include "proto/files_api.pb.h"
#include "proto/sharing_api.pb.h"
#include "scheduler/agents/stack_collector.h"
#include "scheduler/agents/unsent_files.h"
#include "scheduler/api/call.h"
#include "scheduler/data/job_files.h"
#include "scheduler/data/job_metrics.h"
#include "scheduler/data/save_rounds.h"
#include "scheduler/peers/drain.h"
#include "scheduler/views/queue_forecast.h"

namespace muster::scheduler {

struct JobServices {
  Engine& engine;
  SaveRounds& rounds;
  UnsentFiles& unsent_files;
  const Drain& drain;
  JobFiles& files;
  JobMetrics& metrics;
  QueueForecast& queue_forecast;
  StackCollector& stack_collector;
};
using JobCall = Call<JobServices>;

Method<JobServices, pb::GetJobRequest, pb::Job> GetJob;
Method<JobServices, pb::GetScriptRequest, pb::Script> GetScript;
Method<JobServices, pb::GetPayloadRequest, pb::Payload> GetPayload;
Method<JobServices, pb::GetMetricsRequest, pb::MetricList> GetMetrics;
Method<JobServices, pb::GetSettingsRequest, pb::JobSettings> GetSettings;
Method<JobServices, pb::GetStacksRequest, pb::Stacks> GetStacks;
Method<JobServices, pb::ExplainJobRequest, pb::Explanation> ExplainJob;
Method<JobServices, pb::SubmitJobRequest, pb::TestJobResponse> TestJob;

}  // namespace muster::scheduler
