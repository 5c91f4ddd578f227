// Slurm's associations, which are the pairs of a user and a project that the user may name.
#pragma once

#include "apiclient/client.h"
#include "proto/sharing_api.pb.h"

namespace muster::slurm {

struct Association {
  pb::Share project;
  // Without a name in the association of the project itself.
  pb::Share user;
};

// Each project, followed by its associations with `users`. With none, those are all users that the scheduler
// knows of, and the caller. A group's members are looked up on this host.
Result<std::vector<Association>> ListAssociations(client::Client& client, std::vector<std::string> users);
// "cpu=64,gres/gpu=8": the quota of a user or a project.
std::string QuotaText(const pb::Share& share);

}  // namespace muster::slurm
