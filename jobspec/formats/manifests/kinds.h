// The reader of each kind of manifest.
#pragma once

#include "jobspec/formats/manifests/fields.h"

namespace muster::jobspec {

// After a job's leader has ended, how long its peers may take to finish.
inline constexpr uint32_t kLingerSeconds = 60;

// Those of the training operator and the MPI operator.
bool IsOperatorJob(std::string_view kind);
void ReadOperatorJob(const std::string& kind, const Field& spec);
// `runtime` is the spec of the one that it names, if the file has that.
void ReadTrainJob(const Field& spec, const Field& runtime);
void ReadVertexJob(const Field& spec);

// Refuses all but Open MPI.
void CheckMpiFlavour(const Field& flavour);
// As for torchrun: a number, auto, cpu or gpu.
std::string ReadProcsPerNode(const Field& field);
void ReadDeadline(const Field& seconds);

}  // namespace muster::jobspec
