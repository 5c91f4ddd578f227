// What the console is looking at, and what the scheduler has said of that.
#pragma once

#include <memory>
#include <optional>

#include "common/base/result.h"
#include "proto/console_api.pb.h"
#include "proto/sharing_api.pb.h"
#include "proto/tuning_api.pb.h"

namespace muster::top {

// The first four are tabs.
enum class Page { kOverview, kJobs, kNodes, kExperiments, kJob, kNode, kExperiment };

struct Query {
  Page page = Page::kOverview;
  // The job, node or experiment.
  std::string id = {};
  std::string filter = {};
  // In OrdersOf.
  size_t order = 0;
  bool reverse = false;
  bool finished = false;
  bool mine = false;
  uint32_t limit = 200;
  // Whose log. Absent: all.
  std::optional<uint32_t> rank = {};

  bool operator==(const Query&) const = default;
};

inline std::vector<std::string> OrdersOf(Page page) {
  if (page == Page::kNodes) return {"name", "state", "free GPUs", "use"};
  if (page == Page::kExperiments) return {"newest", "name", "user", "state"};
  if (page == Page::kJobs || page == Page::kOverview) return {"state", "id", "name", "user", "gpus", "time"};
  return {""};
}

struct LogLine {
  std::string label;
  std::string text;
};

struct Picture {
  // What it answers.
  Query query;
  pb::Overview cluster = {};
  pb::SearchJobsResponse jobs = {};
  pb::ListExperimentsResponse experiments = {};
  pb::Job job = {};
  pb::Explanation explanation = {};
  pb::Experiment experiment = {};
  std::vector<LogLine> log = {};
  // How many lines came before those.
  size_t log_dropped = 0;
  // Why the page, or its log, cannot be shown.
  std::string refusal = {};
  std::string log_refusal = {};
};

struct Action {
  std::string question;
  std::string method;
  // A job, node or experiment.
  std::string target;
  std::string reason = {};
};

// A page as the user has left it.
struct View {
  Query query;
  // The row, by its id and, should that go, by its place.
  std::string selected = {};
  size_t cursor = 0;
  size_t top = 0;
  bool has_cursor = true;
  // Of a log: the number of the line after the last that shows. Absent: it follows the end.
  std::optional<size_t> log_end = {};
  // Lines by which keys have asked to move that, since the last drawing.
  int64_t log_scroll = 0;
  size_t log_column = 0;
};

struct State {
  enum class Mode { kBrowsing, kFiltering, kConfirming, kHelp };

  [[nodiscard]] View& view() { return views.back(); }
  [[nodiscard]] const View& view() const { return views.back(); }
  // The picture is of this page, if perhaps with other options.
  [[nodiscard]] bool has_page() const {
    return picture->query.page == view().query.page && picture->query.id == view().query.id;
  }

  // Esc goes back to the one before.
  std::vector<View> views;
  std::shared_ptr<const Picture> picture;
  Mode mode = Mode::kBrowsing;
  Action action = {};
  // Until the next key.
  std::string notice = {};
  // Why the picture is old, if it is.
  std::string outage = {};
};

}  // namespace muster::top
