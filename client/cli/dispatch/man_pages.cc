// Man pages, from the same table as --help.
#include "client/cli/dispatch/command_list.h"
#include "client/term/terminal.h"
#include "common/base/format.h"
#include "common/base/text.h"
#include "common/base/version.h"
#include "common/os/files.h"

namespace muster::cli {
namespace {

// Running text, of which no line can be taken for a request.
std::string Roff(const std::string& text) {
  std::string escaped = ReplaceAll(ReplaceAll(text, "\\", "\\e"), "-", "\\-");
  escaped = ReplaceAll(ReplaceAll(escaped, "'", "\\(aq"), "`", "\\(ga");
  // An indented line is an example.
  return "\\&" + ReplaceAll(ReplaceAll(ReplaceAll(escaped, "\n", "\n\\&"), "\n\\&\n", "\n.PP\n"), "\n\\&  ",
                            "\n.br\n\\&  ");
}

std::string PageName(const Command& command) { return "muster-" + ReplaceAll(command.name, " ", "-"); }

std::string PageHead(const std::string& name, const std::string& summary) {
  return Format(".TH {} 1 \"\" \"Muster {}\" \"Muster\"\n.nh\n.ad l\n.SH NAME\n{} \\- {}\n.SH SYNOPSIS\n",
                Upper(name), kVersion, name, Roff(summary));
}

std::string CommandPage(const Command& command) {
  std::string page = PageHead(PageName(command), command.summary);
  for (const std::string& form : command.usage)
    page += Format(".B muster {}\n{}\n.br\n", command.name, Roff(form));
  if (!command.details.empty()) page += ".SH DESCRIPTION\n" + Roff(command.details) + "\n";
  page += ".SH OPTIONS\n";
  for (const Flag& flag : AllFlags(command)) {
    std::string names = (flag.letter != 0 ? Format("-{}, --", flag.letter) : "--") + flag.name;
    if (!flag.alias.empty()) names += ", --" + flag.alias;
    const std::string value = flag.implied.empty() ? " " + flag.value : "[=" + flag.value + "]";
    page += Format(".TP\n\\fB{}\\fI{}\\fR\n{}\n", Roff(names), Roff(value), Roff(flag.help));
  }
  return page + ".SH SEE ALSO\n.BR muster (1)\n";
}

std::string MainPage(const std::vector<Command>& commands) {
  std::string page =
      PageHead("muster", "start all replicas of a training job together, on a cluster's nodes") +
      ".B muster\nCOMMAND [OPTIONS]\n.SH COMMANDS\n";
  for (const Command& command : commands)
    page += Format(".TP\n.BR {} (1)\n{}\n", Roff(PageName(command)), Roff(command.summary));
  return page +
         ".SH FILES\n.TP\n/etc/muster/scheduler.yaml, /etc/muster/agent.yaml\nThe configuration, with a "
         "comment on its keys\n"
         ".TP\n/usr/share/doc/muster\nThe manual\n";
}

Result<int> WritePages(const ParsedFlags& given) {
  if (given.words.size() != 1 || given.words[0].empty()) return Invalid("give one directory");
  MUSTER_ASSIGN(const std::string here, CurrentDir());
  const std::string dir = Resolve(here, given.words[0]);
  MUSTER_TRY(MakeDirs(dir, 0755));
  const std::vector<Command> commands = AllCommands();
  MUSTER_TRY(WriteFile(dir + "/muster.1", MainPage(commands), 0644));
  for (const Command& command : commands)
    MUSTER_TRY(WriteFile(Format("{}/{}.1", dir, PageName(command)), CommandPage(command), 0644));
  return 0;
}

}  // namespace

std::vector<Command> ManPageCommands() {
  return {{.name = "man-pages",
           .summary = "Write a man page for each command into a directory",
           .usage = {"DIR"},
           .run = WritePages}};
}

}  // namespace muster::cli
