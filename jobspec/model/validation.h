// Validates jobs. The readers of scripts and specs call the Check functions on each value, so that an error
// can name its line. The scheduler calls Validate on the whole job, because a client can send anything.
#pragma once

#include <string_view>

#include "common/base/result.h"
#include "proto/job.pb.h"
#include "proto/launch.pb.h"

namespace muster::jobspec {

Status CheckJobName(std::string_view name);
// For the names of roles, nodes, projects and queues, and for label keys.
Status CheckIdentifier(std::string_view name);
// For text that ends up in an argument, a variable or a path: it must be UTF-8 without NUL bytes.
Status CheckText(std::string_view text, size_t max_bytes);
// For an environment variable that a user sets. Refuses MUSTER_* and CUDA_VISIBLE_DEVICES.
Status CheckVariable(std::string_view name, std::string_view value);

Status CheckSecretName(std::string_view name);
// Accepts only names that are safe as a directory's name.
Status CheckUserName(std::string_view name);
Status CheckImage(std::string_view image);
Status CheckMount(const pb::Mount& mount);
Status CheckScratchPattern(std::string_view pattern);
Status CheckPackage(std::string_view package);
Status CheckConstraint(std::string_view constraint);
Status CheckMetricsPatterns(const pb::JobSpec& spec);
Status CheckOnNodeLost(std::string_view choice);

// Checks a whole job. Call ApplyDefaults first. Refuses an experiment; see ValidateExperiment.
Status Validate(const pb::JobSpec& spec, const pb::Payload& payload);

Status ValidateStep(const pb::Step& step, const pb::StepCommand& command);

}  // namespace muster::jobspec
