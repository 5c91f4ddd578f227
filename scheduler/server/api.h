// The methods of the services in proto/. Each calls its `reply` once, at once or later.
#pragma once

#include "proto/console_api.pb.h"
#include "proto/tuning_api.pb.h"
#include "scheduler/server/access.h"
#include "scheduler/server/blobs.h"
#include "scheduler/server/examinations.h"
#include "scheduler/server/experiments.h"
#include "scheduler/server/inspections.h"
#include "scheduler/server/job_files.h"
#include "scheduler/server/kept_files.h"
#include "scheduler/server/outlook.h"
#include "scheduler/server/recorder.h"
#include "scheduler/server/save_rounds.h"
#include "scheduler/server/taps.h"
#include "scheduler/server/waiters.h"

namespace muster::server {

struct Services {
  Config& config;
  Engine& engine;
  Authority& authority;
  Access& access;
  Blobs& blobs;
  SaveMerger& merger;
  SaveRounds& rounds;
  KeptFiles& kept;
  Taps& taps;
  JobFiles& files;
  JobMetrics& metrics;
  Experiments& experiments;
  Waiters& waiters;
  Outlook& outlook;
  Examinations& examinations;
  Inspections& inspections;
  Recorder& recorder;
  net::EventLoop& loop;
  net::Worker& reader;
  std::string url = {};
  // The same with an address that others can reach.
  std::string console_url = {};
};

struct Call {
  Services& services;
  Caller caller;
};

template <typename Response>
using Reply = std::function<void(Result<Response>)>;

// An error that a method returns is its reply.
template <typename Request, typename Response>
using Method = Status(const Call&, const Request&, const Reply<Response>&);

Method<pb::ReadSpecRequest, pb::ReadSpecResponse> ReadSpec;
Method<pb::SubmitJobRequest, pb::SubmitJobResponse> SubmitJob;
Method<pb::GetJobRequest, pb::Job> GetJob;
Method<pb::ListJobsRequest, pb::ListJobsResponse> ListJobs;
Method<pb::CancelJobRequest, pb::Job> CancelJob;
Method<pb::SignalJobRequest, pb::Job> SignalJob;
Method<pb::RemoveJobRequest, pb::Job> RemoveJob;
Method<pb::HoldJobRequest, pb::Job> HoldJob;
Method<pb::ReleaseJobRequest, pb::Job> ReleaseJob;
Method<pb::RequeueJobRequest, pb::Job> RequeueJob;

Method<pb::ExplainJobRequest, pb::Explanation> ExplainJob;
Method<pb::UpdateJobRequest, pb::Job> UpdateJob;
Method<pb::ListQueuesRequest, pb::ListQueuesResponse> ListQueues;
Method<pb::ListSharesRequest, pb::ListSharesResponse> ListShares;
Method<pb::GetUsageRequest, pb::UsageReport> GetUsage;
Method<pb::NoteCheckpointRequest, pb::NoteCheckpointResponse> NoteCheckpoint;
Method<pb::ReloadConfigRequest, pb::ReloadConfigResponse> ReloadConfig;

Method<pb::SubmitExperimentRequest, pb::Experiment> SubmitExperiment;
Method<pb::GetExperimentRequest, pb::Experiment> GetExperiment;
Method<pb::ListExperimentsRequest, pb::ListExperimentsResponse> ListExperiments;
Method<pb::ListTrialsRequest, pb::ListTrialsResponse> ListTrials;
Method<pb::UpdateExperimentRequest, pb::Experiment> UpdateExperiment;
Method<pb::StopExperimentRequest, pb::Experiment> StopExperiment;
Method<pb::RemoveExperimentRequest, pb::Experiment> RemoveExperiment;

Method<pb::GetMetricsRequest, pb::MetricList> GetMetrics;
Method<pb::GetStacksRequest, pb::Stacks> GetStacks;
Method<pb::ReadLogsRequest, pb::ReadLogsResponse> ReadLogs;
Method<pb::StartStepRequest, pb::StartStepResponse> StartStep;
Method<pb::SignalStepRequest, pb::SignalStepResponse> SignalStep;
Method<pb::ExchangeStepRequest, pb::ExchangeResult> ExchangeStep;

Method<pb::GetClusterRequest, pb::Cluster> GetCluster;
Method<pb::WatchRequest, pb::WatchResponse> Watch;
Method<pb::ListNodesRequest, pb::ListNodesResponse> ListNodes;
Method<pb::DrainNodeRequest, pb::Node> DrainNode;
Method<pb::ResumeNodeRequest, pb::Node> ResumeNode;
Method<pb::RemoveNodeRequest, pb::Node> RemoveNode;
Method<pb::CreateBackupRequest, pb::Backup> CreateBackup;
Method<pb::ListRuntimesRequest, pb::ListRuntimesResponse> ListRuntimes;
Method<pb::LabelNodeRequest, pb::Node> LabelNode;
Method<pb::ExamineNodesRequest, pb::ExamineNodesResponse> ExamineNodes;

Method<pb::GetOverviewRequest, pb::Overview> GetOverview;
Method<pb::SearchJobsRequest, pb::SearchJobsResponse> SearchJobs;
Method<pb::GetHistoryRequest, pb::Series> GetHistory;
Method<pb::ListOutputsRequest, pb::ListOutputsResponse> ListOutputs;
Method<pb::ReadOutputRequest, pb::ReadOutputResponse> ReadOutput;

Method<pb::CreateSignInRequest, pb::SignIn> CreateSignIn;
Method<pb::RedeemSignInRequest, pb::Token> RedeemSignIn;
Method<pb::CreateTokenRequest, pb::Token> CreateToken;
Method<pb::ListTokensRequest, pb::ListTokensResponse> ListTokens;
Method<pb::RevokeTokenRequest, pb::Token> RevokeToken;
Method<pb::SetSecretRequest, pb::Secret> SetSecret;
Method<pb::ListSecretsRequest, pb::ListSecretsResponse> ListSecrets;
Method<pb::RemoveSecretRequest, pb::Secret> RemoveSecret;
Method<pb::JoinNodeRequest, pb::JoinNodeResponse> JoinNode;
Method<pb::JoinNodeRequest, pb::JoinNodeResponse> RenewCertificate;

Method<pb::OfferTreeRequest, pb::OfferTreeResponse> OfferTree;
Method<pb::PutBlobsRequest, pb::PutBlobsResponse> PutBlobs;
Method<pb::GetBlobsRequest, pb::GetBlobsResponse> GetBlobs;
Method<pb::ReadKeptFileRequest, pb::ReadKeptFileResponse> ReadKeptFile;
Method<pb::PublishFilesRequest, pb::PublishFilesResponse> PublishFiles;
Method<pb::ListFilesRequest, pb::ListFilesResponse> ListFiles;
Method<pb::GetScriptRequest, pb::Script> GetScript;
Method<pb::GetStartingFilesRequest, pb::StartingFiles> GetStartingFiles;
Method<pb::JoinRoundRequest, pb::RoundStatus> JoinRound;
Method<pb::SaveFilesRequest, pb::RoundStatus> SaveFiles;

// Names are the caller's.
Result<pb::JobRecord> FindJob(const Call& call, const std::string& reference);
// The same, for its owner and administrators alone.
Result<pb::JobRecord> EnterJob(const Call& call, const std::string& reference);
// Live or ended, and after step 0.
Result<pb::Step> FindStep(const store::Store& store, const pb::JobRecord& job, uint32_t attempt,
                          uint32_t number);

template <typename Response>
Status ReplyAfterCommit(const Call& call, Result<Response> response, const Reply<Response>& reply) {
  MUSTER_TRY(response);
  call.services.engine.AfterCommit([response = std::move(response), reply] { reply(response); });
  return {};
}

}  // namespace muster::server
