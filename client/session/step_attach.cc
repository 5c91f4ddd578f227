#include "client/session/step_attach.h"

#include <poll.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <termios.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <future>
#include <mutex>
#include <thread>

#include "client/term/signals.h"
#include "client/term/terminal.h"
#include "common/base/step_limits.h"
#include "common/base/text.h"
#include "common/net/event_loop.h"
#include "common/net/http_server.h"
#include "common/os/process.h"

namespace muster::cli {
namespace {

using namespace std::chrono_literals;

pb::Window WindowOf(int fd) {
  winsize size{};
  ioctl(fd, TIOCGWINSZ, &size);
  pb::Window window;
  window.set_rows(size.ws_row);
  window.set_columns(size.ws_col);
  return window;
}

// Keys go to the step as they are typed.
class RawTerminal {
 public:
  explicit RawTerminal(int fd) : fd_(fd >= 0 && tcgetattr(fd, &usual_) == 0 ? fd : -1) {
    termios raw = usual_;
    cfmakeraw(&raw);
    if (fd_ >= 0) tcsetattr(fd_, TCSADRAIN, &raw);
  }
  RawTerminal(const RawTerminal&) = delete;
  RawTerminal& operator=(const RawTerminal&) = delete;
  ~RawTerminal() { Restore(); }

  void Restore() const {
    if (fd_ >= 0) tcsetattr(fd_, TCSADRAIN, &usual_);
  }

 private:
  termios usual_{};
  int fd_;
};

// The caller's thread takes the log. The input, the signals and a stream's output have a thread each, and a
// busy stream has several.
class StepConnection {
 public:
  StepConnection(client::Client& client, pb::StepRef ref, const StepIo& io, Signals& signals, Millis beat)
      : client_(client),
        ref_(std::move(ref)),
        io_(io),
        signals_(signals),
        beat_(beat),
        terminal_(io.terminal ? io.input : -1) {}

  Result<pb::ReadLogsResponse> Run() {
    MUSTER_ASSIGN(over_, MakePipe());
    std::jthread control([this] { Control(); });
    std::jthread input([this] {
      if (io_.input >= 0) (void)SendInput();
    });
    Status streamed;
    std::jthread stream([&] {
      if (io_.stream >= 0) streamed = TakeStream();
    });
    auto last = TakeLog();
    if (last.ok()) stream.join();
    over_.write.Close();
    return last.ok() && !streamed.ok() ? streamed.error() : last;
  }

 private:
  [[nodiscard]] client::Client NewClient() const {
    client::Client client(client_.endpoint());
    client.ExpectScheduler();
    client.WaitOutAnyOutage();
    client.InterruptOn(over_.read.get());
    return client;
  }

  Result<pb::ExchangeResult> Exchange(client::Client& client, const pb::Exchange* exchange,
                                      client::Deadline deadline = client::kNoDeadline) const {
    pb::ExchangeStepRequest request;
    *request.mutable_step() = ref_;
    if (exchange != nullptr) *request.mutable_exchange() = *exchange;
    return client.Call<pb::ExchangeResult>("ExchangeStep", request, deadline);
  }

  Status Signal(client::Client& client, int number) const {
    pb::SignalStepRequest request;
    *request.mutable_step() = ref_;
    request.set_signal(number);
    MUSTER_TRY(client.Change<pb::SignalStepResponse>("SignalStep", request));
    return {};
  }

  // Empty at its end. kInterrupted once the step is over.
  [[nodiscard]] Result<std::string> ReadInput() const {
    std::array<pollfd, 2> watched = {{{over_.read.get(), POLLIN, 0}, {io_.input, POLLIN, 0}}};
    while (poll(watched.data(), watched.size(), -1) < 0 || watched[0].revents == 0) {
      // In the background, a read would stop this process.
      if (const pid_t foreground = tcgetpgrp(io_.input); foreground > 0 && foreground != getpgrp()) {
        (void)AwaitReadable(over_.read.get(), 200ms);
        continue;
      }
      std::array<char, kMaxExchangeBytes> bytes;
      const ssize_t size = read(io_.input, bytes.data(), bytes.size());
      if (size < 0 && (errno == EAGAIN || errno == EINTR)) continue;
      return std::string(bytes.data(), std::max<ssize_t>(size, 0));
    }
    return Error{ErrorCode::kInterrupted};
  }

