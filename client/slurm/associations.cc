#include "client/slurm/associations.h"

#include <algorithm>
#include <map>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/os/process.h"
#include "jobspec/model/gpus.h"

namespace muster::slurm {
namespace {

bool MayUse(const pb::Share& project, const std::string& user) {
  return project.users().empty() || std::ranges::any_of(project.users(), [&](const std::string& name) {
           if (!name.starts_with('@')) return name == user;
           const auto account = FindAccount(user);
           return account.ok() && IsInGroup(*account, name.substr(1));
         });
}

pb::Share PlainShare(const std::string& name) {
  pb::Share share;
  share.set_name(name);
  share.set_share(1);
  return share;
}

}  // namespace

Result<std::vector<Association>> ListAssociations(client::Client& client, std::vector<std::string> users) {
  MUSTER_ASSIGN(const auto listing,
                client.Call<pb::ListSharesResponse>("ListShares", pb::ListSharesRequest()));
  MUSTER_ASSIGN(const pb::Cluster cluster, client.Call<pb::Cluster>("GetCluster", pb::GetClusterRequest()));
  std::map<std::string, pb::Share> projects = {{"default", PlainShare("default")}};
  std::map<std::string, pb::Share> known = {{cluster.user(), PlainShare(cluster.user())}};
  for (const pb::Share& share : listing.shares()) {
    if (share.name() != "*") (share.kind() == "project" ? projects : known)[share.name()] = share;
    for (const std::string& name : share.users()) {
      if (!name.starts_with('@')) known.try_emplace(name, PlainShare(name));
    }
  }
  if (users.empty())
    std::ranges::transform(known, std::back_inserter(users), [](const auto& entry) { return entry.first; });
  std::vector<Association> associations;
  for (const auto& [name, project] : projects) {
    associations.push_back({project, {}});
    for (const std::string& user : users) {
      if (MayUse(project, user))
        associations.push_back({project, known.contains(user) ? known.at(user) : PlainShare(user)});
    }
  }
  return associations;
}

std::string QuotaText(const pb::Share& share) {
  std::vector<std::string> limits;
  if (share.has_max_cpus()) limits.push_back(Format("cpu={}", share.max_cpus()));
  if (share.has_max_gpus()) limits.push_back("gres/gpu=" + jobspec::FormatGpus(share.max_gpus()));
  return Join(limits, ",");
}

}  // namespace muster::slurm
