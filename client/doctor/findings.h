#pragma once

#include "client/doctor/evidence.h"
#include "proto/admin_output.pb.h"

namespace muster::doctor {

// Problems come first. Nodes with the same finding share one.
pb::Diagnosis Judge(const Evidence& evidence);

}  // namespace muster::doctor
