// The commands that disable and remove users, and read the audit log.

#include <ranges>

#include "apiclient/pages.h"
#include "client/cli/admin/commands.h"
#include "client/term/terminal.h"
#include "common/base/format.h"
#include "common/base/text.h"
#include "common/base/timestamps.h"
#include "proto/upkeep_api.pb.h"

namespace muster::cli {
namespace {

Result<int> ListUsers(const ParsedFlags& given) {
  MUSTER_TRY(ExpectNoWords(given));
  MUSTER_ASSIGN(client::Client client, Connect());
  MUSTER_ASSIGN(const auto listing,
                client::ListAll<pb::ListUsersResponse>(client, "ListUsers", pb::ListUsersRequest()));
  Table table({"NAME", "STATE", "UID", "GROUPS", "JOBS", "REASON"});
  for (const pb::User& user : listing.users()) {
    table.Add({user.name(),
               {user.state(), user.state() == "enabled" ? Style::kGood : Style::kBad},
               user.has_uid() ? std::to_string(user.uid()) : "-",
               user.groups().empty() ? "-" : Join(user.groups(), ","),
               std::to_string(user.unfinished_jobs()),
               user.reason()});
  }
  given.Has("json") ? PrintJson(listing, "users") : Print(table.Text());
  return 0;
}

Result<int> ChangeUser(const ParsedFlags& given, std::string_view method, auto request) {
  if (given.words.size() != 1) return Invalid("name one user", "`muster admin user list` shows them");
  request.set_user(Printable(given.words[0]));
  MUSTER_ASSIGN(client::Client client, Connect());
  MUSTER_ASSIGN(const pb::User user, client.Change<pb::User>(method, request));
  Note(Format("{} is {}{}", user.name(), user.state(), user.reason().empty() ? "" : ": " + user.reason()));
  if (user.state() != "enabled" && !user.has_uid())
    Warn(Format("nobody has used the cluster as {} from one of its hosts; check the spelling", user.name()));
  if (given.Has("json")) PrintJson(user);
  return 0;
}

Result<int> DisableUser(const ParsedFlags& given) {
  pb::DisableUserRequest request;
  request.set_reason(Printable(given.Value("reason")));
  return ChangeUser(given, "DisableUser", request);
}

Result<int> EnableUser(const ParsedFlags& given) {
  pb::EnableUserRequest request;
  request.set_same_person(given.Has("same-person"));
  return ChangeUser(given, "EnableUser", request);
}

Result<int> RemoveUser(const ParsedFlags& given) {
  return ChangeUser(given, "RemoveUser", pb::RemoveUserRequest());
}

Result<int> ShowAudit(const ParsedFlags& given) {
  MUSTER_TRY(ExpectNoWords(given));
  pb::ListAuditRequest request;
  request.set_user(Printable(given.Value("user")));
  if (given.Has("since")) {
    MUSTER_ASSIGN(const int64_t since, ParsePast("since", given.Value("since")));
    *request.mutable_since() = ToTimestamp(since);
  }
  MUSTER_ASSIGN(client::Client client, Connect());
  MUSTER_ASSIGN(auto listing, client::ListAll<pb::ListAuditResponse>(client, "ListAudit", request));
  std::reverse(listing.mutable_entries()->pointer_begin(), listing.mutable_entries()->pointer_end());
  const auto or_dash = [](const std::string& text) { return text.empty() ? "-" : text; };
  Table table({"TIME", "USER", "VIA", "ACTION", "SUBJECT", "OWNER", "DETAIL"});
  for (const pb::AuditEntry& entry : listing.entries()) {
    table.Add({FormatLocal(entry.time()), or_dash(entry.user()), or_dash(entry.via()), entry.action(),
               or_dash(entry.subject()), or_dash(entry.owner()), entry.detail()});
  }
  given.Has("json") ? PrintJson(listing, "entries") : Print(table.Text());
  return 0;
}

}  // namespace

std::vector<Command> UserCommands() {
  return {
      {.name = "admin user list",
       .summary = "List the users that the cluster knows",
       .usage = {"[OPTIONS]"},
       .run = ListUsers},
      {.name = "admin user disable",
       .summary = "Shut a user out, until `muster admin user enable`",
       .usage = {"[--reason TEXT] NAME"},
       .flags =
           [] { return std::vector<Flag>{{.name = "reason", .value = "TEXT", .help = "Shown to the user"}}; },
       .run = DisableUser,
       .details =
           "Their running jobs are stopped and requeued, and none starts. Their tokens, and those that they\n"
           "made for others, do not work. Nothing is deleted."},
      {.name = "admin user enable",
       .summary = "Let a disabled or removed user back in",
       .usage = {"[--same-person] NAME"},
       .flags =
           [] {
             return std::vector<Flag>{
                 {.name = "same-person",
                  .help = "Only the account's uid has changed: give its jobs back to it"}};
           },
       .run = EnableUser},
      {.name = "admin user remove",
       .summary = "Shut a user out for good",
       .usage = {"NAME"},
       .run = RemoveUser,
       .details =
           "Their jobs are cancelled, their tokens revoked and their secrets deleted. The jobs' logs and\n"
           "results stay, for administrators alone."},
      {.name = "admin audit",
       .summary = "Show who changed rights or nodes, or entered another's job",
       .usage = {"[OPTIONS]"},
       .flags =
           [] {
             return std::vector<Flag>{
                 {.name = "user",
                  .letter = 'u',
                  .value = "NAME",
                  .help = "Only what this user did, or what was done to them"},
                 {.name = "since", .value = "TIME", .help = "A date, or a duration such as 7d"}};
           },
       .run = ShowAudit}};
}

}  // namespace muster::cli
