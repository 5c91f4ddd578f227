#include "scheduler/diagnosis/traceback.h"

#include <map>
#include <set>

#include "common/base/text.h"

namespace muster::diagnosis {
namespace {

constexpr size_t kMaxTracebackBytes = 4000;
constexpr size_t kMessageLines = 4;

// Launchers put one such as "[default0]:[rank3]: " before each line. Another worker's unfinished line may
// come before it, so it is the longest ending of that form which the next line has too.
std::string_view PrefixOf(std::string_view before_heading, std::string_view next_line) {
  if (!Trim(before_heading).ends_with(':') && !Trim(before_heading).ends_with(']')) return "";
  for (size_t at = 0; (at = before_heading.find('[', at)) != std::string_view::npos; ++at) {
    if (next_line.starts_with(before_heading.substr(at))) return before_heading.substr(at);
  }
  // Yet another worker has come in between.
  const size_t start = before_heading.starts_with('[') ? 0 : before_heading.rfind("[rank");
  return start == std::string_view::npos ? "" : before_heading.substr(start);
}

std::optional<uint32_t> WorkerOf(std::string_view prefix) {
  constexpr std::string_view kOpening = "[rank";
  const size_t at = prefix.rfind(kOpening);
  if (at == std::string_view::npos) return std::nullopt;
  prefix.remove_prefix(at + kOpening.size());
  const auto worker = ParseDigits(prefix.substr(0, prefix.find(']')));
  return worker ? std::optional(static_cast<uint32_t>(*worker)) : std::nullopt;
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
  // By prefix. Of those that a line has, the longest comes first.
  std::map<std::string_view, size_t, std::greater<>> newest;
  // Those that Python has only printed, as for an error in a destructor.
  std::vector<size_t> ignored;
  for (size_t at = 0; at < lines.size(); ++at) {
    std::string_view line = lines[at];
    const size_t left = lines.size() - at - 1;
    if (line.ends_with(kHeading)) {
      const std::string_view prefix =
          PrefixOf(line.substr(0, line.size() - kHeading.size()), left > 0 ? lines[at + 1] : "");
      if (at > 0 && lines[at - 1].find("Exception ignored ") != std::string_view::npos)
        ignored.push_back(found.size());
      newest[prefix] = found.size();
      found.push_back({.text = std::string(kHeading), .worker = WorkerOf(prefix)});
      continue;
    }
    const auto owner =
        std::ranges::find_if(newest, [&](const auto& entry) { return line.starts_with(entry.first); });
    if (owner == newest.end()) continue;
    line.remove_prefix(owner->first.size());
    if (line.starts_with("[rank")) continue;
    Traceback& traceback = found[owner->second];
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
  // Their lines do not make an earlier traceback older.
  size_t ignored_lines = 0;
  for (size_t at = found.size(); at-- > 0;) {
    found[at].lines_after -= std::min(found[at].lines_after, ignored_lines);
    if (std::ranges::binary_search(ignored, at))
      ignored_lines += std::ranges::count(found[at].text, '\n') + 2;
  }
  // Cython prints each of them twice, at first without the remark.
  std::set<std::string> harmless;
  for (const size_t at : ignored) harmless.insert(found[at].text);
  std::erase_if(found, [&](const Traceback& traceback) {
    return traceback.exception.empty() || harmless.contains(traceback.text);
  });
  return found;
}

std::string_view LastLinesOf(std::string_view output, size_t count) {
  const std::vector<std::string_view> lines = Split(output, '\n');
  return lines.size() <= count ? output : output.substr(lines[lines.size() - count].data() - output.data());
}

}  // namespace muster::diagnosis
