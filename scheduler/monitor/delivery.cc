#include "scheduler/monitor/delivery.h"

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <ctime>

#include "common/base/format.h"
#include "common/base/text.h"

namespace muster::monitor {
namespace {

Result<Fd> MemoryFile(std::string_view content) {
  Fd file(memfd_create("hook", MFD_CLOEXEC));
  if (!file.valid()) return SystemError("cannot make a file in memory");
  MUSTER_TRY(WriteAt(file.get(), 0, content));
  return file;
}

Status RunToEnd(std::vector<std::string> args, const std::vector<int>& fds) {
  MUSTER_ASSIGN(const pid_t pid, SpawnDetached(std::move(args), fds, true));
  const auto handle = ProcessHandle::Open(pid);
  const bool in_time = handle.ok() && handle->AwaitExit(kHookTimeout);
  // Until it is reaped, the number of its group cannot be another's.
  if (!in_time) kill(-pid, SIGKILL);
  int status = 0;
  TEMP_FAILURE_RETRY(waitpid(pid, &status, 0));
  if (!in_time) return Error{ErrorCode::kFailed, "it was killed after " + FormatDuration(kHookTimeout)};
  if (status == 0) return {};
  return Error{ErrorCode::kFailed, Format("it exited with code {}",
                                          WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status))};
}

// curl knows the site's proxies and authorities. The address is often a secret, so it is no argument.
Status RunCurl(const std::string& url, const std::vector<std::string>& more, const std::string& body) {
  constexpr size_t kLongestComplaint = 200;
  MUSTER_ASSIGN(const Fd input, MemoryFile(body));
  MUSTER_ASSIGN(const Fd options, MemoryFile(Format("url = \"{}\"\n", url)));
  MUSTER_ASSIGN(const Fd complaints, MemoryFile(""));
  std::vector<std::string> args = {"/usr/bin/env", "curl",     "--disable",    "--globoff", "--config",
                                   "/dev/fd/3",    "--silent", "--show-error", "--fail"};
  args.insert(args.end(), more.begin(), more.end());
  Status ran = RunToEnd(std::move(args), {input.get(), -1, complaints.get(), options.get()});
  const auto said = ReadAt(complaints.get(), 0, kLongestComplaint);
  if (ran.ok() || !said.ok() || said->empty()) return ran;
  return Error{ErrorCode::kFailed, Printable(Split(*said, '\n')[0])};
}

// In the encoded words of RFC 2047, unless it is short and plain.
std::string EncodeSubject(std::string_view subject) {
  constexpr size_t kPlainWidth = 200;
  constexpr size_t kBytesPerWord = 36;
  if (Width(subject) == subject.size() && subject.size() <= kPlainWidth &&
      subject.find("=?") == std::string_view::npos)
    return std::string(subject);
  std::vector<std::string> words;
  while (!subject.empty()) {
    size_t size = 0;
    while (size < std::min(subject.size(), kBytesPerWord))
      size += std::max<size_t>(Utf8Length(subject.substr(size)), 1);
    words.push_back("=?UTF-8?B?" + Base64(subject.substr(0, size)) + "?=");
    subject.remove_prefix(size);
  }
  return Join(words, "\r\n ");
}

}  // namespace

Status Deliver(const scheduler::Hook& hook, const std::string& json, const Environment& variables) {
  if (!hook.url.empty()) return PostJson(hook.url, json);
  MUSTER_ASSIGN(const Fd input, MemoryFile(json));
  std::vector<std::string> args = {"/usr/bin/env"};
  for (const auto& [name, value] : variables) args.push_back(Format("{}={}", name, value));
  args.insert(args.end(), {"/bin/sh", "-c", hook.command});
  return RunToEnd(std::move(args), {input.get(), STDERR_FILENO, STDERR_FILENO});
}

Status PostJson(const std::string& url, const std::string& json) {
  return RunCurl(url,
                 {"--max-time", "5", "--retry", "3", "--retry-connrefused", "--header",
                  "Content-Type: application/json", "--data-binary", "@-"},
                 json);
}

Status SendMail(const scheduler::NotifyConfig& config, const Mail& mail) {
  constexpr size_t kBytesPerLine = 57;
  const time_t now = time(nullptr);
  tm utc{};
  std::array<char, 64> date{};
  strftime(date.data(), date.size(), "%a, %d %b %Y %H:%M:%S +0000", gmtime_r(&now, &utc));
  std::string message = Format(
      "From: Muster <{}>\r\nTo: {}\r\nSubject: {}\r\nDate: {}\r\nMessage-ID: <{}.{}>\r\nAuto-Submitted: "
      "auto-generated\r\nMIME-Version: 1.0\r\n"
      "Content-Type: text/plain; charset=utf-8\r\nContent-Transfer-Encoding: base64\r\n\r\n",
      config.from, mail.to, EncodeSubject(Printable(mail.subject)), date.data(), Hex(RandomBytes(12)),
      config.from);
  for (size_t at = 0; at < mail.body.size(); at += kBytesPerLine)
    message += Base64(mail.body.substr(at, kBytesPerLine)) + "\r\n";
  std::vector<std::string> args = {"--max-time",  "25",    "--mail-from",   config.from,
                                   "--mail-rcpt", mail.to, "--upload-file", "-"};
  if (!config.login_file.empty()) args.insert(args.end(), {"--ssl-reqd", "--netrc-file", config.login_file});
  return RunCurl(config.smtp, args, message);
}

}  // namespace muster::monitor
