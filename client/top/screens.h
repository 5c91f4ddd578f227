// The pages, as lines. Nothing here reads a key or asks the scheduler.
#pragma once

#include <functional>

#include "client/top/canvas.h"
#include "client/top/model.h"

namespace muster::top {

// A row that can be selected, and opened as this page.
struct Target {
  Page page;
  std::string id;
};

// The rows of the page's list, in their order.
std::vector<Target> TargetsOf(const State& state);
// The whole screen. It keeps the view's cursor and scrolling within what there is.
Lines DrawScreen(State& state, Size size);

// The rest is for the pages' own files.

Span StateSpan(const std::string& state);
Span CellSpan(const pb::Overview::Cell& cell);
// Whether each word of the filter is in the text, in any case.
bool Mentions(const std::string& text, const std::string& filter);
std::string RunTimeOf(const google::protobuf::Timestamp& start, const google::protobuf::Timestamp& end);

std::vector<const pb::Overview::Tile*> ListedNodes(const State& state);
std::vector<const pb::Experiment*> ListedExperiments(const State& state);
std::vector<const pb::Trial*> ListedTrials(const State& state);

// Each fills at most `size`.
Lines DrawOverview(State& state, Size size);
Lines DrawJobs(State& state, Size size);
Lines DrawNodes(State& state, Size size);
Lines DrawExperiments(State& state, Size size);
Lines DrawJob(State& state, Size size);
Lines DrawNode(State& state, Size size);
Lines DrawExperiment(State& state, Size size);

// A table of which only the rows around the cursor are made.
Lines DrawList(View& view, Size size, const std::vector<Column>& columns, size_t count,
               const std::function<std::vector<Line>(size_t)>& row, const std::string& otherwise);
void Append(Lines& lines, Lines more);
inline Line Of(Span span) { return {{std::move(span)}}; }
// What `lines` leave of `size`.
inline Size Below(const Lines& lines, Size size) {
  return {size.rows - static_cast<int>(lines.size()), size.columns};
}

}  // namespace muster::top
