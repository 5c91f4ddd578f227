#include <algorithm>
#include <map>
#include <set>

#include "client/session/connect.h"
#include "client/slurm/associations.h"
#include "client/slurm/commands.h"
#include "client/slurm/report.h"
#include "client/term/terminal.h"
#include "common/base/format.h"
#include "common/base/text.h"
#include "jobspec/model/slurm_variables.h"

namespace muster::slurm {
namespace {

struct AssociationField {
  ReportField field;
  std::string (*text)(const Association&);
};

const pb::Share& LimitsOf(const Association& each) {
  return each.user.name().empty() ? each.project : each.user;
}

std::vector<AssociationField> AssociationFields(bool of_clusters) {
  using A = const Association&;
  std::vector<AssociationField> fields = {
      {{"Cluster", 10}, [](A) { return std::string(jobspec::kSlurmClusterName); }},
      {{"Account", 10}, [](A a) { return a.project.name(); }},
      {{"User", 10}, [](A a) { return a.user.name(); }},
      {{"Share", 9}, [](A a) { return Format("{}", LimitsOf(a).share()); }},
      {{"Fairshare", 9}, [](A a) { return Format("{}", LimitsOf(a).share()); }},
      {{"GrpTRES", 13}, [](A a) { return QuotaText(LimitsOf(a)); }},
      {{"GrpJobs", 7},
       [](A a) { return LimitsOf(a).has_max_jobs() ? std::to_string(LimitsOf(a).max_jobs()) : ""; }}};
  if (of_clusters) fields.push_back({{"Name", 10}, fields[0].text});
  // Muster has nothing like these, or does not tell them.
  for (const std::string_view name :
       Split("Partition,QOS,Def QOS,DefaultQOS,Def Acct,DefaultAccount,Admin,AdminLevel,Descr,"
             "Description,Org,Organization,Priority,MaxJobs,MaxSubmit,MaxSubmitJobs,MaxTRES,"
             "MaxTRESPerUser,MaxTRESPU,MaxWall,GrpSubmit,GrpWall,GrpTRESMins,MaxTRESMins,Flags,Name",
             ','))
    fields.push_back({{name, 10}, [](A) { return std::string(); }});
  return fields;
}

struct Question {
  // "user", "account", "association", "cluster" or "qos".
  std::string entity;
  std::string format;
  bool with_associations = false;
  // By "user", "account" and "cluster".
  std::map<std::string, Args> wanted;
};

// Any start of a word will do, and so will its plural.
std::string Complete(const std::string& word, std::initializer_list<const char*> known) {
  const auto* const found = std::ranges::find_if(
      known, [&](const char* each) { return !word.empty() && Format("{}s", each).starts_with(Lower(word)); });
  return found == known.end() ? "" : *found;
}

Result<Question> ReadQuestion(const ParsedFlags& given) {
  const Args& words = given.words;
  if (words.empty() || Complete(words[0], {"list", "show"}).empty())
    return Invalid("it can only list", "projects, users and quotas are set in the scheduler's configuration");
  Question question{.entity = words.size() > 1
                                  ? Complete(words[1], {"user", "account", "association", "cluster", "qos"})
                                  : "",
                    .with_associations = given.Has("associations")};
  if (question.entity.empty()) return Invalid("it lists users, accounts, associations, clusters and qos");
  for (const std::string& word : std::span(words).subspan(2)) {
    const size_t equals = word.find('=');
    const bool has_key = equals != std::string::npos;
    const std::string key =
        has_key ? Complete(word.substr(0, equals), {"format", "name", "user", "account", "cluster"}) : "name";
    const std::string value = has_key ? word.substr(equals + 1) : word;
    if (key.empty())
      return Invalid("cannot list by " + Quoted(word), "it takes user=, account=, cluster= and format=");
    question.with_associations |= Lower(word).starts_with("withassoc");
    if (key == "format") question.format += "," + value;
    if (key == "format" || Lower(word).starts_with("withassoc") || Lower(word) == "where" ||
        Lower(word) == "tree")
      continue;
    for (const std::string_view name : Split(value, ','))
      question.wanted[key == "name" ? question.entity : key].emplace_back(name);
  }
  return question;
}

std::string UsualFields(const Question& question) {
  if (question.entity == "association" || question.with_associations)
    return "Cluster,Account,User,Partition,Share,GrpJobs,GrpTRES,QOS";
  return question.entity == "qos" ? "Name" : question.entity;
}

}  // namespace

QueryFlags SacctmgrFlags() {
  return {WithReportFlags({{.name = "associations", .letter = 's', .help = "A line for each user's project"},
                           {"help", 'h', "usage", "", "Show this help"},
                           {"immediate", 'i'},
                           {"quiet", 'Q'},
                           {"readonly", 'r'}}),
          {{"verbose", 'v'}},
          {{"json", 0, "yaml", "V", "use --parsable2", "true"}}};
}

Result<int> Sacctmgr(const ParsedFlags& given) {
  MUSTER_ASSIGN(Question question, ReadQuestion(given));
  const std::string& entity = question.entity;
  const std::vector<AssociationField> fields = AssociationFields(entity == "cluster");
  MUSTER_ASSIGN(const Report report,
                MakeReport(given, question.format.empty() ? UsualFields(question) : question.format, fields));
  MUSTER_ASSIGN(client::Client client, cli::Connect());
  MUSTER_ASSIGN(const std::vector<Association> associations,
                ListAssociations(client, question.wanted["user"]));
  const auto is_wanted = [&](const char* key, std::string_view name) {
    return question.wanted[key].empty() || std::ranges::count(question.wanted[key], name) != 0;
  };
  std::string text = report.Headings();
  std::set<std::string> listed;
  for (Association each : associations) {
    const bool is_of_user = !each.user.name().empty();
    if (entity == "qos" || !is_wanted("cluster", jobspec::kSlurmClusterName) ||
        !is_wanted("account", each.project.name()) || !is_wanted("user", each.user.name()) ||
        (entity == "user" && !is_of_user))
      continue;
    if (entity != "association" && !question.with_associations) {
      if (entity != "account") each.project.Clear();
      if (entity != "user") each.user.Clear();
      if (!listed.insert(each.project.name() + each.user.name()).second) continue;
    }
    text += report.Line([&](size_t index) { return fields[index].text(each); });
  }
  cli::Print(text);
  return 0;
}

}  // namespace muster::slurm
