// The two commands of muster-trainer. All ranks run the same one, and each returns the process's exit status.
#pragma once

#include "app/options.h"
#include "parallel/group.h"

namespace trainer {

// Trains and evaluates the model, from the newest checkpoint if there is one.
int Train(const Options& options, parallel::Group& group);
// Measures all-reduce, and the link between each pair of nodes.
int Bench(const Options& options, parallel::Group& group);

}  // namespace trainer
