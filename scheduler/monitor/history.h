// Utilisation of the cluster and of each job, in bounded series that are kept in files. Use it from one
// thread.
#pragma once

#include <map>
#include <string>

#include "common/base/result.h"
#include "proto/history.pb.h"

namespace muster::monitor {

inline constexpr int kMaxSamples = 720;
// In place of a job's id.
inline constexpr uint64_t kCluster = 0;

// It joins the last sample if that is of the same period, or of a later one.
void AddSample(pb::Series& series, pb::Sample sample);

class History {
 public:
  History(std::string dir, uint32_t period_s) : dir_(std::move(dir)), period_s_(period_s) {}

  // It writes the file now and then.
  void Add(uint64_t id, const pb::Sample& sample);
  // Writes the file, and forgets the series.
  void Close(uint64_t id);
  void Remove(uint64_t id);
  void SaveAll();
  [[nodiscard]] Result<pb::Series> Read(uint64_t id, uint32_t span_s) const;

 private:
  struct Open {
    pb::HistoryFile file;
    int64_t saved_s = 0;
  };

  [[nodiscard]] std::string PathOf(uint64_t id) const;
  // One that is missing or damaged is empty.
  [[nodiscard]] Result<pb::HistoryFile> Load(uint64_t id) const;
  void Save(uint64_t id, const pb::HistoryFile& file) const;

  std::string dir_;
  uint32_t period_s_;
  std::map<uint64_t, Open> open_;
};

}  // namespace muster::monitor
