#include "jobspec/model/notify.h"

#include <algorithm>

#include "common/base/text.h"

namespace muster::jobspec {

Result<std::vector<std::string>> ParseNotifyEvents(std::string_view text) {
  static const std::vector<std::string> known = {"start", "end", "fail", "restart", "notice"};
  std::vector<std::string> events;
  for (const std::string_view part : Split(text, ',')) {
    const std::string name = Lower(Trim(part));
    if (name == "all") return known;
    if (name == "none" || std::ranges::count(events, name) != 0) continue;
    if (std::ranges::count(known, name) == 0)
      return Invalid("there is no event " + Quoted(name),
                     DidYouMean(name, known, "they are " + Join(known, ", ") + ", all and none"));
    events.push_back(name);
  }
  if (events.empty()) events.emplace_back("none");
  return events;
}

Status CheckMailAddress(std::string_view address) {
  constexpr size_t kLongest = 254;
  const auto is_plain = [](char c) {
    return (c >= '0' && c <= '9') || (c >= 'a' && c <= 'z') ||
           std::string_view("._+-=@").find(c) != std::string_view::npos;
  };
  if (!address.empty() && address.size() <= kLongest && std::ranges::all_of(Lower(address), is_plain) &&
      std::ranges::count(address, '@') <= 1 && !address.starts_with('-') && !address.starts_with('@') &&
      !address.ends_with('@'))
    return {};
  return Invalid(Quoted(address) + " is no mail address", "write one address, as NAME@DOMAIN");
}

Status ValidateNotify(const pb::JobSpec& spec) {
  if (!spec.notify().empty()) MUSTER_TRY(ParseNotifyEvents(Join(spec.notify(), ",")));
  return spec.notify_to().empty() ? Status() : CheckMailAddress(spec.notify_to());
}

}  // namespace muster::jobspec
