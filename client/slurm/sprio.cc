#include <algorithm>

#include "client/session/connect.h"
#include "client/slurm/commands.h"
#include "client/slurm/queue_fields.h"
#include "client/slurm/selection.h"
#include "client/term/terminal.h"

namespace muster::slurm {
namespace {

// Muster's order is no weighted sum, so the factors are 0.
const std::vector<JobField>& PriorityFields() {
  static const std::vector<JobField> all = [] {
    std::vector<JobField> fields;
    for (const auto& [letter, name] : {std::pair('i', "jobarrayid"),
                                       {'r', "partition"},
                                       {'u', "username"},
                                       {'o', "account"},
                                       {'n', "qos"},
                                       {'Y', "priority"},
                                       {'y', "priority"},
                                       {'N', "nice"},
                                       {'c', "cluster"}}) {
      fields.push_back(
          *std::ranges::find(JobFields(), name, [](const JobField& each) { return each.name.name; }));
      fields.back().name.letter = letter;
    }
    for (const auto& [letters, heading] : {std::pair<std::string_view, const char*>("aA", "AGE"),
                                           {"bB", "ASSOC"},
                                           {"fF", "FAIRSHARE"},
                                           {"jJ", "JOBSIZE"},
                                           {"pP", "PARTITION"},
                                           {"qQ", "QOS"},
                                           {"S", "SITE"},
                                           {"tT", "TRES"}}) {
      for (const char letter : letters) fields.push_back({{letter, heading, heading}, nullptr, "0"});
    }
    return fields;
  }();
  return all;
}

}  // namespace

QueryFlags SprioFlags() {
  return {{{"jobs", 'j', "", "ID,...", "Only these jobs"},
           {"user", 'u', "users", "NAME,...", "Only these users'"},
           {"partition", 'p', "", "NAME,...", "Only in these queues"},
           {"format", 'o', "", "FORMAT", "Fields by letter, as in '%.10i %Y'"},
           {"sort", 'S', "", "LETTERS", "The order (default: by their expected starts)"},
           {.name = "noheader", .letter = 'h', .help = "No headings"},
           {.name = "long", .letter = 'l', .help = "More fields"},
           ClustersFlag(),
           {"federation"},
           {"local"},
           {"sibling"}},
          {{"verbose", 'v'}},
          {{"weights", 'w', "", "",
            "Muster's order is no weighted sum; `muster explain JOB` shows what is ahead of a job"},
           {"norm", 'n', "", "",
            "Muster's order has no factors; `muster explain JOB` shows what is ahead of a job"}}};
}

Result<int> Sprio(const ParsedFlags& given) {
  MUSTER_TRY(ExpectNoWords(given));
  MUSTER_ASSIGN(const Args ids, ExpandJobIds(ValuesOf(given, "jobs")));
  MUSTER_ASSIGN(client::Client client, cli::Connect());
  MUSTER_ASSIGN(std::vector<pb::Job> rows, ids.empty() ? AllRows(client, false) : RowsOfAll(client, ids));
  MUSTER_TRY(Filter(client, given, rows));
  std::erase_if(rows, [](const pb::Job& job) { return job.state() != pb::JobState::PENDING; });
  std::ranges::stable_sort(rows, {}, [](const pb::Job& job) {
    return job.has_expected_start_at() ? job.expected_start_at().seconds() : INT64_MAX;
  });
  const char* usual = given.Has("long") ? "%.15i %9r %.8u %.8o %.10Y %.11N" : "%.15i %9r %.10Y";
  MUSTER_ASSIGN(const std::string text, JobTable(given, usual, PriorityFields(), rows));
  cli::Print(text);
  return 0;
}

}  // namespace muster::slurm
