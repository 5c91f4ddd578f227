// Turns the facts that `muster doctor` has collected into problems and warnings, each with a fix.
#pragma once

#include "client/doctor/evidence.h"
#include "proto/admin_output.pb.h"

namespace muster::doctor {

// Lists problems before warnings. Nodes that have the same finding share one entry.
pb::Diagnosis Diagnose(const Evidence& evidence);

}  // namespace muster::doctor
