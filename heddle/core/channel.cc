#include "heddle/core/channel.h"

#include <sys/socket.h>

#include <cerrno>
#include <cstdint>
#include <cstring>

namespace heddle {
namespace {

constexpr uint32_t kLargestBody = 1U << 30;

void AppendSized(std::string& wire, std::string_view bytes) {
  const auto size = static_cast<uint32_t>(bytes.size());
  wire.append(reinterpret_cast<const char*>(&size), sizeof(size)).append(bytes);
}

// A message header with room for one descriptor.
struct Envelope {
  Envelope(void* data, size_t size) : part{data, size} {
    header.msg_iov = &part;
    header.msg_iovlen = 1;
    header.msg_control = control;
    header.msg_controllen = sizeof(control);
  }
  Envelope(const Envelope&) = delete;
  Envelope& operator=(const Envelope&) = delete;

  iovec part;
  msghdr header{};
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {};
};

bool ReceiveExactly(int socket, void* data, size_t size, Descriptor& attachment) {
  for (size_t done = 0; done < size;) {
    Envelope envelope(static_cast<char*>(data) + done, size - done);
    const ssize_t count = recvmsg(socket, &envelope.header, MSG_CMSG_CLOEXEC);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return false;
    if (const cmsghdr* rights = CMSG_FIRSTHDR(&envelope.header)) {
      int descriptor = -1;
      std::memcpy(&descriptor, CMSG_DATA(rights), sizeof(descriptor));
      attachment = Descriptor(descriptor);
    }
    done += count;
  }
  return true;
}

}  // namespace

std::string PackFields(const std::vector<std::string>& fields) {
  std::string body;
  for (const std::string& field : fields) AppendSized(body, field);
  return body;
}

std::optional<std::vector<std::string>> UnpackFields(std::string_view body) {
  std::vector<std::string> fields;
  for (uint32_t size = 0; !body.empty(); body.remove_prefix(size)) {
    if (body.size() < sizeof(size)) return std::nullopt;
    std::memcpy(&size, body.data(), sizeof(size));
    body.remove_prefix(sizeof(size));
    if (body.size() < size) return std::nullopt;
    fields.emplace_back(body.substr(0, size));
  }
  return fields;
}

std::pair<Channel, Channel> Channel::Pair() {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) ThrowErrno("socketpair");
  return {Channel(Descriptor(ends[0])), Channel(Descriptor(ends[1]))};
}

bool Channel::Send(const std::vector<std::string>& fields, int attachment) const {
  std::string wire;
  AppendSized(wire, PackFields(fields));
  for (size_t done = 0; done < wire.size();) {
    Envelope envelope(wire.data() + done, wire.size() - done);
    if (done == 0 && attachment >= 0) {
      cmsghdr* rights = CMSG_FIRSTHDR(&envelope.header);
      rights->cmsg_level = SOL_SOCKET;
      rights->cmsg_type = SCM_RIGHTS;
      rights->cmsg_len = CMSG_LEN(sizeof(attachment));
      std::memcpy(CMSG_DATA(rights), &attachment, sizeof(attachment));
    } else {
      envelope.header.msg_control = nullptr;
      envelope.header.msg_controllen = 0;
    }
    const ssize_t count = sendmsg(socket_.get(), &envelope.header, MSG_NOSIGNAL);
    if (count < 0 && errno != EINTR) return false;
    if (count > 0) done += count;
  }
  return true;
}

std::optional<Channel::Message> Channel::Receive() const {
  Message message;
  uint32_t size = 0;
  if (!ReceiveExactly(socket_.get(), &size, sizeof(size), message.attachment) ||
      size > kLargestBody) {
    return std::nullopt;
  }
  std::string body(size, '\0');
  if (!ReceiveExactly(socket_.get(), body.data(), size, message.attachment)) return std::nullopt;
  auto fields = UnpackFields(body);
  if (!fields) return std::nullopt;
  message.fields = std::move(*fields);
  return message;
}

}  // namespace heddle
