// The commands for reservations and maintenance windows.

#include "client/cli/admin/commands.h"
#include "client/render/reservation_text.h"
#include "client/term/terminal.h"
#include "common/base/format.h"
#include "common/base/text.h"
#include "common/base/timestamps.h"
#include "jobspec/formats/begin.h"
#include "jobspec/formats/options.h"
#include "jobspec/model/hostlist.h"

namespace muster::cli {
namespace {

std::vector<Flag> ReserveFlags() {
  return {
      {.name = "nodes",
       .value = "LIST|N|all",
       .help = "These nodes, or any N (default: all, unless --gpus is given)"},
      {.name = "gpus", .value = "[TYPE:]N", .help = "Only so many GPUs, on the --nodes if they are named"},
      {.name = "start",
       .value = "TIME",
       .help = "Such as 2027-03-01T08:00, 18:00 or now+2hours (default: now)"},
      {.name = "duration", .value = "DURATION", .help = "Such as 4h; a bare number is minutes"},
      {.name = "repeat", .value = "PERIOD", .help = "daily, weekly, or a duration"},
      {.name = "users", .value = "NAME,...", .help = "For these users, or Unix groups as @NAME"},
      {.name = "project", .value = "NAME,...", .help = "For the jobs of these projects"},
      {.name = "maintenance", .help = "For nobody"},
      {.name = "note", .value = "TEXT", .help = "Shown to everybody"}};
}

// Reads a duration as --time does.
Result<uint32_t> SecondsOf(const ParsedFlags& given, const std::string& flag) {
  const std::string text = given.Value(flag);
  pb::JobSpec spec;
  const Status read = jobspec::SetJobOption(spec, "time",
                                            text == "daily"    ? "1d"
                                            : text == "weekly" ? "7d"
                                                               : text);
  if (!read.ok()) return read.error().At("--" + flag);
  if (spec.time_limit_s() == 0)
    return Invalid("--" + flag + " must be a time above 0", "write, for example, 4h");
  return spec.time_limit_s();
}

Status ReadWhat(const ParsedFlags& given, pb::CreateReservationRequest& request) {
  const std::string nodes = Join(given.List("nodes"), ",");
  // An unset shell variable must not reserve the whole cluster.
  if (given.Has("nodes") && nodes.empty()) return Invalid("--nodes is empty");
  if (ParseDigits(nodes)) {
    MUSTER_ASSIGN(const int64_t count, given.Integer("nodes", 1, 100'000));
    request.set_node_count(static_cast<uint32_t>(count));
  } else if (given.Has("nodes") && Lower(nodes) != "all") {
    MUSTER_ASSIGN(const std::vector<std::string> names, ExpandHostList(nodes));
    for (const std::string& name : names) request.add_nodes(Printable(name));
  }
  if (!given.Has("gpus")) return {};
  const std::string gpus = given.Value("gpus");
  const size_t colon = gpus.rfind(':');
  const uint64_t count = ParseDigits(gpus.substr(colon + 1)).value_or(0);
  if (count == 0 || count > UINT32_MAX)
    return Invalid("--gpus: " + Quoted(gpus) + " is no number of GPUs", "write 8, or h100:8");
  request.set_gpus(static_cast<uint32_t>(count));
  if (colon != std::string::npos) request.set_gpu_type(Printable(gpus.substr(0, colon)));
  return {};
}

Status ReadWhen(const ParsedFlags& given, pb::CreateReservationRequest& request) {
  if (!given.Has("duration"))
    return Invalid("a reservation needs a length", "give, for example, --duration 4h");
  MUSTER_ASSIGN(const uint32_t duration_s, SecondsOf(given, "duration"));
  request.set_duration_s(duration_s);
  if (given.Has("repeat")) {
    MUSTER_ASSIGN(const uint32_t repeat_s, SecondsOf(given, "repeat"));
    request.set_repeat_s(repeat_s);
  }
  if (!given.Has("start")) return {};
  const auto start = jobspec::ParseMoment(given.Value("start"), WallMicros() / 1'000'000);
  if (!start.ok()) return start.error().At("--start");
  if (start->is_relative) {
    request.set_start_after_s(static_cast<uint32_t>(std::min<int64_t>(start->seconds, UINT32_MAX)));
  } else {
    request.mutable_start_at()->set_seconds(start->seconds);
  }
  return {};
}

Result<int> CreateReservation(const ParsedFlags& given) {
  if (given.words.size() != 1)
    return Invalid(
        "give the reservation one name",
        "write, for example: muster reserve create firmware --maintenance --start 18:00 --duration 2h");
  pb::CreateReservationRequest request;
  request.set_name(Printable(given.words[0]));
  MUSTER_TRY(ReadWhat(given, request));
  MUSTER_TRY(ReadWhen(given, request));
  for (const std::string& user : given.List("users")) request.add_users(Printable(user));
  for (const std::string& project : given.List("project")) request.add_projects(Printable(project));
  request.set_maintenance(given.Has("maintenance"));
  request.set_note(Printable(given.Value("note")));
  MUSTER_ASSIGN(client::Client client, Connect());
  MUSTER_ASSIGN(const auto made, client.Change<pb::ReservationView>("CreateReservation", request));
  Note(ReservationSentence(made));
  if (!made.jobs_in_the_way().empty())
    Warn(
        Format("these jobs will be stopped, unless they end before: {}; all but allocations and those with "
               "--no-requeue return to the queue",
               Join(made.jobs_in_the_way(), ", ")));
  if (given.Has("json")) PrintJson(made);
  return 0;
}

Result<int> ListReservations(const ParsedFlags& given) {
  MUSTER_TRY(ExpectNoWords(given));
  MUSTER_ASSIGN(client::Client client, Connect());
  MUSTER_ASSIGN(const auto listing,
                client.Call<pb::ListReservationsResponse>("ListReservations", pb::ListReservationsRequest()));
  given.Has("json") ? PrintJson(listing, "reservations") : Print(ReservationsText(listing));
  return 0;
}

Result<int> RemoveReservations(const ParsedFlags& given) {
  if (given.words.empty()) return Invalid("no reservation is named", "`muster reserve list` shows them");
  MUSTER_ASSIGN(client::Client client, Connect());
  pb::ListReservationsResponse done;
  for (const std::string& name : given.words) {
    pb::RemoveReservationRequest request;
    request.set_name(Printable(name));
    const auto removed = client.Change<pb::ReservationView>("RemoveReservation", request);
    if (IsMissing(removed)) {
      Report(removed.error());
      continue;
    }
    MUSTER_ASSIGN(*done.add_reservations(), removed);
    Note("removed reservation " + removed->name());
  }
  if (given.Has("json")) PrintJson(done, "reservations");
  return std::cmp_equal(done.reservations_size(), given.words.size()) ? 0 : 1;
}

}  // namespace

std::vector<Command> ReserveCommands() {
  return {
      {.name = "reserve create",
       .summary = "Set nodes or GPUs aside for some users, or for maintenance",
       .usage = {"NAME --duration DURATION [OPTIONS]"},
       .flags = ReserveFlags,
       .run = CreateReservation,
       .details = "Other jobs start there only if their time limit ends before it begins. One that is still\n"
                  "running then is stopped and requeued. Jobs use a reservation with --reservation NAME."},
      {.name = "reserve list",
       .summary = "List the reservations",
       .usage = {"[OPTIONS]"},
       .run = ListReservations},
      {.name = "reserve rm",
       .summary = "End reservations, or call them off",
       .usage = {"NAME..."},
       .run = RemoveReservations,
       .details = "Their jobs go on as ordinary ones."}};
}

}  // namespace muster::cli
