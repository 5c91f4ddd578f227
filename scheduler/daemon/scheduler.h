// All parts of the scheduler around its engine, wired together. The daemon adds the sockets, and the
// simulator runs the same parts without any.
#pragma once

#include "scheduler/agents/job_recall.h"
#include "scheduler/agents/log_intake.h"
#include "scheduler/api/services.h"
#include "scheduler/controllers/hook_runner.h"
#include "scheduler/controllers/job_health_monitor.h"
#include "scheduler/controllers/late_uploads.h"
#include "scheduler/data/retention.h"

namespace muster::scheduler {

// Each part may use those declared before it.
struct Scheduler {
  // The arguments must outlive the scheduler. A reload changes `config`. `leader` is null without standbys.
  Scheduler(net::Executor& loop, Engine& engine, Config& config, const net::Credential& credential,
            HostAccounts accounts = HostAccounts::kUsed, replication::Leader* leader = nullptr);
  // Takes up the experiments and removals that the store has as unfinished, and audits what has changed in
  // the configuration.
  Status Resume();

  const store::Store& store;
  Mirror& mirror;
  Urls urls;
  Authority authority;
  Access access;
  Agents agents;
  Blobs blobs;
  SaveMerger merger;
  SaveRounds rounds;
  UnsentFiles unsent_files;
  BlobNodes blob_nodes;
  Copies copies;
  Drain drain;
  Prefetcher prefetcher;
  SharedBuilds shared_builds;
  StepIoLinks step_io;
  LongPolls long_polls;
  JobFiles files;
  JobMetrics metrics;
  Retention retention;
  Maintenance maintenance;
  JobRecall job_recall;
  LateUploads late_uploads;
  Experiments experiments;
  LogIntake log_intake;
  QueueForecast queue_forecast;
  DoctorProbes doctor_probes;
  StackCollector stack_collector;
  JobHealthMonitor health_monitor;
  UtilizationSampler utilization;
  HookRunner hook_runner;
  Notifier notifier;
  // For the methods that read or compute at length.
  net::Worker reader;
  ApiServices api;
};

}  // namespace muster::scheduler
