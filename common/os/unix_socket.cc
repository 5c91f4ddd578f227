#include "common/os/unix_socket.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>

#include "common/base/format.h"

namespace muster {
namespace {

// Calls bind or connect. An address holds 107 bytes, so a longer path goes through its open directory.
int Reach(int (*call)(int, const sockaddr*, socklen_t), int socket_fd, const std::string& path) {
  sockaddr_un address{};
  address.sun_family = AF_UNIX;
  std::string short_path = path;
  Fd dir;
  if (path.size() >= sizeof(address.sun_path)) {
    dir = Fd(open(DirName(path).c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
    if (!dir.valid()) return -1;
    short_path = Format("/proc/self/fd/{}/{}", dir.get(), BaseName(path));
  }
  short_path.copy(address.sun_path, sizeof(address.sun_path) - 1);
  return call(socket_fd, reinterpret_cast<const sockaddr*>(&address), sizeof(address));
}

}  // namespace

Result<Fd> ListenUnix(const std::string& path, int type, mode_t mode) {
  Fd fd(socket(AF_UNIX, type | SOCK_CLOEXEC, 0));
  unlink(path.c_str());
  // On Linux the file takes its mode from the socket, which leaves no moment with a wider one.
  if (!fd.valid() || fchmod(fd.get(), 0600) != 0 || Reach(bind, fd.get(), path) != 0 ||
      (mode != 0600 && fchmodat(AT_FDCWD, path.c_str(), mode, AT_SYMLINK_NOFOLLOW) != 0) ||
      listen(fd.get(), SOMAXCONN) != 0) {
    return SystemError("cannot listen on " + path);
  }
  return fd;
}

Result<Fd> ConnectUnix(const std::string& path, int type) {
  Fd fd(socket(AF_UNIX, type | SOCK_CLOEXEC, 0));
  if (fd.valid() && Reach(connect, fd.get(), path) == 0) return fd;
  const bool absent = errno == ENOENT || errno == ECONNREFUSED;
  Error error = SystemError("cannot connect to " + path);
  if (absent) error.code = ErrorCode::kUnavailable;
  return error;
}

}  // namespace muster
