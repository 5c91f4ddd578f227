// The functions for each framework in the table of runtimes: the *Port* functions are for Runtime::ports, and
// Add*Variables for Runtime::add_variables. See runtimes.h.
#pragma once

#include "jobspec/model/runtimes.h"

namespace muster::jobspec {

uint32_t TorchPorts(const Member& member);
void AddTorchVariables(const Member& member, RuntimeVariables& out);

void AddMpiVariables(const Member& member, RuntimeVariables& out);
// The defaults with which Open MPI's ranks on several replicas reach each other.
Variables OpenMpiDefaults(const Member& member);
bool AnyShareAHost(const pb::Attempt& attempt);

uint32_t RayPorts(const Member& member);
void AddRayVariables(const Member& member, RuntimeVariables& out);

uint32_t PortForEachProcess(const Member& member);
void AddTensorflowVariables(const Member& member, RuntimeVariables& out);
void AddVertexVariables(const Member& member, RuntimeVariables& out);

uint32_t JaxPorts(const Member& member);
void AddJaxVariables(const Member& member, RuntimeVariables& out);
uint32_t XgboostPorts(const Member& member);
void AddXgboostVariables(const Member& member, RuntimeVariables& out);

}  // namespace muster::jobspec