  // Runs `lane` on this thread, and on further threads once it has called the function that it is given.
  static Status InLanes(const std::function<Status(const std::function<void()>& widen)>& lane) {
    std::vector<std::future<Status>> others;
    Status outcome = lane([&] {
      while (others.size() + 1 < kExchangesAtOnce)
        others.push_back(std::async(std::launch::async, lane, [] {}));
    });
    for (std::future<Status>& other : others) {
      if (const Status ended = other.get(); outcome.ok()) outcome = ended;
    }
    return outcome;
  }

  // False once the step takes no more.
  Result<bool> Deliver(client::Client& client, pb::ExchangeStepRequest& request) const {
    pb::Exchange& exchange = *request.mutable_exchange();
    pb::ExchangeResult result;
    while (!result.delivered() || result.input_offset() < exchange.input_offset() + exchange.input().size()) {
      if (io_.terminal) *exchange.mutable_window() = WindowOf(io_.input);
      MUSTER_ASSIGN(result, client.Call<pb::ExchangeResult>("ExchangeStep", request));
      if (result.input_closed()) return false;
    }
    return true;
  }

  Status SendInput() const {
    std::mutex reading;
    uint64_t offset = 0;
    bool has_ended = false;
    return InLanes([&](const std::function<void()>& widen) -> Status {
      client::Client client = NewClient();
      pb::ExchangeStepRequest request;
      *request.mutable_step() = ref_;
      pb::Exchange& exchange = *request.mutable_exchange();
      // A terminal's size goes first.
      for (bool reads = !io_.terminal, is_open = true; is_open; reads = true) {
        std::unique_lock lock(reading);
        if (has_ended) break;
        MUSTER_ASSIGN(*exchange.mutable_input(), reads ? ReadInput() : std::string());
        exchange.set_input_offset(std::exchange(offset, offset + exchange.input().size()));
        exchange.set_input_ends(has_ended = reads && exchange.input().empty());
        lock.unlock();
        if (io_.stream >= 0 && exchange.input().size() == kMaxExchangeBytes) widen();
        MUSTER_ASSIGN(is_open, Deliver(client, request));
      }
      return {};
    });
  }

  void Control() const {
    client::Client client = NewClient();
    client.InterruptOn(signals_.fd());
    std::array<pollfd, 2> watched = {{{over_.read.get(), POLLIN, 0}, {signals_.fd(), POLLIN, 0}}};
    client::Deadline deadline = io_.deadline;
    for (int interrupts = 0;;) {
      poll(watched.data(), watched.size(),
           static_cast<int>(std::clamp(deadline - net::MonotonicNow(), 0ms, beat_).count()));
      if (watched[0].revents != 0) return;
      int number = signals_.Take();
      if (number == 0 && net::MonotonicNow() >= deadline) {
        number = SIGTERM;
        deadline = client::kNoDeadline;
      }
      interrupts += number == SIGINT ? 1 : 0;
      const bool stops = number == SIGTERM || number == SIGHUP || (number == SIGINT && interrupts == 2);
      // A job outlives its terminal.
      if (interrupts == 3 || (stops && ref_.number() == 0)) {
        terminal_.Restore();
        _exit(128 + number);
      }
      if (number == 0 || number == SIGWINCH) {
        pb::Exchange resize;
        *resize.mutable_window() = WindowOf(io_.input);
        (void)Exchange(client, number == SIGWINCH && io_.terminal ? &resize : nullptr, net::MonotonicNow());
      } else {
        (void)Signal(client, stops ? 0 : number);
      }
    }
  }

  // Empty at the end of the output. `written` is how much the caller has got rid of.
  Result<pb::ExchangeResult> Fetch(client::Client& client, uint64_t chunk,
                                   const std::atomic<uint64_t>& written) const {
    pb::Exchange exchange;
    if (counts_chunks_) exchange.set_output_chunk(chunk);
    while (true) {
      exchange.set_output_offset(written);
      auto result = Exchange(client, &exchange);
      if (!result.ok() || !result->output().empty() || result->output_ends()) return result;
    }
  }

