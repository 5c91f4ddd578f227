#include "client/ssh/fleet.h"

#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <list>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/net/event_loop.h"
#include "common/os/process.h"
#include "common/proto/json.h"

namespace muster::ssh {
namespace {

// A muster-ssh, with any proxy that it has started.
class Child {
 public:
  Child(size_t order, Millis deadline) : order(order), deadline(deadline) {}
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child() {
    if (pid_ == 0) return;
    kill(-pid_, SIGKILL);
    waitpid(pid_, nullptr, 0);
  }

  Status Start(const std::string& program) {
    std::array<int, 2> ends{};
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0)
      return SystemError("cannot start " + program);
    socket_ = Fd(ends[0]);
    const Fd theirs(ends[1]);
    errors_ = Fd(memfd_create("muster-ssh", MFD_CLOEXEC));
    MUSTER_ASSIGN(pid_, SpawnDetached({program}, {-1, -1, errors_.get(), theirs.get()}, true));
    return {};
  }

  void Send(const google::protobuf::MessageLite& message) const {
    (void)WriteAll(fd(), message.SerializeAsString());
  }

  [[nodiscard]] Result<pb::SshNews> Receive() const {
    std::string packet(65536, '\0');
    const ssize_t size = recv(fd(), packet.data(), packet.size(), 0);
    pb::SshNews news;
    if (size > 0 && news.ParseFromArray(packet.data(), static_cast<int>(size))) return news;
    MUSTER_ASSIGN(const std::string said, ReadAt(errors_.get(), 0, 500));
    return Error{ErrorCode::kFailed, "muster-ssh ended without a result: " + std::string(Trim(said)),
                 said.find("libssh") == std::string::npos
                     ? ""
                     : "install libssh on this host: `apt install libssh-4`"};
  }

  [[nodiscard]] int fd() const { return socket_.get(); }

  size_t order;
  Millis deadline;
  std::string activity = "connecting";

 private:
  pid_t pid_ = 0;
  Fd socket_;
  Fd errors_;
};

Result<pb::HostSetup> OutcomeOf(const Result<pb::SshNews>& news) {
  MUSTER_TRY(news);
  if (news->has_failure())
    return Error{ErrorCode::kFailed, news->failure().message(), news->failure().hint()};
  pb::HostSetup setup;
  if (const Status read = FromJson(news->setup(), setup); !read.ok())
    return read.error().At("its answer makes no sense");
  return setup;
}

void Answer(const Fleet& fleet, const std::string& question, const Child& asker, std::list<Child>& all) {
  const Millis asked = net::MonotonicNow();
  pb::SshAnswer answer;
  answer.set_given(true);
  if (const auto secret = fleet.ask(question)) answer.set_secret(*secret);
  asker.Send(answer);
  for (Child& child : all) child.deadline += net::MonotonicNow() - asked;
}

// The oldest has the first deadline.
void AwaitNews(const std::list<Child>& children) {
  std::vector<pollfd> watched;
  watched.reserve(children.size());
  for (const Child& child : children) watched.push_back({child.fd(), POLLIN, 0});
  const Millis left = std::clamp(children.front().deadline - net::MonotonicNow(), Millis(0), Millis(60'000));
  poll(watched.data(), watched.size(), static_cast<int>(left.count()));
}

}  // namespace

Status Fleet::Run(const std::vector<pb::SshOrder>& orders,
                  const std::function<void(size_t, const Result<pb::HostSetup>&)>& on_end) const {
  MUSTER_ASSIGN(const std::string program, SiblingProgram("muster-ssh"));
  std::list<Child> children;
  const auto has_ended = [&](Child& child) {
    if (!AwaitReadable(child.fd(), Millis(0))) {
      if (net::MonotonicNow() < child.deadline) return false;
      on_end(child.order, Error{ErrorCode::kFailed,
                                Format("it was still {} after {}", child.activity, FormatDuration(timeout)),
                                "run this again, with a longer --timeout"});
      return true;
    }
    const Result<pb::SshNews> news = child.Receive();
    if (news.ok() && news->has_progress()) {
      on_progress(orders[child.order].host(), child.activity = news->progress());
    } else if (news.ok() && news->has_question()) {
      Answer(*this, news->question(), child, children);
    } else {
      on_end(child.order, OutcomeOf(news));
      return true;
    }
    return false;
  };
  for (size_t next = 0; next < orders.size() || !children.empty();) {
    for (; next < orders.size() && children.size() < parallel; ++next) {
      Child& child = children.emplace_back(next, net::MonotonicNow() + timeout);
      MUSTER_TRY(child.Start(program));
      child.Send(orders[next]);
    }
    AwaitNews(children);
    for (auto child = children.begin(); child != children.end();)
      child = has_ended(*child) ? children.erase(child) : std::next(child);
  }
  return {};
}

}  // namespace muster::ssh
