#include <algorithm>
#include <array>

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

// Shares and usage are a project's among all projects, or a user's among all users.
struct Standing {
  const Association& association;
  const pb::Share& own;
  double all_shares;
  double all_usage;

  [[nodiscard]] std::string Usage() const {
    return Format("{:.6f}", all_usage > 0 ? own.recent_gpu_hours() / all_usage : 0);
  }
};

struct ShareField {
  ReportField field;
  std::string (*text)(const Standing&);
};

std::string NoShareText(const Standing& /*standing*/) { return ""; }

using S = const Standing&;
const auto kShareFields = std::to_array<ShareField>({
    {{"Account", -20}, [](S s) { return s.association.project.name(); }},
    {{"User", 10}, [](S s) { return s.association.user.name(); }},
    {{"RawShares", 10}, [](S s) { return Format("{}", s.own.share()); }},
    {{"NormShares", 11},
     [](S s) { return Format("{:.6f}", s.own.share() / std::max(s.all_shares, s.own.share())); }},
    {{"RawUsage", 11}, [](S s) { return Format("{:.0f}", s.own.recent_gpu_hours() * 3600); }},
    {{"NormUsage", 11}, [](S s) { return s.Usage(); }},
    {{"EffectvUsage", 13}, [](S s) { return s.Usage(); }},
    {{"Cluster", 10}, [](S) { return std::string(jobspec::kSlurmClusterName); }},
    // Muster orders jobs without these.
    {{"FairShare", 10}, NoShareText},
    {{"LevelFS", 10}, NoShareText},
    {{"Partition", 12}, NoShareText},
    {{"GrpTRESMins", 30}, NoShareText},
    {{"TRESRunMins", 30}, NoShareText},
});

}  // namespace

QueryFlags SshareFlags() {
  return {WithReportFlags({{"account", 'A', "accounts", "NAME,...", "Only these projects"},
                           {"user", 'u', "users", "NAME,...", "These users (default: you)"},
                           {.name = "all", .letter = 'a', .help = "All users"},
                           {.name = "Users", .letter = 'U', .help = "No lines for the projects themselves"},
                           {"format", 'o', "", "FIELD[%WIDTH],...", "The fields"},
                           {.name = "long", .letter = 'l', .help = "More fields"},
                           ClustersFlag(),
                           {"partition", 'm'}}),
          {{"verbose", 'v'}},
          {{"json", 0, "yaml", "V", "use --parsable2", "true"}}};
}

Result<int> Sshare(const ParsedFlags& given) {
  MUSTER_TRY(ExpectNoWords(given));
  const std::string usual =
      Format("Account,User,{}RawShares,NormShares,RawUsage,{}EffectvUsage,FairShare",
             given.Has("partition") ? "Partition," : "", given.Has("long") ? "NormUsage," : "");
  MUSTER_ASSIGN(
      const Report report,
      MakeReport(given, given.Has("format") ? Join(given.List("format"), ",") : usual, kShareFields));
  MUSTER_ASSIGN(client::Client client, cli::Connect());
  MUSTER_ASSIGN(const pb::Cluster cluster, client.Call<pb::Cluster>("GetCluster", pb::GetClusterRequest()));
  MUSTER_ASSIGN(const auto listing,
                client.Call<pb::ListSharesResponse>("ListShares", pb::ListSharesRequest()));
  // By whether they are the users'.
  std::array<double, 2> shares{};
  std::array<double, 2> usage{};
  for (const pb::Share& share : listing.shares()) {
    shares.at(share.kind() == "user" ? 1 : 0) += share.name() == "*" ? 0 : share.share();
    usage.at(share.kind() == "user" ? 1 : 0) += share.recent_gpu_hours();
  }
  MUSTER_ASSIGN(const std::vector<Association> associations,
                ListAssociations(client, given.Has("user") || given.Has("all") ? given.List("user")
                                                                               : Args{cluster.user()}));
  const Args projects = given.List("account");
  std::string text = report.Headings();
  for (const Association& each : associations) {
    const size_t is_user = each.user.name().empty() ? 0 : 1;
    if ((given.Has("Users") && is_user == 0) ||
        (!projects.empty() && std::ranges::count(projects, each.project.name()) == 0))
      continue;
    const Standing standing{each, is_user != 0 ? each.user : each.project, shares.at(is_user),
                            usage.at(is_user)};
    text += report.Line([&](size_t index) { return kShareFields.at(index).text(standing); });
  }
  cli::Print(text);
  return 0;
}

}  // namespace muster::slurm
