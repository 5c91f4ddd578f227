#pragma once

#include <string>
#include <vector>

#include "apiclient/client.h"
#include "common/config/flags.h"

namespace muster::slurm {

// Finding jobs as Slurm's commands name and filter them. An array is a row for each element that is a job,
// one for those that wait, and one for those that were cancelled meanwhile.

// "17_[1-3],18" gives four.
Result<std::vector<std::string>> ExpandJobIds(const std::vector<std::string>& lists);
// kNotFound if there is no such job.
Result<std::vector<pb::Job>> RowsOf(client::Client& client, const std::string& id);
// With `user` empty, everybody's.
Result<std::vector<pb::Job>> AllRows(client::Client& client, bool finished_too, const std::string& user = "");
// A row for each element instead.
std::vector<pb::Job> Unfold(std::vector<pb::Job> rows);

// --user, --me, --account, --partition, --name, --states and --nodelist, as far as they are given.
Status Filter(client::Client& client, const ParsedFlags& given, std::vector<pb::Job>& rows);

}  // namespace muster::slurm
