// The services of all groups of methods. The router gives each method those of its own group.
#pragma once

#include <tuple>

#include "scheduler/api/account_api.h"
#include "scheduler/api/cluster_api.h"
#include "scheduler/api/console_api.h"
#include "scheduler/api/control_api.h"
#include "scheduler/api/file_api.h"
#include "scheduler/api/job_api.h"
#include "scheduler/api/job_list_api.h"
#include "scheduler/api/log_api.h"
#include "scheduler/api/node_api.h"
#include "scheduler/api/notify_api.h"
#include "scheduler/api/output_api.h"
#include "scheduler/api/peer_api.h"
#include "scheduler/api/port_api.h"
#include "scheduler/api/search_api.h"
#include "scheduler/api/sharing_api.h"
#include "scheduler/api/spec_api.h"
#include "scheduler/api/standby_api.h"
#include "scheduler/api/step_api.h"
#include "scheduler/api/storage_api.h"
#include "scheduler/api/submit_api.h"
#include "scheduler/api/tuning_api.h"
#include "scheduler/api/usage_api.h"
#include "scheduler/api/user_api.h"

namespace muster::scheduler {

using ApiServices =
    std::tuple<AccountServices, ClusterServices, ConsoleServices, ControlServices, FileServices, JobServices,
               JobListServices, LogServices, NodeServices, NotifyServices, OutputServices, PeerServices,
               PortServices, SearchServices, SharingServices, SpecServices, StandbyServices, StepServices,
               StorageServices, SubmitServices, TuningServices, UsageServices, UserServices>;

}  // namespace muster::scheduler
