#include "heddle/launch/board/signature.h"

#include <fmt/format.h>

#include "heddle/core/error.h"
#include "heddle/core/sizes.h"
#include "heddle/core/text.h"

namespace heddle::launch {
namespace {

std::vector<int64_t> ParseSizes(std::string_view text) {
  std::vector<int64_t> sizes;
  if (text.empty()) return sizes;
  for (const std::string_view size : Split(text, ","))
    sizes.push_back(ParseInteger(size, "a call's shape"));
  return sizes;
}

}  // namespace

bool NamesGpu(std::string_view signature) {
  return signature.find("\ngpu=") != std::string_view::npos;
}

job::Call ParseSignature(std::string_view signature) {
  job::Call call;
  for (const std::string_view line : Split(signature, "\n")) {
    const size_t equals = line.find('=');
    const std::string_view field = line.substr(0, equals);
    const std::string_view value = equals == std::string_view::npos ? "" : line.substr(equals + 1);
    if (field == "kind") {
      call.kind = static_cast<job::CallKind>(ParseInteger(value, "a call's kind"));
    } else if (field == "operation") {
      call.operation = value;
    } else if (field == "reduce_op") {
      call.reduce_op = value;
    } else if (field == "dtype") {
      call.dtype = value;
    } else if (field == "device") {
      call.device = value;
    } else if (field == "gpu") {
      call.gpu = value;
    } else if (field == "subject") {
      call.subject = value;
    } else if (field == "library_site") {
      call.library_site = value;
    } else if (field == "script_site") {
      call.script_site = value;
    } else if (field == "shadows") {
      call.is_shadow = true;
    } else if (field == "setup") {
      call.is_setup = true;
    } else if (field == "peer") {
      call.peer = static_cast<int>(ParseInteger(value, "a call's peer"));
    } else if (field == "tag") {
      call.tag = static_cast<int>(ParseInteger(value, "a call's tag"));
    } else if (field == "shape") {
      call.shapes.push_back(ParseSizes(value));
    } else {
      throw UsageError(fmt::format("a call's signature has no field '{}'", field));
    }
  }
  return call;
}

}  // namespace heddle::launch
