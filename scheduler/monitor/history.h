// Utilisation of the cluster and of each job, in bounded series that are kept in files. Use it from one
// thread.
#pragma once

#include <map>
#include <string>

#include "common/base/result.h"
#include "proto/history.pb.h"

namespace muster::monitor {

inline constexpr int kMaxSamples = 720;
// The id of the whole cluster's series. Any other id is a job's.
inline constexpr uint64_t kCluster = 0;

// Appends `sample`, or averages it into the last sample if that is of the same period or a later one.
void AddSample(pb::Series& series, pb::Sample sample);

class History {
 public:
  History(std::string dir, uint32_t period_s) : dir_(std::move(dir)), period_s_(period_s) {}

  // Adds `sample` to the series of `id`, and writes its file about every two minutes.
  void Add(uint64_t id, const pb::Sample& sample);
  // Writes the file, and forgets the series.
  void Close(uint64_t id);
  void Remove(uint64_t id);
  void SaveAll();
  // The finest series of `id` that can cover `span_s` seconds, or else the coarsest.
  [[nodiscard]] Result<pb::Series> Read(uint64_t id, uint32_t span_s) const;

 private:
  struct Open {
    pb::HistoryFile file;
    int64_t saved_s = 0;
  };

  [[nodiscard]] std::string PathOf(uint64_t id) const;
  // A missing or damaged file gives empty series. A file of a newer format is an error.
  [[nodiscard]] Result<pb::HistoryFile> Load(uint64_t id) const;
  void Save(uint64_t id, const pb::HistoryFile& file) const;

  std::string dir_;
  uint32_t period_s_;
  std::map<uint64_t, Open> open_;
};

}  // namespace muster::monitor
