// The user's files that have the names of those about to be pulled, and that must not be lost to them.
#pragma once

#include "client/requests/job_files.h"

namespace muster::cli {

// The first few, quoted, and how many more there are.
std::string NameSome(const std::vector<std::string>& paths);

// Gives one of the job's files a name that ends in `suffix`, and of which `is_taken` is false.
void RenameFile(client::JobFiles& files, const std::string& path, const std::string& suffix,
                const std::function<bool(const std::string&)>& is_taken);

// These two give the job's file another name.
// Where it may be half written.
void SpareWhole(const std::string& dir, client::JobFiles& files);
// Where the user's has changed since that time.
void SpareChanged(const std::string& dir, const std::string& job, int64_t since_micros,
                  client::JobFiles& files);

// These two give the user's file another name.
// One that the snapshot left out, such as an ignored log, has a history that the job's version lacks.
Status MoveUnseenAside(const std::string& dir, const std::string& job, const trees::Entries& snapshot,
                       const trees::Entries& entries);
// SQLite would apply an older database's journal to the one that is pulled.
Status MoveStaleJournalsAside(const std::string& dir, const std::string& job, const trees::Entries& entries);

}  // namespace muster::cli
