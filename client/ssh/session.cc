#include "client/ssh/session.h"

#include <libssh/callbacks.h>
#include <libssh/libssh.h>
#include <netdb.h>

#include <array>

#include <fcntl.h>
#include <sys/mman.h>
#include <algorithm>
#include <ranges>
#include "client/ssh/prompts.h"
#include "common/base/format.h"
#include "common/base/text.h"

namespace muster::ssh {
namespace {

constexpr long kConnectSeconds = 15;
// From then on, `muster` keeps the time.
constexpr long kPatientSeconds = 86400;
constexpr size_t kMaxRemoteBytes = 32768;
// A login shell's start-up files may print anything before it.
constexpr std::string_view kBeginning = "muster-begins";

int AskPassphrase(const char* /*prompt*/, char* buffer, size_t size, int /*echo*/, int /*verify*/,
                  void* ask) {
  const auto answer = (*static_cast<Ask*>(ask))("Passphrase of your SSH key: ");
  if (!answer || answer->size() >= size) return -1;
  buffer[answer->copy(buffer, answer->size())] = '\0';
  return 0;
}

// As "TYPE BASE64".
std::string HostKeyText(ssh_session session) {
  ssh_key key = nullptr;
  char* base64 = nullptr;
  std::string text;
  if (ssh_get_server_publickey(session, &key) == SSH_OK &&
      ssh_pki_export_pubkey_base64(key, &base64) == SSH_OK)
    text = Format("{} {}", ssh_key_type_to_char(ssh_key_type(key)), base64);
  ssh_string_free_char(base64);
  ssh_key_free(key);
  return text;
}

Status AddKnownHost(const Target& target, const std::string& key) {
  MUSTER_TRY(MakeDirs(DirName(target.own_known_hosts)));
  const auto before = ReadFile(target.own_known_hosts, size_t{64} << 20);
  const bool needs_newline = before.ok() && !before->empty() && !before->ends_with('\n');
  MUSTER_ASSIGN(const Fd file, Open(target.own_known_hosts, O_WRONLY | O_CREAT | O_APPEND));
  return WriteAll(file.get(), Format("{}{} {}\n", needs_newline ? "\n" : "", target.key_name, key));
}

std::string HostKeyFingerprint(ssh_session session) {
  ssh_key key = nullptr;
  unsigned char* hash = nullptr;
  size_t size = 0;
  std::string fingerprint;
  if (ssh_get_server_publickey(session, &key) == SSH_OK &&
      ssh_get_publickey_hash(key, SSH_PUBLICKEY_HASH_SHA256, &hash, &size) == 0) {
    char* text = ssh_get_fingerprint_hash(SSH_PUBLICKEY_HASH_SHA256, hash, size);
    fingerprint = text != nullptr ? text : "";
    ssh_string_free_char(text);
  }
  ssh_clean_pubkey_hash(&hash);
  ssh_key_free(key);
  return fingerprint;
}

// Keeps the end, which has the result or the error.
std::string ReadStream(ssh_channel channel, bool errors) {
  std::string text;
  std::array<char, 4096> buffer{};
  for (int size = 0; (size = ssh_channel_read(channel, buffer.data(), buffer.size(), errors ? 1 : 0)) > 0;) {
    text.append(buffer.data(), size);
    if (text.size() > kMaxRemoteBytes) text.erase(0, text.size() - kMaxRemoteBytes);
  }
  return text;
}

std::string LastLine(const std::string& text) {
  return Shorten(Printable(Split(Trim(text), '\n').back()), 300);
}

}  // namespace

Session::Session(Ask ask)
    : ask_(std::move(ask)), callbacks_(std::make_unique<ssh_callbacks_struct>()), session_(ssh_new()) {
  MUSTER_CHECK(session_ != nullptr);
  ssh_callbacks_init(callbacks_.get());
  callbacks_->userdata = &ask_;
  callbacks_->auth_function = AskPassphrase;
  ssh_set_callbacks(session_, callbacks_.get());
}

Session::~Session() {
  ssh_disconnect(session_);
  ssh_free(session_);
}

Status Session::Open(const pb::SshOrder& order) {
  MUSTER_TRY(Configure(order));
  if (ssh_connect(session_) != SSH_OK)
    return Trouble("cannot connect", Format("check that `ssh {}` works", order.host()));
  MUSTER_TRY(CheckHostKey(order));
  MUSTER_TRY(SignIn());
  ssh_options_set(session_, SSH_OPTIONS_TIMEOUT, &kPatientSeconds);
  return FindWayToRoot();
}

Status Session::Set(int option, const std::string& value) {
  return value.empty() ||
                 ssh_options_set(session_, static_cast<ssh_options_e>(option), value.c_str()) == SSH_OK
             ? Status()
             : Trouble("cannot use " + Quoted(value));
}

Status Session::ConfigureAs(Target target) {
  const bool no = false;
  ssh_options_set(session_, SSH_OPTIONS_PROCESS_CONFIG, &no);
  // libssh refuses some names, such as gpu_01. Behind a proxy it needs none.
  if (!Set(SSH_OPTIONS_HOST, target.host).ok()) {
    const std::string address = target.proxy_command.empty() ? AddressOf(target.host) : "proxied.invalid";
    if (address.empty()) return Error{ErrorCode::kFailed, "cannot resolve " + Quoted(target.host)};
    MUSTER_TRY(Set(SSH_OPTIONS_HOST, address));
  }
  MUSTER_TRY(Set(SSH_OPTIONS_USER, target.user));
  MUSTER_TRY(Set(SSH_OPTIONS_PORT_STR, target.port));
  MUSTER_TRY(Set(SSH_OPTIONS_PROXYCOMMAND, target.proxy_command));
  for (const std::string& identity : std::views::reverse(target.identities))
    MUSTER_TRY(Set(SSH_OPTIONS_ADD_IDENTITY, identity));
  known_hosts_ = Fd(memfd_create("known_hosts", MFD_CLOEXEC));
  for (const std::string& key : target.known_keys)
    MUSTER_TRY(WriteAll(known_hosts_.get(), "* " + key + "\n"));
  MUSTER_TRY(Set(SSH_OPTIONS_KNOWNHOSTS, Format("/proc/self/fd/{}", known_hosts_.get())));
  target_ = std::move(target);
  return Set(SSH_OPTIONS_GLOBAL_KNOWNHOSTS, "/dev/null");
}

Status Session::Configure(const pb::SshOrder& order) {
  const int yes = 1;
  ssh_options_set(session_, SSH_OPTIONS_NODELAY, &yes);
  ssh_options_set(session_, SSH_OPTIONS_TIMEOUT, &kConnectSeconds);
  auto target = ResolveTarget(order);
  if (target.ok()) return ConfigureAs(std::move(*target));
  if (target.error().code != ErrorCode::kNotFound) return target.error();
  MUSTER_TRY(Set(SSH_OPTIONS_HOST, order.host()));
  MUSTER_TRY(Set(SSH_OPTIONS_USER, order.user()));
  if (ssh_options_parse_config(
          session_, order.config_file().empty() ? nullptr : order.config_file().c_str()) != SSH_OK) {
    return Trouble("cannot read the SSH configuration", "give --ssh-config a simpler one");
  }
  MUSTER_TRY(Set(SSH_OPTIONS_USER, order.user()));
  MUSTER_TRY(Set(SSH_OPTIONS_PORT_STR, order.port() == 0 ? "" : std::to_string(order.port())));
  MUSTER_TRY(Set(SSH_OPTIONS_ADD_IDENTITY, order.identity_file()));
  const bool is_unknown = !order.fallback_address().empty() && Option(SSH_OPTIONS_HOST) == order.host() &&
                          Option(SSH_OPTIONS_PROXYCOMMAND).empty() && AddressOf(order.host()).empty();
  return is_unknown ? Set(SSH_OPTIONS_HOST, order.fallback_address()) : Status();
}

Status Session::CheckHostKey(const pb::SshOrder& order) {
  if (target_ && std::ranges::count(target_->revoked_keys, HostKeyText(session_)) > 0)
    return Error{ErrorCode::kDenied,
                 Format("its host key, {}, is revoked in known_hosts", HostKeyFingerprint(session_))};
  const ssh_known_hosts_e known = ssh_session_is_known_server(session_);
  if (known == SSH_KNOWN_HOSTS_OK) return {};
  if (known == SSH_KNOWN_HOSTS_ERROR) return Trouble("cannot read known_hosts");
  if (known == SSH_KNOWN_HOSTS_CHANGED || known == SSH_KNOWN_HOSTS_OTHER) {
    return Error{ErrorCode::kDenied,
                 Format("its host key, {}, is not the one in known_hosts", HostKeyFingerprint(session_)),
                 Format("if it was reinstalled, run `ssh-keygen -R {}`",
                        ShellQuote(target_ ? target_->key_name : Option(SSH_OPTIONS_HOST)))};
  }
  if (!order.accept_new_host_key()) {
    return Error{ErrorCode::kDenied,
                 Format("its host key, {}, is not in known_hosts", HostKeyFingerprint(session_)),
                 "if that is its key, give --accept-new-host-keys"};
  }
  if (target_) return AddKnownHost(*target_, HostKeyText(session_));
  return ssh_session_update_known_hosts(session_) == SSH_OK ? Status()
                                                            : Trouble("cannot add its key to known_hosts");
}

// Keyboard-interactive authentication, by which PAM asks for a password or a code.
bool Session::AnswerQuestions(const std::string& user) {
  constexpr int kMaxRounds = 8;
  int outcome = ssh_userauth_kbdint(session_, nullptr, nullptr);
  for (int round = 0; outcome == SSH_AUTH_INFO && round < kMaxRounds; ++round) {
    for (int i = 0; i < ssh_userauth_kbdint_getnprompts(session_); ++i) {
      const char* question = ssh_userauth_kbdint_getprompt(session_, i, nullptr);
      const auto answer = ask_(Format("SSH, for {}: {}", user, Shorten(Printable(question), 200)));
      if (!answer || ssh_userauth_kbdint_setanswer(session_, i, answer->c_str()) < 0) return false;
    }
    outcome = ssh_userauth_kbdint(session_, nullptr, nullptr);
  }
  return outcome == SSH_AUTH_SUCCESS;
}

Status Session::SignIn() {
  if (ssh_userauth_none(session_, nullptr) == SSH_AUTH_SUCCESS) return {};
  const auto takes = [this](unsigned method) { return (ssh_userauth_list(session_, nullptr) & method) != 0; };
  if (takes(SSH_AUTH_METHOD_GSSAPI_MIC) && ssh_userauth_gssapi(session_) == SSH_AUTH_SUCCESS) return {};
  if (ssh_userauth_publickey_auto(session_, nullptr, nullptr) == SSH_AUTH_SUCCESS) return {};
  const std::string user = Option(SSH_OPTIONS_USER);
  const bool takes_passwords = takes(SSH_AUTH_METHOD_PASSWORD);
  const auto password = takes_passwords ? ask_(Format("SSH password of {}: ", user)) : std::nullopt;
  if (password && ssh_userauth_password(session_, nullptr, password->c_str()) == SSH_AUTH_SUCCESS) return {};
  if (takes(SSH_AUTH_METHOD_INTERACTIVE) && AnswerQuestions(user)) return {};
  return Error{ErrorCode::kDenied,
               Format("it takes none of your keys for {}{}", user, password ? ", nor the password" : ""),
               "run `ssh-copy-id` for it, or give --identity or --ssh-user"};
}

Status Session::FindWayToRoot() {
  MUSTER_ASSIGN(const Output id, RunAsRoot("id -u"));
  if (Trim(id.out) == "0") return {};
  // With -k, sudo asks either each time or never, so that a password cannot end up as a command's input.
  sudo_ = "sudo -k -n ";
  MUSTER_ASSIGN(Output tried, Run(sudo_ + "sh -c true", {}));
  if (tried.status == 0) return {};
  constexpr int kNoSuchCommand = 127;
  const auto password = tried.status == kNoSuchCommand ? std::nullopt : ask_(kSudoPrompt);
  if (password) {
    sudo_ = "sudo -k -S -p '' ";
    sudo_input_ = *password + "\n";
    MUSTER_ASSIGN(tried, Run(sudo_ + "sh -c true", sudo_input_));
    if (tried.status == 0) return {};
  }
  return Error{ErrorCode::kDenied,
               Format("{} cannot become root there: {}", Option(SSH_OPTIONS_USER), LastLine(tried.errors)),
               password ? "check the password, and that the user may run sudo"
                        : "give --sudo-password-file, or --ssh-user root"};
}

Result<Session::Output> Session::RunAsRoot(const std::string& script, std::string_view input) {
  MUSTER_ASSIGN(Output output, Run(sudo_ + "sh -c " + ShellQuote(Format("echo {}; {}", kBeginning, script)),
                                   sudo_input_ + std::string(input)));
  const size_t start = output.out.rfind(kBeginning);
  if (start == std::string::npos) {
    return Error{ErrorCode::kFailed, "it runs no commands: " + LastLine(output.out + output.errors)};
  }
  output.out.erase(0, start + kBeginning.size());
  return output;
}

Result<Session::Output> Session::Run(const std::string& command, std::string_view input) {
  const std::unique_ptr<ssh_channel_struct, void (*)(ssh_channel)> channel(ssh_channel_new(session_),
                                                                           ssh_channel_free);
  if (!channel || ssh_channel_open_session(channel.get()) != SSH_OK ||
      ssh_channel_request_exec(channel.get(), command.c_str()) != SSH_OK) {
    return Trouble("cannot run a command");
  }
  // A command that ends early has its reason on stderr.
  while (!input.empty()) {
    const int written = ssh_channel_write(channel.get(), input.data(),
                                          static_cast<uint32_t>(std::min<size_t>(input.size(), 1 << 18)));
    if (written <= 0) break;
    input.remove_prefix(written);
  }
  ssh_channel_send_eof(channel.get());
  Output output;
  output.out = ReadStream(channel.get(), false);
  output.errors = ReadStream(channel.get(), true);
#pragma GCC diagnostic push
  // Its successor came with libssh 0.11.
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
  output.status = ssh_channel_get_exit_status(channel.get());
#pragma GCC diagnostic pop
  if (output.status < 0 && ssh_is_connected(session_) == 0)
    return Trouble("the connection broke", "run this again");
  return output;
}

std::string Session::LocalAddress() const {
  sockaddr_storage address{};
  socklen_t size = sizeof(address);
  std::array<char, NI_MAXHOST> text{};
  const bool known = getsockname(ssh_get_fd(session_), reinterpret_cast<sockaddr*>(&address), &size) == 0 &&
                     address.ss_family != AF_UNIX &&
                     getnameinfo(reinterpret_cast<sockaddr*>(&address), size, text.data(), text.size(),
                                 nullptr, 0, NI_NUMERICHOST) == 0;
  return known ? text.data() : "";
}

std::string Session::Option(int which) const {
  char* text = nullptr;
  if (ssh_options_get(session_, static_cast<ssh_options_e>(which), &text) != SSH_OK) return "";
  std::string value = text;
  ssh_string_free_char(text);
  return value;
}

Error Session::Trouble(const std::string& what, std::string hint) const {
  return {ErrorCode::kFailed, what + ": " + LastLine(ssh_get_error(session_)), std::move(hint)};
}

}  // namespace muster::ssh
