#include "client/top/keys.h"

#include <algorithm>

#include "client/top/screens.h"
#include "common/base/format.h"
#include "common/base/text.h"
#include "joblog/log_lines.h"
#include "jobspec/model/spec.h"

namespace muster::top {
namespace {

using Kind = Key::Kind;

constexpr uint32_t kMostJobRows = 10'000;
constexpr int64_t kToTheEnd = 1'000'000'000;

void Edit(std::string& text, const Key& key) {
  constexpr size_t kLongest = 100;
  if (key.kind == Kind::kText && text.size() < kLongest) text += key.text;
  if (key.kind == Kind::kErase && !text.empty())
    text.resize(WholeCharacters(std::string_view(text).substr(0, text.size() - 1)).size());
}

void Move(State& state, int64_t rows) {
  View& view = state.view();
  if (view.query.page == Page::kJob) {
    view.log_scroll += rows;
    return;
  }
  view.selected.clear();
  view.cursor = std::max<int64_t>(static_cast<int64_t>(view.cursor) + rows, 0);
  if (state.picture->jobs.more())
    view.query.limit = std::clamp<size_t>(2 * (view.cursor / 100 * 100), view.query.limit, kMostJobRows);
}

void Rearrange(View& view) { view = {view.query}; }

// The page's own job, node or experiment, or else the selected one.
std::string Aim(const State& state, Page kind) {
  if (state.view().query.page == kind) return state.view().query.id;
  const std::vector<Target> targets = TargetsOf(state);
  const size_t cursor = state.view().cursor;
  return cursor < targets.size() && targets[cursor].page == kind ? targets[cursor].id : "";
}

std::optional<Action> ActionOf(const State& state, char letter) {
  if (const std::string node = Aim(state, Page::kNode); !node.empty()) {
    if (letter == 'd') return Action{Format("Drain {}?", node), "DrainNode", node};
    if (letter == 'u')
      return Action{Format("Put {} and all its GPUs back in service?", node), "ResumeNode", node};
  }
  if (const std::string id = Aim(state, Page::kExperiment); !id.empty() && letter == 'c') {
    return Action{Format("Stop experiment {} and cancel its trials?", id), "StopExperiment", id};
  }
  const std::string id = Aim(state, Page::kJob);
  if (id.empty() || !state.has_page() || letter == 'd' || letter == 'u') return std::nullopt;
  const auto& rows = state.picture->jobs.jobs();
  const auto row = std::ranges::find(rows, id, &pb::JobRow::id);
  const pb::Job& own = state.picture->job;
  const bool is_held = (row != rows.end() ? row->reason() : own.reason()) == pb::Reason::HELD;
  const std::string& name = row != rows.end() ? row->name() : own.name();
  const std::string verb = letter == 'c'   ? "Cancel"
                           : letter == 'e' ? "Requeue"
                           : is_held       ? "Release"
                                           : "Hold";
  return Action{Format("{} job {}{}?", verb, id, name.empty() ? "" : " (" + Shorten(name, 30) + ")"),
                verb + "Job", id};
}

void Propose(State& state, char letter) {
  const std::optional<Action> action = ActionOf(state, letter);
  if (!action) {
    state.notice = letter == 'd' || letter == 'u' ? "Select a node first, under 3." : "Select a job first.";
  } else if (!state.outage.empty()) {
    state.notice = "Nothing can be changed until the scheduler answers.";
  } else {
    state.action = *action;
    state.mode = State::Mode::kConfirming;
  }
}

void NextRank(State& state) {
  std::optional<uint32_t>& rank = state.view().query.rank;
  rank = rank ? *rank + 1 : 0;
  if (*rank >= jobspec::CountProcesses(state.picture->job.spec())) rank.reset();
  Rearrange(state.view());
}

void OnOption(View& view, char letter) {
  Query& query = view.query;
  const bool lists_jobs =
      query.page == Page::kOverview || query.page == Page::kJobs || query.page == Page::kNode;
  if (letter == 's') query.order = (query.order + 1) % OrdersOf(query.page).size();
  if (letter == 'r' && query.page <= Page::kExperiments) query.reverse = !query.reverse;
  if (letter == 'a' && lists_jobs) query.finished = !query.finished;
  if (letter == 'm' && (lists_jobs || query.page == Page::kExperiments)) query.mine = !query.mine;
  Rearrange(view);
}

// The last, the audit log, is for administrators.
int CountTabs(const State& state) {
  return static_cast<int>(Page::kAudit) + (state.picture->cluster.admin() ? 1 : 0);
}

void GoToTab(State& state, int tab) {
  state.views = {View{{.page = static_cast<Page>(tab % CountTabs(state))}}};
}

Outcome OnLetter(State& state, char letter) {
  if (letter == 'q') return Outcome::kQuit;
  if (letter == 'x') {
    state.shell_job = Aim(state, Page::kJob);
    if (!state.shell_job.empty()) return Outcome::kShell;
    state.notice = "Select a job first.";
  }
  if (letter >= '1' && letter < '1' + CountTabs(state)) GoToTab(state, letter - '1');
  if (letter == 'j' || letter == 'k') Move(state, letter == 'j' ? 1 : -1);
  if (letter == 'g' || letter == 'G') Move(state, letter == 'G' ? kToTheEnd : -kToTheEnd);
  if (letter == '/') state.mode = State::Mode::kFiltering;
  if (letter == '?') state.mode = State::Mode::kHelp;
  if (letter == 'n' && state.view().query.page == Page::kJob) NextRank(state);
  if (std::string_view("sram").find(letter) != std::string_view::npos) OnOption(state.view(), letter);
  if (std::string_view("chedu").find(letter) != std::string_view::npos) Propose(state, letter);
  return Outcome::kStay;
}

Outcome Browse(State& state, const Key& key, int page_rows) {
  constexpr size_t kSideways = 20;
  View& view = state.view();
  const std::vector<Target> targets = TargetsOf(state);
  switch (key.kind) {
    case Kind::kText:
      return OnLetter(state, key.text.at(0));
    case Kind::kUp:
      Move(state, -1);
      break;
    case Kind::kDown:
      Move(state, 1);
      break;
    case Kind::kPageUp:
      Move(state, -page_rows);
      break;
    case Kind::kPageDown:
      Move(state, page_rows);
      break;
    case Kind::kHome:
      Move(state, -kToTheEnd);
      break;
    case Kind::kEnd:
      Move(state, kToTheEnd);
      break;
    case Kind::kLeft:
      view.log_column -= std::min(view.log_column, kSideways);
      break;
    case Kind::kRight:
      view.log_column += kSideways;
      break;
    case Kind::kTab:
      GoToTab(state, static_cast<int>(state.views[0].query.page) + 1);
      break;
    case Kind::kEnter:
      if (view.query.page != Page::kAudit && view.cursor < targets.size())
        state.views.push_back({{targets[view.cursor].page, targets[view.cursor].id}});
      break;
    case Kind::kEscape:
    case Kind::kErase:
      if (state.views.size() > 1 && view.query.filter.empty()) {
        state.views.pop_back();
      } else {
        view.query.filter.clear();
      }
  }
  return Outcome::kStay;
}

}  // namespace

Outcome OnKey(State& state, const Key& key, int page_rows) {
  state.notice.clear();
  const State::Mode mode = std::exchange(state.mode, State::Mode::kBrowsing);
  const bool ends_typing = key.kind == Kind::kEnter || key.kind == Kind::kEscape;
  if (mode == State::Mode::kBrowsing) return Browse(state, key, page_rows);
  if (mode == State::Mode::kHelp) return Outcome::kStay;
  if (mode == State::Mode::kConfirming && state.action.method != "DrainNode")
    return Lower(key.text) == "y" ? Outcome::kAct : Outcome::kStay;
  if (!ends_typing) state.mode = mode;
  if (mode == State::Mode::kConfirming) {
    Edit(state.action.reason, key);
    return key.kind == Kind::kEnter ? Outcome::kAct : Outcome::kStay;
  }
  Edit(state.view().query.filter, key);
  if (key.kind == Kind::kEscape) state.view().query.filter.clear();
  Rearrange(state.view());
  return Outcome::kStay;
}

}  // namespace muster::top
