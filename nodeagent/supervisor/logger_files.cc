#include "nodeagent/supervisor/logger_files.h"

#include <dirent.h>
#include <fcntl.h>

#include <sys/stat.h>

#include <algorithm>
#include <bit>
#include <deque>
#include <memory>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/base/timestamps.h"
#include "common/base/units.h"
#include "common/os/process.h"

namespace muster::supervisor {
namespace {

constexpr size_t kMaxFiles = 256;
constexpr size_t kMaxSeries = 101;
constexpr size_t kMaxNameBytes = 128;

bool IsEventFile(std::string_view name) { return name.find("tfevents.") != std::string_view::npos; }

// The name is events.out.tfevents.TIME.HOST.PID.NUMBER.
bool IsWrittenBy(const std::string& name, const std::set<pid_t>& pids) {
  const std::string host = "." + HostName() + ".";
  const size_t at = name.rfind(host);
  const auto pid = at == std::string::npos
                       ? std::nullopt
                       : ParseDigits(Split(std::string_view(name).substr(at + host.size()), '.')[0]);
  return pid && pids.contains(static_cast<pid_t>(*pid));
}

bool IsWorthSearching(std::string_view dir) {
  return !dir.starts_with('.') && dir != "__pycache__" && dir != "site-packages" && dir != "node_modules";
}

// A link could lead to another job's files.
Result<Fd> OpenWithoutLinks(const std::string& path, int flags) {
  return Open(path, flags | O_NONBLOCK | O_NOCTTY | O_NOFOLLOW);
}

}  // namespace

// Level by level, and only the start of each directory, so that a data set does not use up the budget.
void LoggerFiles::Search(const std::set<pid_t>& pids) {
  constexpr size_t kMaxDirs = 5000;
  constexpr size_t kMaxEntries = 5000;
  for (const Root& root : roots_) {
    if (root.is_shared && pids.empty()) continue;
    std::deque<std::string> dirs = {root.path};
    int budget = 100'000;
    for (size_t at = 0; at < dirs.size() && budget > 0; ++at) {
      auto fd = OpenWithoutLinks(dirs[at] + (at == 0 ? "/." : ""), O_RDONLY | O_DIRECTORY);
      const std::unique_ptr<DIR, int (*)(DIR*)> listing(fd.ok() ? fdopendir(fd->Release()) : nullptr,
                                                        closedir);
      const dirent* entry = nullptr;
      for (size_t count = 0; listing && count < kMaxEntries && (entry = readdir(listing.get())) != nullptr;
           ++count, --budget) {
        const std::string_view name = entry->d_name;
        if (IsEventFile(name) || name == "metrics.csv") {
          Consider(Resolve(dirs[at], name), root, pids);
        } else if ((entry->d_type == DT_DIR || entry->d_type == DT_UNKNOWN) && IsWorthSearching(name) &&
                   dirs.size() < kMaxDirs) {
          dirs.push_back(Resolve(dirs[at], name));
        }
      }
    }
  }
}

void LoggerFiles::Consider(const std::string& path, const Root& root, const std::set<pid_t>& pids) {
  const bool has_events = IsEventFile(BaseName(path));
  struct stat status{};
  if (files_.contains(path) || files_.size() >= kMaxFiles ||
      (root.is_shared && !IsWrittenBy(BaseName(path), pids)) || lstat(path.c_str(), &status) != 0 ||
      !S_ISREG(status.st_mode) || NanosOf(status.st_mtim) / 1000 <= start_micros_)
    return;
  File& file = files_[path];
  if (!has_events) file.reader = ScalarTable();
  const std::string dir = DirName(path);
  if (has_events) runs_.insert(dir);
  static const std::set<std::string> splits = {"train",      "training", "val", "valid",
                                               "validation", "eval",     "test"};
  // add_hparams writes to a directory that is named after the time.
  if (has_events && dir != root.path && !ParseNumber(BaseName(dir)).ok() &&
      (splits.contains(BaseName(dir)) || runs_.contains(DirName(dir))))
    file.prefix = BaseName(dir) + "/";
}

// Once two directories have a metric, each has its own path before the name, whichever was read first.
std::string LoggerFiles::NameInRun(const std::string& path, const std::string& first, const std::string& name,
                                   std::string& lines) {
  if (DirName(path) == DirName(first)) return renamed_.contains(name) ? renamed_.at(name) : name;
  const size_t common = path.rfind('/', std::ranges::mismatch(path, first).in1 - path.begin() - 1) + 1;
  const auto name_in = [&](const std::string& file) {
    return Printable(file.substr(common, file.rfind('/') + 1 - common)) + name;
  };
  if (renamed_.try_emplace(name, name_in(first)).second && series_.contains(name)) {
    lines += ToLine(Renaming{name, name_in(first)});
    Series& moved = series_[name_in(first)] = std::move(series_.extract(name).mapped());
    if (moved.held) moved.held->name = name_in(first);
  }
  return name_in(path);
}

void LoggerFiles::Take(const std::string& path, Scalar scalar, std::string& lines) {
  constexpr uint64_t kAllKept = 2000;
  if (scalar.name.size() > kMaxNameBytes || Printable(scalar.name) != scalar.name ||
      (first_files_.size() >= kMaxSeries && !first_files_.contains(scalar.name)))
    return;
  const std::string& first = first_files_.try_emplace(scalar.name, path).first->second;
  // Two loggers write the same values.
  if (IsEventFile(BaseName(first)) != IsEventFile(BaseName(path))) return;
  scalar.name = NameInRun(path, first, scalar.name, lines);
  // So may several ranks.
  if (const auto known = series_.find(scalar.name);
      known != series_.end() && known->second.path != path && scalar.step <= known->second.last_step)
    return;
  if (scalar.name.size() > kMaxNameBytes || (series_.size() >= kMaxSeries && !series_.contains(scalar.name)))
    return;
  Series& series = series_[scalar.name];
  series.path = path;
  series.last_step = scalar.step;
  series.held = std::move(scalar);
  // The values share the log's quota, so each doubling of a long series adds only 1,000.
  ++series.count;
  if (series.count % std::bit_ceil((series.count + kAllKept - 1) / kAllKept) == 0)
    lines += ToLine(*std::exchange(series.held, std::nullopt));
}

std::string LoggerFiles::ReadMore(bool is_last) {
  uint64_t budget = uint64_t{is_last ? 512U : 8U} << 20;
  std::string lines;
  // Tables come first, since they have all digits.
  for (const size_t kind : {1, 0}) {
    for (auto& entry : files_) {
      const std::string& path = entry.first;
      File& file = entry.second;
      const auto fd = file.reader.index() == kind ? OpenWithoutLinks(path, O_RDONLY) : Error{};
      if (!fd.ok()) continue;
      const OnScalar take = [&, now = WallMicros()](Scalar scalar) {
        if (scalar.micros == 0) scalar.micros = now;
        scalar.name.insert(0, file.prefix);
        Take(path, std::move(scalar), lines);
      };
      budget -= std::min(
          budget,
          std::visit([&](auto& reader) { return reader.ReadMore(fd->get(), budget, take); }, file.reader));
    }
  }
  for (auto& [name, series] : series_) {
    if (is_last && series.held) lines += ToLine(*std::exchange(series.held, std::nullopt));
  }
  return lines;
}

}  // namespace muster::supervisor
