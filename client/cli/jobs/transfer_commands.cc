#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <climits>
#include <thread>

#include "client/cli/jobs/commands.h"
#include "client/render/job_text.h"
#include "client/requests/jobs.h"
#include "client/session/step_attach.h"
#include "client/term/terminal.h"
#include "common/base/format.h"
#include "common/base/text.h"
#include "common/os/files.h"
#include "common/os/process.h"
#include "jobspec/model/spec.h"
#include "jobspec/model/validation.h"
#include "proto/cli.pb.h"

namespace muster::cli {
namespace {

constexpr int kMaxConnections = 128;

// A name's number may change with each attempt.
Result<uint32_t> FindPort(const pb::Job& job, uint32_t position, const std::string& port) {
  if (const auto number = ParseDigits(port)) {
    if (*number == 0 || *number > UINT16_MAX) return Invalid("there is no port " + port);
    return static_cast<uint32_t>(*number);
  }
  return jobspec::NamedPort(job.spec(), job.replicas(static_cast<int>(position)), port);
}

// Sets `port` if it is 0.
Result<Fd> Listen(uint16_t& port) {
  Fd fd(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const int on = 1;
  setsockopt(fd.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
  setsockopt(fd.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
  sockaddr_in address{.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
  auto* const generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof(address);
  if (bind(fd.get(), generic, size) != 0 || listen(fd.get(), SOMAXCONN) != 0 ||
      getsockname(fd.get(), generic, &size) != 0) {
    return Error{ErrorCode::kFailed, SystemError(Format("cannot listen on port {}", port)).message,
                 "name another as LOCAL:PORT, or 0:PORT for any"};
  }
  port = ntohs(address.sin_port);
  return fd;
}

struct Tunnel {
  client::Endpoint endpoint;
  std::string job;
  uint32_t position;
  std::string port;
};

Status Carry(const Tunnel& tunnel, const Fd& connection) {
  client::Client client(tunnel.endpoint);
  client.ExpectScheduler();
  MUSTER_ASSIGN(const pb::Job job, client::GetJob(client, tunnel.job, client::Detail::kBrief));
  pb::StartStepRequest request = StreamRequest(tunnel.job, tunnel.position, {"forward"});
  MUSTER_ASSIGN(const uint32_t port, FindPort(job, tunnel.position, tunnel.port));
  request.mutable_command()->set_port(port);
  MUSTER_TRY(RunStep(client, request,
                     {.input = connection.get(),
                      .on_page = PassOn,
                      .stream = connection.get(),
                      .on_stream_end = [&] { shutdown(connection.get(), SHUT_WR); },
                      .takes_signals = false}));
  return {};
}

[[noreturn]] void Serve(const Tunnel& tunnel, const Fd& listener) {
  static std::atomic<int> open = 0;
  while (true) {
    Fd connection(accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC));
    if (!connection.valid() || open >= kMaxConnections) {
      Warn(connection.valid() ? Format("refused a connection: there are {} already", kMaxConnections)
                              : SystemError("cannot accept").message);
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
      continue;
    }
    ++open;
    std::thread([&tunnel, connection = std::move(connection)] {
      if (const Status carried = Carry(tunnel, connection); !carried.ok()) Warn(carried.error().Line());
      --open;
    }).detach();
  }
}

Result<int> Forward(const ParsedFlags& given) {
  if (given.words.size() < 2)
    return Invalid("give a job and a port", "write `muster forward JOB [LOCAL:]PORT`");
  MUSTER_ASSIGN(client::Client client, Connect());
  MUSTER_ASSIGN(const pb::Job job, FindRunningJob(client, given.words[0]));
  MUSTER_ASSIGN(const uint32_t position, ChooseReplica(job, given));
  MUSTER_TRY(ExpectOwnJob(client, job));
  std::vector<std::pair<Tunnel, Fd>> tunnels;
  pb::Forwards forwards;
  for (const std::string& word : std::span(given.words).subspan(1)) {
    const size_t colon = word.find(':');
    const std::string name = word.substr(colon + 1);
    MUSTER_ASSIGN(const uint32_t remote, FindPort(job, position, name));
    MUSTER_ASSIGN(const int64_t wanted,
                  colon == std::string::npos ? remote : ParseInteger(word.substr(0, colon), 0, UINT16_MAX));
    // On the node's own machine that number is the job's.
    const bool is_here =
        colon == std::string::npos && (!ParseDigits(name) || !client.endpoint().local_dir.empty());
    auto local = static_cast<uint16_t>(is_here ? 0 : wanted);
    MUSTER_ASSIGN(Fd listener, Listen(local));
    tunnels.emplace_back(Tunnel{client.endpoint(), job.id(), position, name}, std::move(listener));
    pb::Forwards::Forward& forward = *forwards.add_forwards();
    forward.set_port(remote);
    if (!ParseDigits(name)) forward.set_name(name);
    forward.set_local_port(local);
    forward.set_url(Format("http://127.0.0.1:{}", local));
  }
  if (given.Has("json")) PrintJson(forwards, "forwards");
  for (const auto& forward : forwards.forwards()) {
    if (!given.Has("json"))
      Print(Format("{} leads to port {} of job {}\n", forward.url(),
                   forward.has_name() ? forward.name() : std::to_string(forward.port()), job.id()));
  }
  for (const auto& [tunnel, listener] : tunnels)
    std::thread(Serve, std::cref(tunnel), std::cref(listener)).detach();
  client.WaitOutAnyOutage();
  std::vector<pb::Job> jobs = {job};
  const auto ended = client::AwaitJobs(client, jobs, client::Until::kEnded, client::kNoDeadline);
  ended.ok() ? Note(OutcomeText(jobs[0])) : Report(ended.error());
  // The other threads never return.
  _exit(ended.ok() ? 0 : 1);
}

std::vector<std::string> PackCommand(const std::string& path) {
  return {"/bin/sh", "-c", R"sh([ -e "$1" ] || [ -L "$1" ] || { echo "there is no $1" >&2; exit 1; }
cd "$(dirname "$1")" && exec tar -cf - "./$(basename "$1")")sh",
          "cp", path};
}

// Into a directory that exists, else under that name. A new name appears only once all has come.
std::vector<std::string> UnpackCommand(const std::string& path, const std::string& name) {
  return {"/bin/sh", "-c", R"sh(set -e
case $1 in */) mkdir -p "$1" ;; esac
if [ "$2" = . ]; then mkdir -p "$1"; fi
if [ -d "$1" ]; then exec tar -xof - -C "$1"; fi
stage=$(mktemp -d "$(dirname "$1")/.muster-cp-XXXXXX")
trap 'rm -rf "$stage"' EXIT
trap 'exit 1' HUP INT TERM
tar -xof - -C "$stage"
mv -f "$stage/$2" "$1")sh", "cp", path, name};
}

struct Place {
  // Empty: here.
  std::string job;
  std::string path;
};

Result<Place> ReadPlace(const std::string& word) {
  const size_t colon = word.find(':');
  MUSTER_TRY(jobspec::CheckText(word, PATH_MAX));
  if (colon != std::string::npos && colon > 0 && word.find('/') > colon) {
    const std::string path = word.substr(colon + 1);
    if (path.starts_with('~')) return Invalid("no shell sees " + Quoted(path), "write the path in full");
    return Place{word.substr(0, colon), path.starts_with('/') ? path : "./" + path};
  }
  MUSTER_ASSIGN(const std::string here, CurrentDir());
  return Place{"", (word.starts_with('/') ? "" : here + "/") + word};
}

Result<int> Copy(const ParsedFlags& given) {
  MUSTER_ASSIGN(const Place from, ReadPlace(given.words.size() == 2 ? given.words[0] : ""));
  MUSTER_ASSIGN(const Place to, ReadPlace(given.words.size() == 2 ? given.words[1] : ""));
  if (from.job.empty() == to.job.empty())
    return Invalid("give a source and a destination, one of them in a job",
                   "write `muster cp JOB:PATH DIR`, or `muster cp FILE JOB:`");
  const bool fetches = to.job.empty();
  if (!fetches && !Exists(from.path))
    return Error{ErrorCode::kNotFound, "there is no " + Quoted(given.words[0])};
  MUSTER_ASSIGN(client::Client client, Connect());
  MUSTER_ASSIGN(const pb::Job job, FindRunningJob(client, from.job + to.job));
  MUSTER_ASSIGN(const uint32_t position, ChooseReplica(job, given));

  const std::string_view source = std::string_view(from.path).substr(0, from.path.find_last_not_of('/') + 1);
  const auto pack = PackCommand(from.path);
  const auto unpack = UnpackCommand(to.path, std::string(source.substr(source.rfind('/') + 1)));
  MUSTER_ASSIGN(Pipe pipe, MakePipe());

  MUSTER_ASSIGN(
      const pid_t tar,
      SpawnDetached(fetches ? unpack : pack,
                    {fetches ? pipe.read.get() : -1, fetches ? -1 : pipe.write.get(), STDERR_FILENO}, true));
  (fetches ? pipe.read : pipe.write).Close();
  const auto step = RunStep(client, StreamRequest(job.id(), position, fetches ? pack : unpack),
                            {.input = fetches ? -1 : pipe.read.get(),
                             .on_page = PassOn,
                             .stream = fetches ? pipe.write.get() : STDERR_FILENO});
  pipe = {};
  int status = 0;
  waitpid(tar, &status, 0);
  MUSTER_TRY(step);
  if (step->exit_code() == 0 && status == 0) return 0;
  return Error{ErrorCode::kFailed, Format("{} is not copied, or not whole", Quoted(given.words[0])),
               Join(StepErrors(*step), "; ")};
}

}  // namespace

std::vector<Command> TransferCommands() {
  return {{.name = "forward",
           .summary = "Reach a port of a running job from this machine",
           .usage = {"[OPTIONS] JOB [LOCAL:]PORT..."},
           .flags = [] { return std::vector{ReplicaFlag()}; },
           .run = Forward,
           .details = "PORT is a number, or a name from --port. It prints the addresses, and runs until the "
                      "job ends or\nCtrl-C. Every user of this machine can connect to them."},
          {.name = "cp",
           .summary = "Copy a file or directory to or from a running job",
           .usage = {"[OPTIONS] JOB:SOURCE DESTINATION", "[OPTIONS] SOURCE JOB:[DESTINATION]"},
           .flags =
               [] {
                 return std::vector{ReplicaFlag(), Flag{.name = "recursive",
                                                        .letter = 'r',
                                                        .help = "As in cp; directories are copied anyway"}};
               },
           .run = Copy,
           .details = "A relative path in the job starts at its working directory. Both sides need tar."}};
}

}  // namespace muster::cli
