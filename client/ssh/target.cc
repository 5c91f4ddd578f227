#include "client/ssh/target.h"

#include <netdb.h>
#include <unistd.h>

#include <array>
#include <map>

#include "client/host/run.h"
#include "common/base/format.h"
#include "common/base/text.h"
#include "common/os/files.h"
#include "common/os/process.h"

namespace muster::ssh {
namespace {

using Words = std::vector<std::string>;
using Settings = std::map<std::string, Words>;

std::string First(Settings& settings, const std::string& key) {
  return settings[key].empty() || settings[key][0] == "none" ? "" : settings[key][0];
}

Words SshCommand(const pb::SshOrder& order) {
  Words words = {"ssh"};
  if (!order.config_file().empty()) words.insert(words.end(), {"-F", order.config_file()});
  if (!order.identity_file().empty()) words.insert(words.end(), {"-i", order.identity_file()});
  return words;
}

Result<Settings> AskSsh(const pb::SshOrder& order) {
  Words words = SshCommand(order);
  if (!order.user().empty()) words.insert(words.end(), {"-l", order.user()});
  if (order.port() != 0) words.insert(words.end(), {"-p", std::to_string(order.port())});
  words.insert(words.end(), {"-G", "--", order.host()});
  MUSTER_ASSIGN(const std::string text, host::RunTool(words));
  Settings settings;
  for (const std::string_view line : Split(text, '\n')) {
    const size_t space = line.find(' ');
    settings[std::string(line.substr(0, space))].emplace_back(line.substr(space + 1));
  }
  return settings;
}

// libssh expands the tokens that are left.
std::string ProxyCommand(const pb::SshOrder& order, Settings& settings, const Target& target) {
  const std::string jumps = First(settings, "proxyjump");
  if (jumps.empty())
    return ReplaceAll(ReplaceAll(First(settings, "proxycommand"), "%h", target.host), "%n", order.host());
  Words words = SshCommand(order);
  const size_t comma = jumps.rfind(',');
  if (comma != std::string::npos) words.insert(words.end(), {"-J", jumps.substr(0, comma)});
  words.insert(words.end(),
               {"-W", Format("[{}]:{}", target.host, target.port), "ssh://" + jumps.substr(comma + 1)});
  for (std::string& word : words) word = ShellQuote(word);
  return Join(words, " ");
}

void FindKnownKeys(Settings& settings, Target& target) {
  const std::string files =
      First(settings, "userknownhostsfile") + " " + First(settings, "globalknownhostsfile");
  for (const std::string_view name : Split(files, ' ')) {
    const std::string file = name.starts_with("~/")
                                 ? LookUpAccount(geteuid()).home + std::string(name.substr(1))
                                 : std::string(name);
    if (target.own_known_hosts.empty()) target.own_known_hosts = file;
    if (!Exists(file)) continue;
    // It fails if it finds none.
    const auto found = host::RunTool({"ssh-keygen", "-F", target.key_name, "-f", file});
    if (!found.ok()) continue;
    for (const std::string_view line : Split(*found, '\n')) {
      auto fields = Split(line, ' ');
      std::erase(fields, "");
      if (fields.size() > 3 && fields[0] == "@revoked")
        target.revoked_keys.push_back(Format("{} {}", fields[2], fields[3]));
      if (fields.size() > 2 && line[0] != '#' && line[0] != '@')
        target.known_keys.push_back(Format("{} {}", fields[1], fields[2]));
    }
  }
}

}  // namespace

Result<Target> ResolveTarget(const pb::SshOrder& order) {
  MUSTER_ASSIGN(Settings settings, AskSsh(order));
  Target target{.host = First(settings, "hostname"),
                .user = First(settings, "user"),
                .port = First(settings, "port"),
                .identities = settings["identityfile"]};
  target.proxy_command = ProxyCommand(order, settings, target);
  if (!order.fallback_address().empty() && target.host == Lower(order.host()) &&
      target.proxy_command.empty() && AddressOf(target.host).empty())
    target.host = order.fallback_address();
  target.key_name = First(settings, "hostkeyalias");
  if (target.key_name.empty())
    target.key_name = target.port == "22" ? target.host : Format("[{}]:{}", target.host, target.port);
  FindKnownKeys(settings, target);
  return target;
}

std::string AddressOf(const std::string& host) {
  addrinfo* found = nullptr;
  if (getaddrinfo(host.c_str(), nullptr, nullptr, &found) != 0) return "";
  std::array<char, NI_MAXHOST> text{};
  getnameinfo(found->ai_addr, found->ai_addrlen, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
  freeaddrinfo(found);
  return text.data();
}

}  // namespace muster::ssh
