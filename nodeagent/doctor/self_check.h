#pragma once

#include "nodeagent/config/config.h"
#include "proto/doctor.pb.h"

namespace muster::agent {

// Adds the facts about this host, and judges none. It blocks: on disks, on name services and on Podman.
void CheckSelf(const Config& config, const pb::Exam& exam, pb::ExamResult& result);

}  // namespace muster::agent
