#pragma once

#include <string_view>
#include <utility>

namespace heddle {

// Throws an Error that reads "<what>: <errno's text>".
[[noreturn]] void ThrowErrno(std::string_view what);

// Owns a file descriptor.
class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(int fd) : fd_(fd) {}
  Descriptor(Descriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Descriptor() { Close(); }

  int get() const { return fd_; }
  bool is_open() const { return fd_ >= 0; }
  void Close() noexcept;

  // Returns false, with errno set, unless every byte was written.
  [[nodiscard]] bool WriteAll(std::string_view bytes) const;

 private:
  int fd_ = -1;
};

}  // namespace heddle
