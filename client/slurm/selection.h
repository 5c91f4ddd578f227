// Finds jobs as Slurm's commands name and filter them. Each result is a row of their output. An array gives a
// row for each element that has a job record, one row for all elements that have yet to start, and one for
// all that were cancelled before starting.
#pragma once

#include <string>
#include <vector>

#include "apiclient/client.h"
#include "common/config/flags.h"

namespace muster::slurm {

// Expands lists of ids: "17_[1-3],18" gives 17_1, 17_2, 17_3 and 18.
Result<std::vector<std::string>> ExpandJobIds(const std::vector<std::string>& lists);
// The rows of one job or array. Fails with kNotFound if there is no such job.
Result<std::vector<pb::Job>> RowsOf(client::Client& client, const std::string& id);
// The rows of all of `user`'s jobs, or of everybody's if `user` is empty.
Result<std::vector<pb::Job>> AllRows(client::Client& client, bool finished_too, const std::string& user = "");
// Replaces each row that stands for several elements of an array with a row for each element.
std::vector<pb::Job> Unfold(std::vector<pb::Job> rows);

// Removes the rows that do not match --user, --me, --account, --partition, --name, --states or --nodelist,
// where given.
Status Filter(client::Client& client, const ParsedFlags& given, std::vector<pb::Job>& rows);

}  // namespace muster::slurm
