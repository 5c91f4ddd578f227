#include "client/render/reservation_text.h"

#include "client/term/terminal.h"
#include "common/base/format.h"
#include "common/base/text.h"
#include "common/base/timestamps.h"
#include "common/base/units.h"
#include "jobspec/model/hostlist.h"

namespace muster::cli {
namespace {

std::string ReservedNodes(const pb::ReservationView& reservation) {
  return CompressHostList(std::vector<std::string>(reservation.nodes().begin(), reservation.nodes().end()));
}

std::string ReservedFor(const pb::ReservationView& reservation) {
  if (reservation.maintenance()) return "maintenance";
  std::vector<std::string> members(reservation.users().begin(), reservation.users().end());
  for (const std::string& project : reservation.projects()) members.push_back("project " + project);
  return Join(members, ", ");
}

std::string PeriodText(const pb::ReservationView& reservation) {
  return FormatDuration(std::chrono::seconds(reservation.repeat_s()));
}

}  // namespace

std::string ReservationSentence(const pb::ReservationView& reservation) {
  return Format("{} reserves {}{} for {} from {} to {}{}{}", reservation.name(),
                reservation.whole_nodes() ? "" : Count(reservation.gpus(), "GPU") + " on ",
                ReservedNodes(reservation), ReservedFor(reservation), FormatLocal(reservation.start_at()),
                FormatLocal(reservation.end_at()),
                reservation.repeat_s() > 0 ? ", every " + PeriodText(reservation) : "",
                reservation.note().empty() ? "" : ": " + reservation.note());
}

std::string ReservationsText(const pb::ListReservationsResponse& listing) {
  Table table({"NAME", "STATE", "START", "END", "REPEAT", "NODES", "GPUS", "FOR", "NOTE"});
  for (const pb::ReservationView& each : listing.reservations()) {
    table.Add({each.name(),
               {each.state(), each.state() == "active" ? Style::kBusy : Style::kDim},
               FormatLocal(each.start_at()),
               FormatLocal(each.end_at()),
               each.repeat_s() > 0 ? PeriodText(each) : "-",
               ReservedNodes(each),
               std::to_string(each.gpus()),
               ReservedFor(each),
               each.note()});
  }
  return table.Text();
}

}  // namespace muster::cli
