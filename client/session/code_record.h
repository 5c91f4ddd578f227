// Records what a job is made from, so that it can be compared and run again. Nothing here fails a submission.
// python/muster/_code_record.py records the same.
#pragma once

#include "apiclient/client.h"
#include "filetree/trees/git.h"
#include "filetree/trees/tree.h"
#include "proto/api.pb.h"

namespace muster::cli {

inline constexpr uint64_t kLargestRecordedFile = (uint64_t{1} << 20) - 1;
inline constexpr uint64_t kMostRecordedBytes = uint64_t{32} << 20;

// The logs of earlier jobs are neither code nor input.
inline bool IsSlurmLog(const std::string& path) {
  return path.starts_with("slurm-") && path.ends_with(".out");
}

void RecordGitState(const std::optional<trees::Head>& head, pb::Payload& payload);
// For a job that runs in place: uploads the small files of its directory, and sets `spec.code`. Records
// nothing if that would take more than about a second.
void RecordCode(const client::Endpoint& endpoint, pb::JobSpec& spec, pb::Payload& payload);

}  // namespace muster::cli
