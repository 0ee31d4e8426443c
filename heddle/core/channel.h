#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "heddle/core/descriptor.h"

namespace heddle {

// A list of byte strings as one, in the form of a message's body. Nothing if it is malformed.
std::string PackFields(const std::vector<std::string>& fields);
std::optional<std::vector<std::string>> UnpackFields(std::string_view body);

// One end of a connection between a parent and a child. A message is a list of byte strings, and
// may carry one descriptor.
//
// On the wire: the body's length, then each field as its length and its bytes; lengths are 32
// bits in the machine's order.
class Channel {
 public:
  struct Message {
    std::vector<std::string> fields;
    Descriptor attachment;
  };

  explicit Channel(Descriptor socket) : socket_(std::move(socket)) {}
  static std::pair<Channel, Channel> Pair();

  // Returns false if the peer has gone.
  bool Send(const std::vector<std::string>& fields, int attachment = -1) const;

  // Blocks. Returns nothing if the peer has gone or sent something malformed.
  std::optional<Message> Receive() const;

  int descriptor() const { return socket_.get(); }
  void Close() { socket_.Close(); }

 private:
  Descriptor socket_;
};

}  // namespace heddle
