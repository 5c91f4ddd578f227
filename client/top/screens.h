// Draws the pages of `muster top` as lines of text. Nothing here reads a key or calls the scheduler.
#pragma once

#include <functional>

#include "client/top/canvas.h"
#include "client/top/model.h"

namespace muster::top {

// A row that can be selected. Enter opens `page` for `id`.
struct Target {
  Page page;
  std::string id;
};

// The rows of the page's list, in their order.
std::vector<Target> TargetsOf(const State& state);
// Draws the whole screen. Also clamps the current view's cursor and scroll position to the content.
Lines DrawScreen(State& state, Size size);

// The rest is shared by the files that draw the pages.

Span StateSpan(const std::string& state);
// The one-character symbol for a GPU's use.
Span CellSpan(const pb::Overview::Cell& cell);
// Whether each word of the filter is in the text, in any case.
bool Mentions(const std::string& text, const std::string& filter);
// The time from `start` to `end`, or to now if `end` is unset. "-" if `start` is unset.
std::string RunTimeOf(const google::protobuf::Timestamp& start, const google::protobuf::Timestamp& end);

// The rows that pass the current view's filter, in the order shown.
std::vector<const pb::Overview::Tile*> ListedNodes(const State& state);
std::vector<const pb::Experiment*> ListedExperiments(const State& state);
std::vector<const pb::Trial*> ListedTrials(const State& state);

std::vector<const pb::AuditEntry*> ListedEntries(const State& state);

// Each draws one page's body, laid out for `size`. DrawScreen cuts off any excess.
Lines DrawOverview(State& state, Size size);
Lines DrawJobs(State& state, Size size);
Lines DrawNodes(State& state, Size size);
Lines DrawExperiments(State& state, Size size);
Lines DrawAudit(State& state, Size size);
Lines DrawJob(State& state, Size size);
Lines DrawNode(State& state, Size size);
Lines DrawExperiment(State& state, Size size);

// A scrolling table of `count` rows. Calls `row` only for the visible rows. Shows `otherwise` if there are no
// rows and no filter.
Lines DrawList(View& view, Size size, const std::vector<Column>& columns, size_t count,
               const std::function<std::vector<Line>(size_t)>& row, const std::string& otherwise);
void Append(Lines& lines, Lines more);
inline Line Of(Span span) { return {{std::move(span)}}; }
// The part of `size` that is left below `lines`.
inline Size Below(const Lines& lines, Size size) {
  return {size.rows - static_cast<int>(lines.size()), size.columns};
}

}  // namespace muster::top
