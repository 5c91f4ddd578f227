// The algorithms behind Suggest. The points that they propose need not lie on the axes' steps, or even in the
// unit cube; Suggest snaps them.
#pragma once

#include "scheduler/tuning/suggest.h"

namespace muster::tuning {

// The trials that were scored or have failed, best first.
std::vector<const Observation*> Ranked(History history);

// ProposeByTpe and ProposeByGp need at least one scored trial. ProposeByTpe sets only the given `axes` of
// `point`, and models them jointly.
void ProposeByTpe(const Space& space, History history, std::span<const size_t> axes, Random& random,
                  Point& point);
Point ProposeByGp(const Space& space, History history, Random& random);
// Sets only the ordered axes of `point`.
void ProposeByCmaEs(const Space& space, History history, Point& point);
Suggestion SuggestByHyperband(const Space& space, History history);
// All trials of earlier generations must have ended.
Suggestion SuggestByPbt(const Space& space, History history);

}  // namespace muster::tuning