  Status TakeStream() {
    std::atomic<uint64_t> next_chunk = 0;
    std::atomic<uint64_t> written = 0;
    // The chunk that is written next, or kOver.
    constexpr uint64_t kOver = UINT64_MAX;
    std::atomic<uint64_t> turn = 0;
    MUSTER_TRY(InLanes([&](const std::function<void()>& widen) -> Status {
      client::Client client = NewClient();
      while (turn != kOver) {
        const uint64_t chunk = next_chunk++;
        const auto result = Fetch(client, chunk, written);
        for (uint64_t now = turn; now < chunk; now = turn) turn.wait(now);
        if (turn == kOver) break;
        const bool goes_on =
            result.ok() && !result->output_ends() && WriteAll(io_.stream, result->output()).ok();
        if (goes_on) written += result->output().size();
        turn = goes_on ? chunk + 1 : kOver;
        turn.notify_all();
        MUSTER_TRY(result);
        if (!goes_on) return result->output_ends() ? Status() : Signal(client, 0);
        counts_chunks_ = result->counts_chunks();
        if (counts_chunks_ && result->output().size() == kMaxExchangeBytes) widen();
      }
      return {};
    }));
    io_.on_stream_end();
    return {};
  }

  Result<pb::ReadLogsResponse> TakeLog() {
    pb::ReadLogsRequest request;
    request.set_job(ref_.job());
    request.set_attempt(ref_.attempt());
    request.set_step(ref_.number());
    if (ref_.number() == 0) request.add_ranks(0);
    for (bool is_acknowledged = true, has_gap = false;;) {
      // Until the acknowledgement arrives, no more output may come.
      request.set_wait_ms(is_acknowledged ? client::WaitMillis(client::kNoDeadline) : 200);
      MUSTER_ASSIGN(pb::ReadLogsResponse page, client_.Call<pb::ReadLogsResponse>("ReadLogs", request));
      for (const pb::LogStream& stream : page.streams())
        (*request.mutable_offsets())[stream.rank()] = stream.offset();
      if (const Status shown = io_.on_page(page); !shown.ok()) {
        MUSTER_TRY(Signal(client_, 0));
        return shown.error();
      }
      has_gap |= std::ranges::any_of(page.pieces(), &pb::LogPiece::gap_bytes);
      if (has_gap) page.set_incomplete(true);
      if (page.complete()) return page;
      MUSTER_ASSIGN(is_acknowledged, Acknowledge(request.offsets()));
    }
  }

  // Lets the step's processes go on. Returns false if that must be tried again.
  Result<bool> Acknowledge(const google::protobuf::Map<uint32_t, uint64_t>& offsets) {
    // A process may get at least twice as far ahead.
    constexpr uint64_t kBytesPerAcknowledgement = uint64_t{256} << 10;
    pb::Exchange exchange;
    for (const auto& [rank, offset] : offsets) {
      if (offset >= acknowledged_[rank] + kBytesPerAcknowledgement)
        (*exchange.mutable_log_offsets())[rank] = offset;
    }
    if (exchange.log_offsets().empty() || ref_.number() == 0) return true;
    MUSTER_ASSIGN(const pb::ExchangeResult result, Exchange(client_, &exchange));
    if (!result.delivered()) return false;
    for (const auto& [rank, offset] : exchange.log_offsets()) acknowledged_[rank] = offset;
    return true;
  }

