// From an experiment's spec to a trial's: {{name}} becomes a value, and {{!name}} becomes {{name}}.
#pragma once

#include <span>
#include <string>

#include "common/base/result.h"
#include "proto/job.pb.h"

namespace muster::jobspec {

// Each parameter is used, each placeholder is known, and no value can mean anything to a shell.
Status CheckPlaceholders(const pb::JobSpec& spec, const pb::Payload& payload);
// `values` are in the order of the parameters.
void FillTemplate(uint64_t experiment, uint32_t trial, std::span<const std::string> values, pb::JobSpec& spec,
                  pb::Payload& payload);
// So that filling gives `text` back.
std::string EscapePlaceholders(const std::string& text);

}  // namespace muster::jobspec
