// Shell completion. The scripts ask the program, so they never fall behind its table.
#include <algorithm>
#include <set>

#include "client/cli/dispatch/command_list.h"
#include "client/term/terminal.h"
#include "common/base/text.h"

namespace muster::cli {
namespace {

constexpr std::string_view kBashScript = R"(_muster() {
  mapfile -t COMPREPLY < <(muster completion --words -- "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null)
}
complete -o default -F _muster muster
)";

constexpr std::string_view kZshScript = R"zsh(#compdef muster
_muster() {
  local -a found
  found=(${(f)"$(muster completion --words -- "${(@)words[2,CURRENT]}" 2>/dev/null)"})
  if (( $#found )); then compadd -a found; else _files; fi
}
if [[ $funcstack[1] == _muster ]]; then _muster; else compdef _muster muster; fi
)zsh";

constexpr std::string_view kFishScript = R"(function __muster_words
  set -l current (commandline -ct)
  muster completion --words -- (commandline -opc)[2..] "$current" 2>/dev/null
end
complete -c muster -n 'count (__muster_words) >/dev/null' -f -a '(__muster_words)'
)";

// The last of `typed` is unfinished. Where nothing fits, shells offer files.
std::set<std::string> Candidates(const std::vector<std::string>& typed) {
  std::set<std::string> found;
  const std::span before(typed.begin(), typed.end() - 1);
  for (const Command& command : AllCommands()) {
    const std::vector<std::string_view> words = Split(command.name, ' ');
    const auto [unmatched, rest] = std::ranges::mismatch(words, before);
    if (unmatched != words.end() && rest == before.end()) found.emplace(*unmatched);
    if (unmatched != words.end() || !typed.back().starts_with('-') || std::ranges::count(before, "--") != 0)
      continue;
    for (const Flag& flag : AllFlags(command)) {
      found.insert("--" + flag.name);
      if (!flag.alias.empty()) found.insert("--" + flag.alias);
    }
  }
  std::erase_if(found, [&](const std::string& word) { return !word.starts_with(typed.back()); });
  return found;
}

Result<int> Completion(const ParsedFlags& given) {
  if (given.Has("words")) {
    for (const std::string& word :
         Candidates(given.words.empty() ? std::vector<std::string>{""} : given.words))
      Print(word + "\n");
    return 0;
  }
  for (const auto& [shell, script] :
       {std::pair{"bash", kBashScript}, {"zsh", kZshScript}, {"fish", kFishScript}}) {
    if (given.words.size() != 1 || Lower(given.words[0]) != shell) continue;
    Print(script);
    return 0;
  }
  return Invalid("name one shell", "bash, zsh or fish");
}

}  // namespace

std::vector<Command> CompletionCommands() {
  return {{.name = "completion",
           .summary = "Print a shell's script for completing commands and options",
           .usage = {"bash|zsh|fish"},
           .flags =
               [] {
                 return std::vector<Flag>{
                     {.name = "words", .help = "For those scripts: print what completes the words after --"}};
               },
           .run = Completion,
           .details =
               "The package installs them. Otherwise, put `source <(muster completion bash)` in ~/.bashrc."}};
}

}  // namespace muster::cli
