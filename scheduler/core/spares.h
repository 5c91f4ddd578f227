// Spares: nodes that a job holds beside its allocation, to replace one that it loses. Preemptible jobs may
// borrow a spare meanwhile. docs/recovery.md has the rules.
#pragma once

#include "scheduler/core/state.h"

namespace muster::core {

// Splits an allocation for jobspec::WithSpares into the job's own and its spares, and takes both.
void AllocateWithSpares(State& state, pb::JobRecord& job, pb::Allocation allocation);
// Takes the spares of a job that was loaded from the store.
void LoadSpares(State& state, pb::JobRecord& job);
// Gives up the job's spare on `node`, or all of its spares. A borrower keeps what it has there.
void DropSpare(State& state, pb::JobRecord& job, const std::string& node);
void DropSpares(State& state, pb::JobRecord& job);

// Drops the spares that cannot serve, and has the nodes prepare the others.
void AdvanceSpares(State& state, pb::JobRecord& job);
// Called when the job's entry in State::spare_checks is due. Looks for the spares that it lacks.
void OnSpareCheck(State& state, pb::JobRecord& job);
void OnSpareReport(State& state, Node& node, const pb::SpareReport& report);
// Keeps what a warm replica has imported, for its job's spares.
void NoteProfiles(State& state, const pb::JobRecord& job, const pb::ImportProfiles& profiles);

// Between attempts: fills vacant placements, and those on suspect nodes, with the spares that are not lent.
void UseSpares(State& state, pb::JobRecord& job);
// Between attempts: whether the spares that are lent would fill all vacant placements.
bool CouldUseLentSpares(const pb::JobRecord& job);
// The jobs that use the job's spares, and have not been told to leave. Only those on the spares that it
// needs.
std::vector<uint64_t> BorrowersInTheWay(const State& state, const pb::JobRecord& job);

// Call when a running job has saved a checkpoint. If it should leave a node, it will do so shortly.
void PlanMove(State& state, const pb::JobRecord& job);
// Called when the job's entry in State::moves is due.
void OnMoveDue(State& state, pb::JobRecord& job);

}  // namespace muster::core
