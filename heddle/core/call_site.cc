#include "heddle/core/call_site.h"

namespace heddle::internal {
namespace {

thread_local CallSite current;

}  // namespace

CallScope::CallScope(CallSite site) : outermost_(current.file == nullptr) {
  if (outermost_) current = site;
}

CallScope::~CallScope() {
  if (outermost_) current = {};
}

std::string CallScope::Current() {
  if (current.file == nullptr) return "an unknown line";
  return current.file + (current.line > 0 ? ":" + std::to_string(current.line) : "");
}

}  // namespace heddle::internal
