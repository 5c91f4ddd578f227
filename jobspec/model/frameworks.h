// The functions for each framework in the table of runtimes: the *Port* functions are for Runtime::ports, and
// Add*Variables for Runtime::add_variables. See runtimes.h.
#pragma once

#include "jobspec/model/runtimes.h"

namespace muster::jobspec {

uint32_t TorchPorts(const Member& member);
void AddTorchVariables(const Member& member, RuntimeVariables& out);

void AddMpiVariables(const Member& member, RuntimeVariables& out);

uint32_t PortForEachProcess(const Member& member);
void AddTensorflowVariables(const Member& member, RuntimeVariables& out);
void AddVertexVariables(const Member& member, RuntimeVariables& out);

uint32_t JaxPorts(const Member& member);
void AddJaxVariables(const Member& member, RuntimeVariables& out);
uint32_t XgboostPorts(const Member& member);
void AddXgboostVariables(const Member& member, RuntimeVariables& out);

}  // namespace muster::jobspec
