#include "client/cli/jobs/commands.h"
#include "client/term/terminal.h"
#include "common/base/text.h"
#include "proto/notify.pb.h"

namespace muster::cli {
namespace {

Result<int> CallNotify(const ParsedFlags& given, const char* method,
                       const google::protobuf::Message& request) {
  MUSTER_TRY(ExpectNoWords(given));
  MUSTER_ASSIGN(client::Client client, Connect());
  MUSTER_ASSIGN(const pb::NotifySettings settings, client.Call<pb::NotifySettings>(method, request));
  Table table;
  table.Add({{"mail", Style::kDim}, settings.mail().empty() ? "not set" : settings.mail()});
  table.Add({{"webhook", Style::kDim}, settings.webhook().empty() ? "not set" : settings.webhook()});
  table.Add({{"events", Style::kDim},
             settings.events().empty() ? "only those of a job's --notify" : Join(settings.events(), ", ")});
  given.Has("json") ? PrintJson(settings) : Print(table.Text());
  return 0;
}

std::vector<Flag> NotifySetFlags() {
  return {
      {.name = "mail", .value = "ADDRESS", .help = "Your mail address; '' removes it"},
      {.name = "webhook", .value = "URL", .help = "An address that gets each message as JSON; '' removes it"},
      {.name = "events",
       .value = "EVENTS",
       .help = "What you are told of jobs without --notify: start, end, fail, restart, notice, all or none"}};
}

Result<int> NotifySet(const ParsedFlags& given) {
  pb::SetNotifyRequest request;
  if (given.Has("mail")) request.set_mail(Printable(given.Value("mail")));
  if (given.Has("webhook")) request.set_webhook(Printable(given.Value("webhook")));
  if (given.Has("events")) request.set_events(Printable(given.Value("events")));
  if (request.ByteSizeLong() == 0)
    return Invalid("there is nothing to set", "give --mail, --webhook or --events");
  return CallNotify(given, "SetNotify", request);
}

Result<int> NotifyTest(const ParsedFlags& given) {
  MUSTER_TRY(CallNotify(given, "TestNotify", pb::TestNotifyRequest()));
  Note("the test was delivered");
  return 0;
}

}  // namespace

std::vector<Command> NotifyCommands() {
  return {
      {.name = "notify set",
       .summary = "Choose how you are told of your jobs",
       .usage = {"[OPTIONS]"},
       .flags = NotifySetFlags,
       .run = NotifySet,
       .details = "  muster notify set --mail me@example.org --events fail"},
      {.name = "notify show",
       .summary = "Show how you are told of your jobs",
       .usage = {"[OPTIONS]"},
       .run =
           [](const ParsedFlags& given) { return CallNotify(given, "GetNotify", pb::GetNotifyRequest()); }},
      {.name = "notify test",
       .summary = "Send yourself a message",
       .usage = {"[OPTIONS]"},
       .run = NotifyTest}};
}

}  // namespace muster::cli
