// Turns the sources of a job's data into what its nodes can fetch, and decides who may use a project's.
#pragma once

#include "scheduler/data/blobs.h"

namespace muster::scheduler {

// The owner of the blobs that the caller means: the caller or, unless it is empty, `project`.
Result<std::string> OwnerFor(const Engine& engine, const Caller& caller, const std::string& project);
// The stored data sets that the caller may use: the caller's own, and those of the caller's projects.
Result<std::vector<pb::DataSet>> DataSetsFor(const Engine& engine, const Caller& caller);
// `reference` is PROJECT/NAME, or the NAME of the caller's own set, or else of just one project's.
Result<pb::DataSet> FindDataSet(const Engine& engine, const Caller& caller, const std::string& reference);

// At submission: fills in each DataSource, and makes the job wait for the jobs that it takes data from.
// Returns all the trees that the job needs.
Result<Blobs::Trees> ResolveData(const Engine& engine, const Caller& caller, pb::JobSpec& spec);

// Fails while an unfinished job takes its data from `job`, since each attempt reads its `job:` sources anew.
Status ExpectNoReader(const core::State& state, const pb::JobRecord& job, bool is_to_run_again);

}  // namespace muster::scheduler
