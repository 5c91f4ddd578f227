#include "client/cli/dispatch/dispatch.h"

#include <unistd.h>

#include <algorithm>

#include "client/cli/dispatch/command_list.h"
#include "client/term/terminal.h"
#include "common/base/format.h"
#include "common/base/text.h"

namespace muster::cli {
namespace {

constexpr int kExitUsage = 2;
constexpr int kExitOwnError = 125;

std::string Overview() {
  std::string listing;
  for (const CommandGroup& group : CommandGroups()) {
    Table table;
    for (const Command& command : group.commands) table.Add({command.name, command.summary});
    listing += "\n" + group.heading + ":\n" + table.Text("  ");
  }
  return "Muster starts all replicas of a training job together, on a cluster's nodes.\n\n"
         "Usage: muster COMMAND [OPTIONS]\n" +
         listing +
         "\n`muster COMMAND --help` tells more. To try it:\n\n"
         "  muster up --nodes 2\n  muster run --nodes 2 -- sh -c 'echo rank $RANK of $WORLD_SIZE'\n";
}

std::string Help(const Command& command, const std::vector<Flag>& flags) {
  std::string text = command.summary + ".\n\n";
  for (const std::string& form : command.usage) {
    text += Format("{:6} muster {} {}\n", &form == command.usage.data() ? "Usage:" : "", command.name, form);
  }
  return text + (command.details.empty() ? "" : "\n" + command.details + "\n") + "\nOptions:\n" +
         FlagHelp(flags);
}

Result<int> Execute(const Command& command, std::vector<std::string> args) {
  const std::vector<Flag> flags = AllFlags(command);
  MUSTER_ASSIGN(const ParsedFlags given, ParseFlags(flags, std::move(args), command.order));
  if (!given.Has("help")) return command.run(given);
  Print(Help(command, flags));
  return 0;
}

Error Unknown(const std::vector<Command>& commands, const std::string& word) {
  std::vector<std::string> names;
  std::vector<std::string> family;
  for (const Command& command : commands) {
    if (command.name.starts_with(word + " ")) family.push_back(command.name);
    names.push_back(command.name);
  }
  if (!family.empty()) {
    return Invalid(Quoted(word) + " is only the start of a command", "they are: " + Join(family, ", "));
  }
  if (word.starts_with('-')) {
    return Invalid("the command comes before " + Quoted(word), "`muster --help` lists the commands");
  }
  return Invalid("there is no command " + Quoted(word),
                 DidYouMean(word, names, "`muster --help` lists the commands"));
}

}  // namespace

int Main(std::vector<std::string> args) {
  const std::vector<Command> commands = AllCommands();
  if (args.empty()) {
    Write(STDERR_FILENO, Overview());
    return kExitUsage;
  }
  if (args[0] == "--version") args[0] = "version";
  if (args[0] == "help" || args[0] == "--help" || args[0] == "-h") {
    if (args.size() == 1) {
      Print(Overview());
      return 0;
    }
    args.erase(args.begin());
    args.emplace_back("--help");
  }
  for (const Command& command : commands) {
    const std::vector<std::string_view> words = Split(command.name, ' ');
    const auto [unmatched, rest] = std::ranges::mismatch(words, args);
    if (unmatched != words.end()) continue;
    const Result<int> status = Execute(command, {rest, args.end()});
    if (status.ok()) return *status;
    Report(status.error());
    if (command.exits_as_job) return kExitOwnError;
    return status.error().code == ErrorCode::kInvalid ? kExitUsage : 1;
  }
  const std::string two = args.size() > 1 ? args[0] + " " + args[1] : "";
  const auto starts_so = [&](const Command& command) { return command.name.starts_with(two + " "); };
  Report(Unknown(commands, std::ranges::any_of(commands, starts_so) ? two : args[0]));
  return kExitUsage;
}

}  // namespace muster::cli
