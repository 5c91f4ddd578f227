#include "scheduler/diagnosis/traceback.h"

#include <map>

#include "common/text.h"

namespace muster::diagnosis {
namespace {

constexpr size_t kMaxTracebackBytes = 4000;
constexpr size_t kMessageLines = 4;

std::optional<uint32_t> TakeWorker(std::string_view& line) {
  constexpr std::string_view kOpening = "[rank";
  const size_t close = line.starts_with(kOpening) ? line.find("]:") : std::string_view::npos;
  const auto worker =
      close < 16 ? ParseDigits(line.substr(kOpening.size(), close - kOpening.size())) : std::nullopt;
  if (!worker) return std::nullopt;
  line.remove_prefix(std::min(close + 3, line.size()));
  return static_cast<uint32_t>(*worker);
}

void DropOuterFrames(std::string& text) {
  if (text.size() <= kMaxTracebackBytes) return;
  const size_t head = text.find('\n');
  text.replace(head, text.find('\n', text.size() - kMaxTracebackBytes) - head, "\n  ...");
}

}  // namespace

std::vector<Traceback> FindTracebacks(std::string_view output) {
  constexpr std::string_view kHeading = "Traceback (most recent call last):";
  const std::vector<std::string_view> lines = Split(output, '\n');
  std::vector<Traceback> found;
  std::map<std::optional<uint32_t>, size_t> newest;
  for (size_t at = 0; at < lines.size(); ++at) {
    std::string_view line = lines[at];
    const std::optional<uint32_t> worker = TakeWorker(line);
    const size_t left = lines.size() - at - 1;
    if (line.ends_with(kHeading)) {
      newest[worker] = found.size();
      found.push_back({.text = std::string(kHeading), .worker = worker});
      continue;
    }
    if (!newest.contains(worker)) continue;
    Traceback& traceback = found[newest.at(worker)];
    if (!traceback.exception.empty()) {
      if (traceback.lines_after - left < kMessageLines) (traceback.message += '\n') += line;
      continue;
    }
    (traceback.text += '\n') += line;
    if (line.empty() || line[0] == ' ') continue;
    traceback.message = traceback.exception = line;
    traceback.lines_after = left;
    DropOuterFrames(traceback.text);
  }
  std::erase_if(found, [](const Traceback& traceback) { return traceback.exception.empty(); });
  return found;
}

std::string_view LastLinesOf(std::string_view output, size_t count) {
  const std::vector<std::string_view> lines = Split(output, '\n');
  return lines.size() <= count ? output : output.substr(lines[lines.size() - count].data() - output.data());
}

}  // namespace muster::diagnosis
