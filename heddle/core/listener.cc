#include "heddle/core/listener.h"

#include <sys/socket.h>
#include <sys/un.h>

namespace heddle {
namespace {

// A socket's path may have about a hundred bytes.
Path ShortTemporaryFolder() {
  const Path usual = std::filesystem::temp_directory_path();
  return usual.native().size() < 60 ? usual : "/tmp";
}

Descriptor Open(const std::string& path, int (*attach)(int, const sockaddr*, socklen_t)) {
  Descriptor socket(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  sockaddr_un address{.sun_family = AF_UNIX};
  path.copy(address.sun_path, sizeof(address.sun_path) - 1);
  if (attach(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)) != 0)
    ThrowErrno("cannot open the socket " + path);
  return socket;
}

}  // namespace

Listener::Listener() : folder_(ShortTemporaryFolder()), socket_(Open(address(), bind)) {
  if (listen(socket_.get(), SOMAXCONN) != 0) ThrowErrno("listen");
}

Channel Listener::Connect(const std::string& address) { return Channel(Open(address, connect)); }

Channel Listener::Accept() const {
  Descriptor accepted(accept4(socket_.get(), nullptr, nullptr, SOCK_CLOEXEC));
  if (!accepted.is_open()) ThrowErrno("accept");
  return Channel(std::move(accepted));
}

}  // namespace heddle
