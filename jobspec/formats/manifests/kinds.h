// The readers for each kind of job manifest, and helpers that they share. Each Read*Job function adds to the
// draft of `spec.reading()`.
#pragma once

#include "jobspec/formats/manifests/fields.h"

namespace muster::jobspec {

// How long a job's other replicas may take to finish after its leader has ended.
inline constexpr uint32_t kLingerSeconds = 60;

// Whether `kind` is PyTorchJob, TFJob, JAXJob, XGBoostJob or MPIJob.
bool IsOperatorJob(std::string_view kind);
void ReadOperatorJob(const std::string& kind, const Field& spec);
// `runtime` is the spec of the TrainingRuntime that the TrainJob names. If the file lacks that runtime, the
// field is absent and a preset of the same name is used.
void ReadTrainJob(const Field& spec, const Field& runtime);
void ReadVertexJob(const Field& spec);

// Blocks the job if `flavour` names an MPI implementation other than Open MPI.
void CheckMpiFlavour(const Field& flavour);
// A value for torchrun's --nproc-per-node: a number, "auto", "cpu" or "gpu". Empty if the field is absent.
std::string ReadProcsPerNode(const Field& field);
// Sets the job's time limit from activeDeadlineSeconds, if that is present.
void ReadDeadline(const Field& seconds);

}  // namespace muster::jobspec
