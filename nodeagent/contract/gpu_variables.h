// The variables about GPUs and their network that only a replica's node can know.
#pragma once

#include "common/os/process.h"
#include "proto/supervisor.pb.h"

namespace muster::supervisor {

// The scheduler names a process's GPUs in CUDA_VISIBLE_DEVICES, by UUID. This moves those to
// MUSTER_GPU_UUIDS, and puts in their place the numbers that the process will find them under.
void NumberGpus(const pb::SupervisorPlan& plan, bool in_container, Environment& environment);

// Changes and adds to the scheduler's defaults for a step of `processes` processes: the node's data
// interface, and for a part of a GPU the frameworks' limits on memory.
void AddGpuDefaults(const pb::SupervisorPlan& plan, size_t processes, Environment& defaults);

// The value that a file in the form of nccl.conf gives to `name`. Empty if it gives none, or cannot be read.
std::string NcclSetting(const std::string& file, std::string_view name);
// A variable overrides NCCL's files. So this drops Muster's default for NCCL_SOCKET_IFNAME if one of those
// sets it. Call it in the job's own process, which sees the files as NCCL will.
void YieldToNcclFiles(Environment& environment);

}  // namespace muster::supervisor
