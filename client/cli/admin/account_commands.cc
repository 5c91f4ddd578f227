#include "apiclient/contexts.h"
#include "client/cli/admin/commands.h"
#include "client/term/terminal.h"
#include "common/base/format.h"
#include "common/base/text.h"
#include "common/base/timestamps.h"
#include "common/os/process.h"
#include "jobspec/model/validation.h"
#include "proto/cli.pb.h"

namespace muster::cli {
namespace {

constexpr size_t kMaxInputBytes = size_t{64} << 10;

std::vector<Flag> LoginFlags() {
  return {{.name = "token-file",
           .value = "FILE",
           .help = "Read the token from this file (default: MUSTER_TOKEN, else stdin)"},
          {.name = "name", .value = "NAME", .help = "The context's name (default: the scheduler's host)"}};
}

Result<std::string> ReadToken(const ParsedFlags& given) {
  Result<std::string> bytes = GetEnv("MUSTER_TOKEN");
  if (given.Has("token-file")) {
    bytes = ReadFile(given.Value("token-file"), kMaxInputBytes);
  } else if (bytes->empty()) {
    bytes = ReadHidden("token: ", kMaxInputBytes);
  }
  MUSTER_TRY(bytes);
  MUSTER_ASSIGN(const std::string text, NormalizeTextFile(*bytes));
  return std::string(Trim(text));
}

void WarnIfOverridden() {
  for (const char* name : {"MUSTER_ADDR", "MUSTER_DIR"}) {
    if (!GetEnv(name).empty()) Warn(Format("{} is set, and wins over the context", name));
  }
}

Result<int> Login(const ParsedFlags& given) {
  if (given.words.size() != 1) {
    return Invalid("give the scheduler's address",
                   "write muster login HOST[:PORT]; the token is read from stdin");
  }
  MUSTER_ASSIGN(const std::vector<net::HostPort> addresses, net::ParseAddresses(given.words[0]));
  const net::HostPort& address = addresses[0];
  const std::string name = given.Has("name") ? given.Value("name") : address.host;
  if (name.empty() || Printable(name) != name || name == client::kLocalContext ||
      name == client::kHostContext) {
    return Invalid("a context cannot be named " + Quoted(name), "pass another --name");
  }
  MUSTER_ASSIGN(const std::string token, ReadToken(given));
  MUSTER_ASSIGN(const client::Endpoint endpoint, client::RemoteEndpoint(given.words[0], token));
  MUSTER_ASSIGN(const pb::Cluster cluster,
                client::Client(endpoint).Call<pb::Cluster>("GetCluster", pb::GetClusterRequest()));
  MUSTER_TRY(client::SetContext(name, endpoint));
  Note(Format("you are {}{} on {}, which is now the context {}", cluster.user(),
              cluster.admin() ? ", an administrator," : "", address.Text(), Quoted(name)));
  WarnIfOverridden();
  if (given.Has("json")) PrintJson(cluster);
  return 0;
}

Status Switch(const std::string& name, bool remove, client::Contexts& contexts) {
  if (!contexts.all.contains(name)) {
    return Error{ErrorCode::kNotFound, "there is no context " + Quoted(name), "`muster context` lists them"};
  }
  if (remove && name == client::kHostContext) {
    return Invalid("that context is this host's own, and cannot be removed");
  }
  if (remove) contexts.all.erase(name);
  if (!remove) contexts.current = name;
  return client::SaveContexts(contexts);
}

Result<int> Context(const ParsedFlags& given) {
  if (given.words.size() > 1 || (given.Has("remove") && given.words.empty())) {
    return Invalid("give one context's name");
  }
  MUSTER_ASSIGN(client::Contexts contexts, client::LoadContexts());
  if (!given.words.empty()) MUSTER_TRY(Switch(given.words[0], given.Has("remove"), contexts));
  const auto in_use = client::FindEndpoint();
  pb::ContextList list;
  Table table({"", "NAME", "CLUSTER"});
  for (const auto& [name, endpoint] : contexts.all) {
    pb::Context& context = *list.add_contexts();
    context.set_name(name);
    context.set_cluster(endpoint.token.empty() ? endpoint.socket : net::JoinAddresses(endpoint.addresses));
    if (!endpoint.local_dir.empty()) context.set_cluster(endpoint.local_dir);
    context.set_current(in_use.ok() && in_use->socket == endpoint.socket && in_use->token == endpoint.token &&
                        (endpoint.token.empty() || name == contexts.current));
    table.Add({context.current() ? "*" : " ", name, context.cluster()});
  }
  given.Has("json") ? PrintJson(list, "contexts") : Print(table.Text());
  WarnIfOverridden();
  return 0;
}

Result<int> SetSecret(const ParsedFlags& given) {
  // What else stands there is likely the value, and must not be echoed.
  if (given.words.size() != 1 || given.words[0].find('=') != std::string::npos) {
    return Invalid("give only the secret's name",
                   "its value is read from stdin, so that no history or process list has it");
  }
  MUSTER_TRY(jobspec::CheckSecretName(given.words[0]));
  MUSTER_ASSIGN(client::Client client, Connect());
  const auto bytes = ReadHidden("value: ", kMaxInputBytes);
  if (!bytes.ok() && bytes.error().code == ErrorCode::kTooLarge) {
    return Invalid("a secret has at most 64 KiB");
  }
  MUSTER_TRY(bytes);
  auto value = NormalizeTextFile(*bytes);
  if (!value.ok() || !IsUtf8(*value)) {
    return Invalid("a secret must be text", "encode other data with base64");
  }
  // As from echo or an editor. A key of several lines needs its last line end.
  if (value->ends_with('\n') && value->find('\n') == value->size() - 1) value->pop_back();
  if (value->empty()) return Invalid("the value is empty", "it is read from stdin");
  pb::SetSecretRequest request;
  request.set_name(given.words[0]);
  request.set_value(*value);
  MUSTER_ASSIGN(const pb::Secret secret, client.Call<pb::Secret>("SetSecret", request));
  Note(Format("set; `--secret {0}` gives it to a job as ${0}", secret.name()));
  if (given.Has("json")) PrintJson(secret);
  return 0;
}

Result<int> ListSecrets(const ParsedFlags& given) {
  MUSTER_TRY(ExpectNoWords(given));
  MUSTER_ASSIGN(client::Client client, Connect());
  MUSTER_ASSIGN(const auto listing,
                client.Call<pb::ListSecretsResponse>("ListSecrets", pb::ListSecretsRequest()));
  Table table({"NAME", "UPDATED"});
  for (const pb::Secret& secret : listing.secrets()) {
    table.Add({secret.name(), FormatLocal(secret.updated_at())});
  }
  given.Has("json") ? PrintJson(listing, "secrets") : Print(table.Text());
  return 0;
}

Result<int> RemoveSecrets(const ParsedFlags& given) {
  if (given.words.empty()) return Invalid("no secret is named", "`muster secret list` shows yours");
  MUSTER_ASSIGN(client::Client client, Connect());
  pb::ListSecretsResponse done;
  for (const std::string& name : given.words) {
    pb::RemoveSecretRequest request;
    request.set_name(Printable(name));
    MUSTER_ASSIGN(*done.add_secrets(), client.Change<pb::Secret>("RemoveSecret", request));
    Note("removed the secret " + name);
  }
  if (given.Has("json")) PrintJson(done, "secrets");
  return 0;
}

}  // namespace

std::vector<Command> AccountCommands() {
  return {
      {.name = "login",
       .summary = "Reach a cluster from outside it, with a token",
       .usage = {"[OPTIONS] HOST[:PORT]"},
       .flags = LoginFlags,
       .run = Login,
       .details = "`muster admin token create`, on a host of the cluster, prints a token. It is kept "
                  "in\n~/.config/muster/context.yaml."},
      {.name = "context",
       .summary = "List the clusters that you know, or switch to one",
       .usage = {"[OPTIONS] [NAME]"},
       .flags =
           [] { return std::vector<Flag>{{.name = "remove", .help = "Forget this context, and its token"}}; },
       .run = Context},
      {.name = "secret set",
       .summary = "Store a secret for your jobs, read from stdin",
       .usage = {"NAME"},
       .run = SetSecret},
      {.name = "secret list",
       .summary = "List your secrets, without their values",
       .usage = {"[OPTIONS]"},
       .run = ListSecrets},
      {.name = "secret rm", .summary = "Remove secrets", .usage = {"NAME..."}, .run = RemoveSecrets}};
}

}  // namespace muster::cli
