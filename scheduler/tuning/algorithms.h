// The algorithms behind Suggest. Their points need not lie on the axes' steps, or even in the cube.
#pragma once

#include "scheduler/tuning/suggest.h"

namespace muster::tuning {

// Those that were scored or failed, best first.
std::vector<const Observation*> Ranked(History history);

// These two need a trial that has been scored. The first sets `axes` of `point`, which it models together.
void ProposeByTpe(const Space& space, History history, std::span<const size_t> axes, Random& random,
                  Point& point);
Point ProposeByGp(const Space& space, History history, Random& random);
// It sets the ordered axes.
void ProposeByCmaEs(const Space& space, History history, Point& point);
Suggestion SuggestByHyperband(const Space& space, History history);

}  // namespace muster::tuning
