#include "scheduler/monitor/history.h"

#include <unistd.h>

#include <algorithm>

#include "common/logging/logging.h"
#include "common/os/checksum.h"
#include "common/os/files.h"

namespace muster::monitor {
namespace {

constexpr uint32_t kHistoryFormat = 1;
constexpr size_t kMaxHistoryBytes = size_t{1} << 20;
constexpr int64_t kSaveEverySeconds = 120;
// Thousands of jobs may have one in memory.
constexpr int kMaxJobSamples = 240;

void Blend(pb::Sample& into, const pb::Sample& more) {
  const auto* fields = pb::Sample::GetReflection();
  const double share = static_cast<double>(more.readings()) / (into.readings() + more.readings());
  for (int i = 0; i < pb::Sample::descriptor()->field_count(); ++i) {
    const auto* field = pb::Sample::descriptor()->field(i);
    if (field->type() != google::protobuf::FieldDescriptor::TYPE_DOUBLE || !fields->HasField(more, field))
      continue;
    const double value = fields->GetDouble(more, field);
    const double before = fields->HasField(into, field) ? fields->GetDouble(into, field) : value;
    fields->SetDouble(&into, field, before + (value - before) * share);
  }
  into.set_readings(into.readings() + more.readings());
}

void Coarsen(pb::Series& series) {
  pb::Series coarse;
  coarse.set_period_s(2 * series.period_s());
  for (const pb::Sample& sample : series.samples()) AddSample(coarse, sample);
  series = std::move(coarse);
}

}  // namespace

void AddSample(pb::Series& series, pb::Sample sample) {
  sample.set_time_s(sample.time_s() - sample.time_s() % series.period_s());
  sample.set_readings(std::max(sample.readings(), 1U));
  // Samples from far in the future come of a wrong clock, and would swallow all that follow.
  constexpr int64_t kFarSeconds = 86'400;
  while (!series.samples().empty() && series.samples().rbegin()->time_s() > sample.time_s() + kFarSeconds &&
         series.samples_size() > 1 && series.samples(0).time_s() <= sample.time_s())
    series.mutable_samples()->RemoveLast();
  if (!series.samples().empty() && series.samples().rbegin()->time_s() >= sample.time_s()) {
    return Blend(*series.mutable_samples()->rbegin(), sample);
  }
  *series.add_samples() = std::move(sample);
}

void History::Add(uint64_t id, const pb::Sample& sample) {
  if (!open_.contains(id)) {
    auto file = Load(id);
    if (!file.ok()) return;
    open_[id] = {std::move(*file), sample.time_s()};
  }
  Open& open = open_.at(id);
  for (pb::Series& series : *open.file.mutable_series()) {
    AddSample(series, sample);
    if (id == kCluster && series.samples_size() > kMaxSamples) series.mutable_samples()->DeleteSubrange(0, 1);
    while (id != kCluster && series.samples_size() > kMaxJobSamples) Coarsen(series);
  }
  if (std::abs(sample.time_s() - open.saved_s) < kSaveEverySeconds) return;
  open.saved_s = sample.time_s();
  Save(id, open.file);
}

void History::Close(uint64_t id) {
  if (const auto entry = open_.extract(id)) Save(id, entry.mapped().file);
}

void History::Remove(uint64_t id) {
  open_.erase(id);
  unlink(PathOf(id).c_str());
}

void History::SaveAll() {
  for (const auto& [id, open] : open_) Save(id, open.file);
}

Result<pb::Series> History::Read(uint64_t id, uint32_t span_s) const {
  MUSTER_ASSIGN(const pb::HistoryFile file, open_.contains(id) ? open_.at(id).file : Load(id));
  for (const pb::Series& series : file.series()) {
    if (uint64_t{series.period_s()} * kMaxSamples >= span_s) return series;
  }
  return *file.series().rbegin();
}

std::string History::PathOf(uint64_t id) const {
  return Resolve(dir_, id == kCluster ? "cluster" : std::to_string(id));
}

Result<pb::HistoryFile> History::Load(uint64_t id) const {
  pb::HistoryFile file;
  const auto bytes = ReadFile(PathOf(id), kMaxHistoryBytes);
  const auto content = bytes.ok() ? CheckedMessage(*bytes) : std::nullopt;
  const bool parses = content && file.ParseFromString(std::string(*content));
  if (bytes.ok() && !parses) log::Warn("{} is damaged, so its chart begins anew", PathOf(id));
  if (parses && file.format_version() > kHistoryFormat) {
    return Error{ErrorCode::kConflict, PathOf(id) + " is from a newer release", "run that release"};
  }
  if (parses && !file.series().empty() && std::ranges::all_of(file.series(), &pb::Series::period_s))
    return file;
  file.Clear();
  file.set_format_version(kHistoryFormat);
  file.add_series()->set_period_s(period_s_);
  if (id != kCluster) return file;
  for (const uint32_t period_s : {120, 3600}) file.add_series()->set_period_s(std::max(period_s, period_s_));
  return file;
}

// Not synced: a power cut may cost a chart, but no job.
void History::Save(uint64_t id, const pb::HistoryFile& file) const {
  const std::string draft = Resolve(dir_, "draft");
  Status saved = MakeDirs(dir_);
  if (saved.ok()) saved = WriteFile(draft, WithChecksum(file.SerializeAsString()));
  if (saved.ok() && rename(draft.c_str(), PathOf(id).c_str()) != 0) saved = SystemError(PathOf(id));
  if (!saved.ok() && id == kCluster) log::Warn("cannot save the history: {}", saved.error().Line());
}

}  // namespace muster::monitor
