// Finds jobs as Slurm's commands name and filter them. Each result is a row of their output. An array gives a
// row for each element that has a job record, one row for all elements that have yet to start, and one for
// all that were cancelled before starting. A heterogeneous job gives a row for each component, with that
// component's resources and replicas.
#pragma once

#include <functional>
#include <set>

#include <string>
#include <vector>

#include "apiclient/client.h"
#include "common/config/flags.h"

namespace muster::slurm {

// Whether a row counts as being in a state, such as "RUNNING", where that is not simply its present one.
using HadState = std::function<bool(const pb::Job&, const std::string&)>;

// Each value of an option that may be repeated, as it was given.
std::vector<std::string> ValuesOf(const ParsedFlags& given, std::string_view flag);
// The seconds of an option that is written like --time, or `otherwise` if it was not given.
Result<int64_t> ReadSeconds(const ParsedFlags& given, const char* flag, int64_t otherwise);
// Expands lists of ids: "17_[1-3],18" gives 17_1, 17_2, 17_3 and 18.
Result<std::vector<std::string>> ExpandJobIds(const std::vector<std::string>& lists);
// The rows of one job, array or component; a step's id stands for its job's. Fails with kNotFound if there is
// no such job.
Result<std::vector<pb::Job>> RowsOf(client::Client& client, const std::string& id);
// The rows of those of `ids` that exist, each once.
Result<std::vector<pb::Job>> RowsOfAll(client::Client& client, const std::vector<std::string>& ids);
// The id by which the scheduler knows the job of `id`. `named` has all the ids that the command was given.
// Fails if they are only some of the job's components, as those cannot be changed alone.
Result<std::string> IdToChange(client::Client& client, const std::string& id,
                               const std::set<std::string>& named);
// The rows of a job that is no array.
std::vector<pb::Job> RowsOf(pb::Job job);
// The rows of all of `user`'s jobs, or of everybody's if `user` is empty.
Result<std::vector<pb::Job>> AllRows(client::Client& client, bool finished_too, const std::string& user = "");
// Replaces each row that stands for several elements of an array with a row for each element.
std::vector<pb::Job> Unfold(std::vector<pb::Job> rows);

// The step that srun has started as `id` in `job`, which must have been fetched in full.
Result<pb::Step> FindSrunStep(const pb::Job& job, const std::string& id);

// Removes the rows that do not match those of these options that are given: --user, --group, --me, --notme,
// --account, --partition, --name, --states, --reason, --nodelist, --reservation, --constraints, --qos,
// --wckey and --licenses.
Status Filter(client::Client& client, const ParsedFlags& given, std::vector<pb::Job>& rows,
              const HadState& had_state = nullptr);

}  // namespace muster::slurm
