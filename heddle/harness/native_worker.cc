#include "heddle/harness/native_worker.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <charconv>
#include <csignal>
#include <cstdio>
#include <tuple>

#include "heddle/core/error.h"
#include "heddle/core/float16.h"
#include "heddle/core/shared_library.h"
#include "heddle/harness/elf_file.h"
#include "heddle/harness/generated_code.h"
#include "heddle/harness/protocol.h"
#include "heddle/harness/stopwatch.h"

namespace heddle::harness {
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

template <typename T, size_t>
using Repeat = T;

// On Linux, both x86-64 and AArch64 pass reals in registers of their own and everything else in
// 8-byte slots, in order, and a callee ignores the slots that it lacks. So one prototype fits any
// C function of pointers, integers and up to 8 reals.
template <size_t... kReal, size_t... kWord>
void CallWith(void (*function)(), const std::array<double, sizeof...(kReal)>& reals,
              const std::array<int64_t, sizeof...(kWord)>& words,
              std::index_sequence<kReal...> /*unused*/, std::index_sequence<kWord...> /*unused*/) {
  using Function = void(Repeat<double, kReal>..., Repeat<int64_t, kWord>...);
  reinterpret_cast<Function*>(function)(reals[kReal]..., words[kWord]...);
}

// A float lies in the low half of its register.
double AsRegister(double value, DType dtype) {
  if (dtype == DType::kF64) return value;
  return BitCast<double>(uint64_t{BitCast<uint32_t>(static_cast<float>(value))});
}

Device& DeviceOf(const Json& request) {
  return GetDevice(ParseDeviceKind(request.at("device").get<std::string>()));
}

class Worker {
 public:
  Json Serve(const JsonMessage& message) {
    const Json& request = message.json;
    const std::string kind = request.at("request");
    Json reply{{"status", "ok"}};
    if (kind == "device") {
      device_ = &DeviceOf(request);
      device_->AwaitForeignWork();
    } else if (kind == "load") {
      reply["abilities"] =
          AbilitiesAsJson(Load(BytesFromJson(request.at("file")), request.at("function")));
    } else if (kind == "map") {
      arena_ = {};
      arena_ = DeviceOf(request).OpenSharedMemory({.bytes = request.at("bytes"),
                                                   .token = BytesFromJson(request.at("token")),
                                                   .descriptor = message.attachment.get()});
      arena_start = arena_.data.get();
    } else if (kind == "run") {
      Run(request, reply);
      reply["results"] = 1;
    } else {
      reply = {{"status", "unable"}, {"reason", "a compiled kernel cannot serve " + kind}};
    }
    return reply;
  }

 private:
  Abilities Load(const std::string& path, const std::string& symbol) {
    const SharedLibrary library(path);
    function_ = library.Find<void()>(symbol);
    last_error_ = library.Find<const char*()>(kLastErrorSymbol);
    const ElfFile elf = ElfFile::Read(path);
    if (function_ == nullptr) {
      throw UsageError(fmt::format(
          "it lacks the symbol '{}'. {}", symbol,
          elf.HasMangled(symbol) ? "It has a C++ function of that name: declare it extern \"C\"."
                                 : "Export a function of that name, or name yours with --call."));
    }
    const bool on_gpu = device_->kind() == DeviceKind::kCuda;
    return {.runs_in_parallel = on_gpu || elf.StartsThreads(),
            .can_use_gpu = on_gpu,
            .can_be_sanitized = on_gpu};
  }

  // A tensor in an allocation of its own, whose bounds a sanitizer knows.
  SharedMemory CopyOf(const Json& tensor) const {
    int64_t bytes = SizeOf(ParseDType(tensor.at("dtype").get<std::string>()));
    for (const int64_t size : tensor.at("shape")) bytes *= size;
    bytes =
        bytes / tensor.at("shape").back().get<int64_t>() * tensor.at("row_stride").get<int64_t>();
    const SharedMemory copy = device_->NewSharedMemory(bytes);
    const std::unique_ptr<Stream> stream = device_->NewStream();
    stream->CopyBytes(copy.data.get(), arena_start + tensor.at("offset").get<int64_t>(),
                      copy.bytes);
    stream->Synchronize();
    return copy;
  }

  // Only the CPU's memory can be made unreadable.
  void ProtectGaps(const Json& offsets) const {
    if (arena_.descriptor < 0) return;
    mprotect(arena_start, arena_.bytes, PROT_READ | PROT_WRITE);
    for (const int64_t offset : offsets)
      mprotect(arena_start + offset, Arena::kGapBytes, PROT_NONE);
  }

  // On the default stream, which is where a kernel's caller would wait for it.
  Reading Time(const std::function<void()>& call, int64_t bytes) {
    const bool is_on_host = arena_.descriptor >= 0;
    if (!stopwatch_)
      stopwatch_.emplace(is_on_host ? LogicalGpu::Host()
                                    : LogicalGpu(device_->AdoptStream(nullptr), *device_));
    Stream& stream = stopwatch_->gpu().stream();
    const Reading reading = stopwatch_->Time(
        [&] {
          call();
          if (is_on_host) device_->AwaitForeignWork();
        },
        [&] { stream.CopyBytes(arena_start, arena_start + bytes, bytes); });
    stream.CopyBytes(arena_start + bytes, arena_start, bytes);
    return reading;
  }

  void Run(const Json& request, Json& reply) {
    std::array<double, ops::Signature::kMostReals> reals{};
    std::array<int64_t, ops::Signature::kMostArguments> words{};
    size_t real_count = 0;
    size_t word_count = 0;
    std::vector<SharedMemory> copies;
    for (const Json& argument : request.at("arguments")) {
      const std::string kind = argument.at("kind");
      if (kind == "real") {
        reals.at(real_count++) =
            AsRegister(argument.at("value"), ParseDType(argument.at("dtype").get<std::string>()));
      } else if (kind == "integer") {
        words.at(word_count++) = argument.at("value");
      } else if (request.value("copy_tensors", false)) {
        copies.push_back(CopyOf(argument));
        words.at(word_count++) = reinterpret_cast<int64_t>(copies.back().data.get());
      } else {
        words.at(word_count++) =
            reinterpret_cast<int64_t>(arena_start + argument.at("offset").get<int64_t>());
      }
    }
    ProtectGaps(request.at("gaps"));
    const auto call = [&] {
      CallWith(function_, reals, words, std::make_index_sequence<ops::Signature::kMostReals>(),
               std::make_index_sequence<ops::Signature::kMostArguments>());
    };
    if (request.contains("stopwatch")) {
      reply["reading"] = ReadingAsJson(Time(call, request["stopwatch"].at("bytes")));
    } else {
      call();
    }
    device_->AwaitForeignWork();
    std::fflush(nullptr);
    const char* refusal = last_error_ != nullptr ? last_error_() : nullptr;
    if (refusal != nullptr) reply["remark"] = fmt::format("CUDA reported: {}", refusal);
  }

  Device* device_ = nullptr;
  SharedMemory arena_;
  std::optional<Stopwatch> stopwatch_;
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
  while (const auto request = ReceiveJson(parent)) {
    try {
      SendJson(parent, worker.Serve(*request));
    } catch (const Error& error) {
      SendJson(parent, {{"status", "error"}, {"reason", error.what()}});
    } catch (const std::exception& error) {
      SendJson(parent, {{"status", "error"},
                        {"reason", fmt::format("it threw an exception: {}", error.what())}});
    }
  }
}

}  // namespace heddle::harness
