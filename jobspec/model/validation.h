// The rules for a job. Readers check each value where it stands, to name its place; the scheduler checks
// the whole, because any client can send anything.
#pragma once

#include <string_view>

#include "common/base/result.h"
#include "proto/job.pb.h"
#include "proto/launch.pb.h"

namespace muster::jobspec {

Status CheckJobName(std::string_view name);
// For roles, nodes, projects, queues and label keys.
Status CheckIdentifier(std::string_view name);
// Anything that ends up in an argument, a variable or a path.
Status CheckText(std::string_view text, size_t max_bytes);
// One that a user sets.
Status CheckVariable(std::string_view name, std::string_view value);

Status CheckSecretName(std::string_view name);
// It can name a directory.
Status CheckUserName(std::string_view name);
Status CheckImage(std::string_view image);
Status CheckMount(const pb::Mount& mount);
Status CheckScratchPattern(std::string_view pattern);
Status CheckPackage(std::string_view package);
Status CheckConstraint(std::string_view constraint);
Status CheckMetricsPatterns(const pb::JobSpec& spec);
Status CheckOnNodeLost(std::string_view choice);

// After ApplyDefaults.
Status Validate(const pb::JobSpec& spec, const pb::Payload& payload);

Status ValidateStep(const pb::Step& step, const pb::StepCommand& command);

}  // namespace muster::jobspec
