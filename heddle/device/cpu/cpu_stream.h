#pragma once

#include <memory>

#include "heddle/device/stream.h"

namespace heddle {

// Runs on the shared thread pool. A stream that is idle or waiting holds no thread.
std::unique_ptr<Stream> NewPooledStream();

// Runs each task at once, in the caller.
std::unique_ptr<Stream> NewInlineStream();

}  // namespace heddle
