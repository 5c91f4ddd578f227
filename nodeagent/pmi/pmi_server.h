// The process that lets a step's MPI ranks on one replica find all the others. The supervisor starts it as
// `muster-agent --pmi` with the job's rights, and kills it with the step. See
// nodeagent/contract/pmi_contract.h.
#pragma once

namespace muster::pmi {

// Returns only if it was not started by a supervisor.
int ServerMain();

}  // namespace muster::pmi
