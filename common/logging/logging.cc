#include "common/logging/logging.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>

#include "common/base/text.h"
#include "common/os/process.h"

namespace muster::log {
namespace {

std::atomic<Level> least_level = Level::kInfo;

bool GoesToJournal() {
  struct stat stream{};
  return fstat(STDERR_FILENO, &stream) == 0 &&
         GetEnv("JOURNAL_STREAM") == Format("{}:{}", stream.st_dev, stream.st_ino);
}

// The journal adds the time, and reads the level from a prefix.
std::string_view JournalPrefix(Level level) {
  if (level == Level::kInfo) return "<6>";
  return level == Level::kWarning ? "<4>" : "<3>";
}

spdlog::logger MakeLogger(bool bare) {
  spdlog::logger logger("muster", std::make_shared<spdlog::sinks::stderr_sink_mt>());
  logger.set_pattern(bare ? "%v" : "%Y-%m-%dT%H:%M:%S.%eZ %l: %v", spdlog::pattern_time_type::utc);
  return logger;
}

spdlog::level::level_enum ToSpdlog(Level level) {
  if (level == Level::kInfo) return spdlog::level::info;
  return level == Level::kWarning ? spdlog::level::warn : spdlog::level::err;
}

}  // namespace

void SetLeastLevel(Level level) { least_level = level; }

void Write(Level level, std::string_view text) {
  if (level < least_level) return;
  static const bool journal = GoesToJournal();
  static spdlog::logger logger = MakeLogger(journal);
  const std::string line = std::string(journal ? JournalPrefix(level) : "") + Printable(text);
  logger.log(ToSpdlog(level), spdlog::string_view_t(line));
}

void Fatal(std::string_view text) {
  Write(Level::kError, text);
  std::_Exit(1);
}

}  // namespace muster::log
