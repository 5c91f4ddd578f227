// The state of `muster top`: what the user is looking at, and what the scheduler has said about it.
#pragma once

#include <memory>
#include <optional>

#include "common/base/result.h"
#include "proto/console_api.pb.h"
#include "proto/sharing_api.pb.h"
#include "proto/tuning_api.pb.h"

namespace muster::top {

// The first five pages are the tabs. The others each show one job, node or experiment.
enum class Page { kOverview, kJobs, kNodes, kExperiments, kAudit, kJob, kNode, kExperiment };

// A page with its options: all that determines what is fetched.
struct Query {
  Page page = Page::kOverview;
  // The job, node or experiment that the page shows. Empty for a tab.
  std::string id = {};
  std::string filter = {};
  // The sort order, as an index into OrdersOf(page).
  size_t order = 0;
  bool reverse = false;
  // List finished jobs too.
  bool finished = false;
  bool mine = false;
  // The most jobs to fetch.
  uint32_t limit = 200;
  // The rank whose log is shown. Absent for all ranks.
  std::optional<uint32_t> rank = {};

  bool operator==(const Query&) const = default;
};

// The names of the sort orders that `page` offers.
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

// The data fetched for one Query. `cluster` is always set; the other fields depend on the page.
struct PageData {
  Query query;
  pb::Overview cluster = {};
  pb::SearchJobsResponse jobs = {};
  pb::ListExperimentsResponse experiments = {};
  pb::ListAuditResponse audit = {};
  pb::Job job = {};
  pb::Explanation explanation = {};
  // The points of the job's first few metrics.
  pb::MetricList metrics = {};
  pb::Experiment experiment = {};
  std::vector<LogLine> log = {};
  // How many lines before the first of `log` were read and have been dropped.
  size_t log_dropped = 0;
  // Why the page, or its log, cannot be shown.
  std::string refusal = {};
  std::string log_refusal = {};
};

// A change that the user asks for, such as cancelling a job.
struct Action {
  // The prompt for confirmation.
  std::string question;
  // The API method, such as "CancelJob".
  std::string method;
  // A job, node or experiment.
  std::string target;
  // For DrainNode: the reason that the user has typed.
  std::string reason = {};
};

// A page as the user has left it.
struct View {
  Query query;
  // The selected row's id, and its index. The cursor follows the id, and keeps its index if that row
  // disappears.
  std::string selected = {};
  size_t cursor = 0;
  // The index of the first visible row.
  size_t top = 0;
  bool has_cursor = true;
  // The number of the log line after the last visible line. Absent while the view follows the log's end.
  std::optional<size_t> log_end = {};
  // Lines by which keys have asked to move `log_end` since the screen was last drawn.
  int64_t log_scroll = 0;
  // How many characters the log is scrolled to the right.
  size_t log_column = 0;
};

struct State {
  enum class Mode { kBrowsing, kFiltering, kConfirming, kHelp };

  [[nodiscard]] View& view() { return views.back(); }
  [[nodiscard]] const View& view() const { return views.back(); }
  // Whether `picture` is of the current view's page, though perhaps with another filter or order.
  [[nodiscard]] bool has_page() const {
    return picture->query.page == view().query.page && picture->query.id == view().query.id;
  }

  // A stack, with the current view last. Esc pops it.
  std::vector<View> views;
  std::shared_ptr<const PageData> picture;
  Mode mode = Mode::kBrowsing;
  // In Mode::kConfirming, the action that awaits confirmation.
  Action action = {};
  // The job in which the user has asked for a shell.
  std::string shell_job = {};
  // A message in the footer, shown until the next key.
  std::string notice = {};
  // Why `picture` cannot be refreshed. Empty while it can.
  std::string outage = {};
};

}  // namespace muster::top
