#pragma once

#include "app/options.h"
#include "parallel/group.h"

namespace trainer {

// Each returns the exit status.
int Train(const Options& options, parallel::Group& group);
int Bench(const Options& options, parallel::Group& group);

}  // namespace trainer