  client::Client& client_;
  const pb::StepRef ref_;
  const StepIo& io_;
  Signals& signals_;
  const Millis beat_;
  const RawTerminal terminal_;
  // By rank: the offsets in the log that the step has been told of.
  std::map<uint32_t, uint64_t> acknowledged_;
  std::atomic<bool> counts_chunks_ = false;
  // Closed when the step is over.
  Pipe over_;
};

}  // namespace

Result<pb::Step> RunStep(client::Client& client, pb::StartStepRequest request, const StepIo& io) {
  Signals signals =
      io.takes_signals ? Signals{SIGINT, SIGTERM, SIGHUP, SIGUSR1, SIGUSR2, SIGWINCH} : Signals{};
  request.mutable_command()->set_input(io.input >= 0);
  request.mutable_command()->set_paced(true);
  if (io.terminal) *request.mutable_command()->mutable_pty() = WindowOf(io.input);
  client.WaitOutAnyOutage();
  client.InterruptOn(signals.fd());
  auto started = client.Change<pb::StartStepResponse>("StartStep", request);
  // The job has its limit of steps. A script that starts them all in the background would miss the failure.
  while (!started.ok() && started.error().code == ErrorCode::kTooLarge &&
         request.step().kind() == pb::Step::SRUN && request.ByteSizeLong() < net::HttpServer::kMaxBodyBytes) {
    started = AwaitReadable(signals.fd(), 1s + Millis(RandomSeed() % 2000))
                  ? Error{ErrorCode::kInterrupted, "interrupted"}
                  : client.Change<pb::StartStepResponse>("StartStep", request);
  }
  client.InterruptOn(-1);
  MUSTER_TRY(started);
  io.on_start(started->ref());
  if (!started->step().has_started_at() && !started->step().has_ended_at()) io.on_waiting();
  const Millis beat = std::min<Millis>(Millis(started->attend_timeout_ms()) / 4, 30s);
  MUSTER_ASSIGN(pb::ReadLogsResponse last, StepConnection(client, started->ref(), io, signals, beat).Run());
  const Error incomplete{ErrorCode::kFailed, "not all of the step's output has arrived"};
  if (last.incomplete() && last.step().exit_code() == 0) return incomplete;
  if (last.incomplete()) Warn(incomplete.message);
  return std::move(*last.mutable_step());
}

Status AttachToCommand(client::Client& client, const std::string& job, const StepIo& io) {
  Signals signals{SIGTERM, SIGHUP, SIGWINCH};
  pb::StepRef ref;
  ref.set_job(job);
  for (pb::ReadLogsResponse last; !last.last(); ref.set_attempt(ref.attempt() + 1)) {
    MUSTER_ASSIGN(last, StepConnection(client, ref, io, signals, 1h).Run());
  }
  return {};
}

int StdinUnlessNull() {
  struct stat input{};
  struct stat nothing{};
  if (fstat(STDIN_FILENO, &input) != 0) return -1;
  return S_ISCHR(input.st_mode) && stat("/dev/null", &nothing) == 0 && input.st_rdev == nothing.st_rdev
             ? -1
             : STDIN_FILENO;
}

pb::StartStepRequest ExecRequest(const std::string& job, const std::vector<uint32_t>& positions,
                                 const std::vector<std::string>& args) {
  pb::StartStepRequest request;
  request.set_job(job);
  request.mutable_command()->mutable_args()->Assign(args.begin(), args.end());
  pb::Step& step = *request.mutable_step();
  step.set_kind(pb::Step::EXEC);
  step.set_name(args.empty() ? "shell" : Shorten(Printable(BaseName(args[0])), 32));
  step.set_attended(true);
  pb::StepShape& shape = *step.mutable_shape();
  shape.mutable_include()->Assign(positions.begin(), positions.end());
  shape.set_nodes(static_cast<uint32_t>(positions.size()));
  shape.set_tasks(shape.nodes());
  shape.set_overlap(true);
  return request;
}

pb::StartStepRequest StreamRequest(const std::string& job, uint32_t position,
                                   const std::vector<std::string>& args) {
  pb::StartStepRequest request = ExecRequest(job, {position}, args);
  request.mutable_step()->set_kind(pb::Step::STREAM);
  return request;
}

std::vector<std::string> InUsersShell(const std::string& line) {
  return {"/bin/sh", "-c", R"sh(exec "$(command -v "${SHELL:-bash}" || echo /bin/sh)" -c "$1")sh", "ssh",
          line};
}

Status PassOn(const pb::ReadLogsResponse& page) { return PassOnTo(STDOUT_FILENO, STDERR_FILENO, page); }

Status PassOnTo(int out, int error, const pb::ReadLogsResponse& page) {
  for (const pb::LogPiece& piece : page.pieces()) {
    const Status written = WriteAll(piece.is_error() || piece.gap_bytes() > 0 ? error : out, piece.data());
    if (!written.ok())
      return errno == EPIPE ? Error{ErrorCode::kInterrupted, "its reader has gone"} : written.error();
  }
  return {};
}

std::vector<std::string> StepErrors(const pb::Step& step) {
  std::vector<std::string> errors;
  if (!step.error().empty()) errors.push_back(step.error());
  for (const pb::Step::Part& part : step.parts()) {
    for (const pb::Process& process : part.processes()) {
      if (!process.error().empty() && std::ranges::count(errors, process.error()) == 0)
        errors.push_back(process.error());
    }
  }
  return errors;
}

}  // namespace muster::cli
