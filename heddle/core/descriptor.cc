#include "heddle/core/descriptor.h"

#include <unistd.h>

#include <cerrno>
#include <string>
#include <system_error>

#include "heddle/core/error.h"

namespace heddle {

void ThrowErrno(std::string_view what) {
  const std::string reason = std::generic_category().message(errno);
  throw Error(std::string(what) + ": " + reason);
}

void Descriptor::Close() noexcept {
  if (is_open()) close(std::exchange(fd_, -1));
}

bool Descriptor::WriteAll(std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t written = write(fd_, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) return false;
    if (written > 0) bytes.remove_prefix(written);
  }
  return true;
}

}  // namespace heddle
