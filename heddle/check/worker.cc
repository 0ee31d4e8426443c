#include "heddle/check/worker.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <charconv>
#include <csignal>
#include <cstdio>
#include <tuple>

#include "heddle/check/arena.h"
#include "heddle/check/compile.h"
#include "heddle/core/channel.h"
#include "heddle/core/files.h"
#include "heddle/core/float16.h"
#include "heddle/core/shared_library.h"
#include "heddle/core/sizes.h"
#include "heddle/core/text.h"

namespace heddle::check {
namespace {

std::byte* arena_start = nullptr;

void OnBadAccess(int signal, siginfo_t* info, void* /*context*/) {
  char line[64];
  const auto offset = static_cast<int64_t>(reinterpret_cast<uintptr_t>(info->si_addr) -
                                           reinterpret_cast<uintptr_t>(arena_start));
  char* end =
      std::to_chars(line + kFaultMark.copy(line, kFaultMark.size()), line + sizeof(line), offset)
          .ptr;
  std::ignore = write(STDERR_FILENO, line, end - line);
  raise(signal);
}

// heddle takes SIGILL for an instruction that the CPU lacks. On x86-64 a compiler's trap, as after
// a missing return, is an illegal instruction too, and that one is the kernel's own fault.
void OnIllegalInstruction(int signal, [[maybe_unused]] siginfo_t* info, void* /*context*/) {
#ifdef __x86_64__
  const auto* code = static_cast<const unsigned char*>(info->si_addr);
  if (info->si_code > 0 && code[0] == 0x0f && (code[1] == 0x0b || code[1] == 0xb9)) raise(SIGABRT);
#endif
  raise(signal);
}

// On Linux, both x86-64 and AArch64 pass reals in registers of their own and everything else in
// 8-byte slots, in order, and a callee ignores the slots that it lacks. So one prototype fits any
// C function of pointers, integers and up to 8 reals.
template <size_t... kReal, size_t... kWord>
void CallWith(void (*function)(), const std::array<double, sizeof...(kReal)>& reals,
              const std::array<int64_t, sizeof...(kWord)>& words,
              std::index_sequence<kReal...> /*unused*/, std::index_sequence<kWord...> /*unused*/) {
  using Prototype = void(decltype(void(kReal), double{})..., decltype(void(kWord), int64_t{})...);
  reinterpret_cast<Prototype*>(function)(reals[kReal]..., words[kWord]...);
}

class Worker {
 public:
  std::string Serve(const Channel::Message& request) {
    const std::vector<std::string>& fields = request.fields;
    if (fields.at(0) == "device") {
      device_ = &GetDevice(ParseDeviceKind(fields.at(1)));
      device_->AwaitForeignWork();
    } else if (fields[0] == "load") {
      Load(fields.at(1), fields.at(2));
    } else if (fields[0] == "map") {
      arena_ = {};
      arena_ = GetDevice(ParseDeviceKind(fields.at(1)))
                   .OpenSharedMemory({.bytes = ParseInteger(fields.at(2), "map"),
                                      .token = fields.at(3),
                                      .descriptor = request.attachment.get()});
      arena_start = arena_.data.get();
    } else {
      return Invoke(fields);
    }
    return {};
  }

 private:
  void Load(const std::string& path, const std::string& symbol) {
    const SharedLibrary library(path);
    function_ = library.Find<void()>(symbol);
    last_error_ = library.Find<const char*()>(kLastErrorSymbol);
    if (function_ != nullptr) return;
    const std::string bytes = ReadFile(path, int64_t{4} << 30);
    const bool mangled = Contains(bytes, fmt::format("_Z{}{}", symbol.size(), symbol)) ||
                         Contains(bytes, fmt::format("{}{}EP", symbol.size(), symbol));
    throw UsageError(
        fmt::format("it lacks the symbol '{}'. {}", symbol,
                    mangled ? "It has a C++ function of that name: declare it extern \"C\"."
                            : "Export a function of that name, or name yours with --call."));
  }

  std::byte* CopyInto(const SharedMemory& copy, int64_t offset) const {
    const std::unique_ptr<Stream> stream = device_->NewStream();
    stream->CopyBytes(copy.data.get(), arena_start + offset, copy.bytes);
    stream->Synchronize();
    return copy.data.get();
  }

  std::string Invoke(const std::vector<std::string>& fields) {
    std::array<double, Call::kMostReals> reals{};
    std::array<int64_t, Call::kMostArguments> words{};
    size_t real_count = 0;
    size_t word_count = 0;
    std::vector<SharedMemory> copies;
    const bool guarded = arena_.descriptor >= 0;
    if (guarded) mprotect(arena_start, arena_.bytes, PROT_READ | PROT_WRITE);
    for (size_t i = 1; i < fields.size(); ++i) {
      const int64_t value = ParseInteger(std::string_view(fields[i]).substr(1), "call");
      if (fields[i][0] == 'a') copies.push_back(device_->NewSharedMemory(value));
      if (fields[i][0] == 'p')
        words.at(word_count++) = reinterpret_cast<int64_t>(
            fields[i - 1][0] == 'a' ? CopyInto(copies.back(), value) : arena_start + value);
      if (fields[i][0] == 'i') words.at(word_count++) = value;
      if (fields[i][0] == 'r') reals.at(real_count++) = BitCast<double>(value);
      if (fields[i][0] == 'g' && guarded)
        mprotect(arena_start + value, Arena::kGapBytes, PROT_NONE);
    }
    CallWith(function_, reals, words, std::make_index_sequence<Call::kMostReals>(),
             std::make_index_sequence<Call::kMostArguments>());
    device_->AwaitForeignWork();
    std::fflush(nullptr);
    const char* refusal = last_error_ != nullptr ? last_error_() : nullptr;
    return refusal != nullptr ? fmt::format("CUDA reported: {}", refusal) : "";
  }

  Device* device_ = nullptr;
  SharedMemory arena_;
  void (*function_)() = nullptr;
  const char* (*last_error_)() = nullptr;
};

}  // namespace

void ServeKernel() {
  struct sigaction action {};
  action.sa_sigaction = OnBadAccess;
  action.sa_flags = SA_SIGINFO | SA_RESETHAND | SA_NODEFER;
  sigaction(SIGSEGV, &action, nullptr);
  action.sa_sigaction = OnIllegalInstruction;
  sigaction(SIGILL, &action, nullptr);

  fcntl(3, F_SETFD, FD_CLOEXEC);
  const Channel parent{Descriptor(3)};
  Worker worker;
  while (const auto request = parent.Receive()) {
    try {
      parent.Send({"ok", worker.Serve(*request)});
    } catch (const Error& error) {
      parent.Send({"error", error.what()});
    } catch (const std::exception& error) {
      parent.Send({"error", fmt::format("it threw an exception: {}", error.what())});
    }
  }
}

}  // namespace heddle::check
