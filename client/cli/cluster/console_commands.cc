#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/cli/cluster/commands.h"
#include "client/requests/jobs.h"
#include "client/term/signals.h"
#include "client/term/terminal.h"
#include "client/top/session.h"
#include "common/base/format.h"
#include "common/base/text.h"
#include "common/os/process.h"

namespace muster::cli {
namespace {

Result<std::vector<top::View>> FirstViews(const ParsedFlags& given) {
  using top::Page;
  static const std::map<std::string, Page> tabs = {{"overview", Page::kOverview},
                                                   {"jobs", Page::kJobs},
                                                   {"nodes", Page::kNodes},
                                                   {"experiments", Page::kExperiments},
                                                   {"audit", Page::kAudit}};
  const auto tab = tabs.find(given.Has("view")     ? Lower(given.Value("view"))
                             : given.words.empty() ? "overview"
                                                   : "jobs");
  if (tab == tabs.end())
    return Invalid("--view: there is no " + Quoted(given.Value("view")),
                   "they are overview, jobs, nodes, experiments and audit");
  if (given.words.size() > 1)
    return Invalid("unexpected argument " + Quoted(given.words[1]), "give at most one job");
  std::vector<top::View> views = {{{tab->second}}};
  const Page member = tab->second == Page::kNodes         ? Page::kNode
                      : tab->second == Page::kExperiments ? Page::kExperiment
                                                          : Page::kJob;
  if (!given.words.empty()) views.push_back({{member, Printable(given.words[0])}});
  views.back().query.filter = Printable(given.Value("filter"));
  views.back().query.finished = given.Has("all");
  return views;
}

void PrintScreen(const top::Lines& lines) {
  constexpr std::array kStyles = {Style::kPlain, Style::kBold, Style::kDim,  Style::kGood,
                                  Style::kBusy,  Style::kBad,  Style::kBusy, Style::kGood};
  std::string screen;
  for (const top::Line& line : lines) {
    for (const top::Span& span : line.spans)
      screen += Styled(STDOUT_FILENO, kStyles.at(static_cast<size_t>(span.tone)), span.text);
    screen.erase(screen.find_last_not_of(' ') + 1) += '\n';
  }
  Print(screen);
}

// In a process of its own, so that the shell has the terminal and its signals to itself.
Status RunShellIn(const std::string& id) {
  MUSTER_ASSIGN(client::Client client, Connect());
  MUSTER_ASSIGN(const pb::Job job, client::GetJob(client, id, client::Detail::kBrief));
  MUSTER_TRY(ExpectOwnJob(client, job));
  if (job.state() != pb::JobState::RUNNING || job.has_array())
    return Error{ErrorCode::kConflict,
                 Format("Job {} is {}.", id, job.has_array() ? "an array" : "not running")};
  std::vector<std::string> words = {"muster", "shell", id};
  pid_t pid = 0;
  errno = posix_spawn(&pid, "/proc/self/exe", nullptr, nullptr, ToArgv(words).data(), environ);
  if (errno != 0) return SystemError("cannot start `muster shell`");
  while (waitpid(pid, nullptr, 0) < 0 && errno == EINTR) {
  }
  return {};
}

Result<int> Top(const ParsedFlags& given) {
  MUSTER_ASSIGN(std::vector<top::View> views, FirstViews(given));
  MUSTER_ASSIGN(client::Client client, Connect());
  if (given.Has("json")) {
    MUSTER_ASSIGN(const pb::Overview overview,
                  client.Call<pb::Overview>("GetOverview", pb::GetOverviewRequest()));
    PrintJson(overview);
    return 0;
  }
  if (given.Has("once") || isatty(STDIN_FILENO) == 0 || isatty(STDOUT_FILENO) == 0 ||
      GetEnv("TERM") == "dumb") {
    MUSTER_ASSIGN(const top::Lines lines, top::DrawOnce(std::move(client), std::move(views)));
    PrintScreen(lines);
    return 0;
  }
  Signals signals({SIGINT, SIGTERM, SIGHUP, SIGWINCH});
  const auto asks_to_end = [&] {
    const int number = signals.Take();
    return number != 0 && number != SIGWINCH;
  };
  MUSTER_TRY(top::Run(std::move(client),
                      {std::move(views), UsesColour(STDOUT_FILENO), signals.fd(), asks_to_end, RunShellIn}));
  return 0;
}

Result<int> Web(const ParsedFlags& given) {
  MUSTER_TRY(ExpectNoWords(given));
  MUSTER_ASSIGN(client::Client client, Connect());
  MUSTER_ASSIGN(pb::SignIn sign_in, client.Call<pb::SignIn>("CreateSignIn", pb::CreateSignInRequest()));
  if (client.endpoint().socket.empty())
    sign_in.set_url("https://" + client.place() + "/#code=" + sign_in.code());
  given.Has("json") ? PrintJson(sign_in) : Print(Printable(sign_in.url()) + "\n");
  Note(
      "it signs you in once, within 5 minutes; a browser warns of the cluster's own certificate until it "
      "trusts /ca.pem there");
  return 0;
}

}  // namespace

std::vector<Command> ConsoleCommands() {
  return {
      {.name = "top",
       .summary = "Watch the cluster, its jobs, nodes and experiments in the terminal",
       .usage = {"[OPTIONS] [JOB]", "[OPTIONS] --view nodes|experiments [NODE|EXPERIMENT]"},
       .flags =
           [] {
             return std::vector<Flag>{
                 {.name = "view", .value = "NAME", .help = "Start at overview, jobs, nodes or experiments"},
                 {.name = "filter", .value = "WORDS", .help = "Only the rows that have these"},
                 {.name = "all", .letter = 'a', .help = "With the finished jobs"},
                 {.name = "once", .help = "Print one screen, as when the output is no terminal"}};
           },
       .run = Top,
       .details = "Press ? for its keys."},
      {.name = "web",
       .summary = "Print an address that signs you in to the web console",
       .usage = {"[OPTIONS]"},
       .run = Web}};
}

}  // namespace muster::cli
