// Turns an experiment's spec into a trial's: {{name}} becomes the parameter's value, and {{!name}} becomes
// the literal text {{name}}.
#pragma once

#include <span>
#include <string>

#include "common/base/result.h"
#include "proto/job.pb.h"

namespace muster::jobspec {

// Checks that each parameter is used and each placeholder is known. Except in a Katib experiment, also checks
// that no value that reaches a shell has characters that are special there.
Status CheckPlaceholders(const pb::JobSpec& spec, const pb::Payload& payload);
// Turns `spec` and `payload` into the job of one trial, in place. `values` are in the order of the
// parameters.
void FillTemplate(uint64_t experiment, uint32_t trial, std::span<const std::string> values, pb::JobSpec& spec,
                  pb::Payload& payload);
// Escapes whatever looks like a placeholder, so that FillTemplate gives `text` back.
std::string EscapePlaceholders(const std::string& text);

}  // namespace muster::jobspec
