#include "common/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <cstdlib>

#include "common/text.h"

namespace muster::log {
namespace {

spdlog::logger MakeLogger() {
  spdlog::logger logger("muster", std::make_shared<spdlog::sinks::stderr_sink_mt>());
  logger.set_pattern("%Y-%m-%dT%H:%M:%S.%eZ %l: %v", spdlog::pattern_time_type::utc);
  return logger;
}

spdlog::level::level_enum ToSpdlog(Level level) {
  if (level == Level::kInfo) return spdlog::level::info;
  return level == Level::kWarning ? spdlog::level::warn : spdlog::level::err;
}

}  // namespace

void Write(Level level, std::string_view text) {
  static spdlog::logger logger = MakeLogger();
  const std::string line = Printable(text);
  logger.log(ToSpdlog(level), spdlog::string_view_t(line));
}

void Fatal(std::string_view text) {
  Write(Level::kError, text);
  std::_Exit(1);
}

}  // namespace muster::log
