// comm::Member as plain C functions, for python/heddle/_backend/core.py. Unlike an extension
// module, one such library serves every Python that `heddle launch --python` can name.
//
// A function that fails returns kFailed or kJobHasFault, and leaves its reason for heddle_text.

#include <cstring>

#include "heddle/comm/board/member.h"
#include "heddle/comm/board/stacks.h"
#include "heddle/comm/board/verdict.h"
#include "heddle/core/error.h"
#include "heddle/device/device.h"

namespace {

namespace comm = heddle::comm;

constexpr int64_t kFailed = -1;
constexpr int64_t kJobHasFault = -2;

// Never destroyed: other threads may still be waiting when the process exits.
comm::Board* board;
comm::Member* member;
auto& opened = *new std::map<int64_t, heddle::SharedMemory>;
thread_local std::string text;

template <typename Action>
int64_t Guarded(const Action& action) noexcept {
  try {
    if constexpr (std::is_void_v<decltype(action())>) {
      action();
      return 0;
    } else {
      return action();
    }
  } catch (const std::exception& error) {
    text = error.what();
    return board != nullptr && board->has_fault() ? kJobHasFault : kFailed;
  }
}

// What Python packs for one call. Its pieces follow it, the inputs first.
struct Request {
  int64_t kind, dtype, op, peer, tag;
  comm::Group* group;
  int64_t gpu, has_stream;
  void* stream;
  int64_t is_finite;
  int64_t* sender;
  double seconds;
  int64_t inputs, outputs;
};

}  // namespace

extern "C" {

const char* heddle_text() { return text.c_str(); }

int64_t heddle_stack_signal() { return comm::StackSignal(); }

int64_t heddle_shares_gpus() { return Guarded(heddle::GpusCanShareMemory); }

// For a kernel's worker. Returns the address.
int64_t heddle_open_gpu_memory(const char* token, int64_t bytes) {
  return Guarded([&] {
    const heddle::SharedMemory memory =
        heddle::CudaDevice().OpenSharedMemory({.token = {token, static_cast<size_t>(bytes)}});
    const auto address = reinterpret_cast<int64_t>(memory.data.get());
    opened[address] = memory;
    return address;
  });
}

int64_t heddle_close_gpu_memory(int64_t address) {
  return static_cast<int64_t>(opened.erase(address));
}

// With an empty `address` it makes the board, and leaves the address for heddle_text.
int64_t heddle_start(const char* address, int64_t ranks, int64_t rank, int64_t is_strict,
                     int64_t has_launcher, const char* stack_file,
                     void (*warn)(const char* message, const char* packed, int64_t bytes)) {
  return Guarded([&] {
    board = *address == 0 ? new comm::Board(static_cast<int>(ranks)) : new comm::Board(address);
    const auto pass_on = [warn](const heddle::JobFault& warning) {
      const std::string packed = comm::PackFault(warning);
      warn(warning.message.c_str(), packed.data(), std::ssize(packed));
    };
    member = new comm::Member(*board, static_cast<int>(rank),
                              {is_strict != 0, has_launcher == 0, stack_file, pass_on});
    text = board->address();
  });
}

int64_t heddle_join(const char* key, const char* title, const int* ranks, int64_t count) {
  return Guarded([&] {
    const std::vector<int> members(ranks, ranks + count);
    const std::string name = *title == 0 ? "" : title + (" of " + comm::NameRanks(members));
    return reinterpret_cast<int64_t>(&member->Join(key, name, members));
  });
}

// Returns a ticket, or 0 if the call has ended within the request's seconds.
int64_t heddle_post(const Request* request, const char* terms, const char* description,
                    const char* site) {
  return Guarded([&]() -> int64_t {
    const auto* pieces = reinterpret_cast<const comm::Piece*>(request + 1);
    const comm::Call call{
        .kind = static_cast<comm::CallKind>(request->kind),
        .dtype = static_cast<heddle::DType>(request->dtype),
        .op = static_cast<comm::FoldOp>(request->op),
        .peer = static_cast<int>(request->peer),
        .tag = static_cast<int>(request->tag),
        .gpu = static_cast<int>(request->gpu),
        .stream = request->has_stream != 0 ? std::optional(request->stream) : std::nullopt,
        .is_finite = request->is_finite != 0,
        .inputs = {pieces, static_cast<size_t>(request->inputs)},
        .outputs = {pieces + request->inputs, static_cast<size_t>(request->outputs)},
        .terms = terms,
        .description = description,
        .site = site};
    const int64_t ticket = member->Post(*request->group, call, request->sender);
    return request->seconds > 0 && member->Await(ticket, request->seconds) ? 0 : ticket;
  });
}

int64_t heddle_await(int64_t ticket, double seconds) {
  return Guarded([&] { return member->Await(ticket, seconds); });
}

int64_t heddle_next_ready(double seconds) {
  return Guarded([&] { return member->NextReady(seconds).value_or(0); });
}

int64_t heddle_epoch() { return member->epoch(); }

int64_t heddle_review(const int64_t* awaited, int64_t count, int64_t nothing_else_runs,
                      int64_t epoch) {
  return Guarded([&] {
    member->Review({awaited, static_cast<size_t>(count)}, nothing_else_runs != 0, epoch);
  });
}

int64_t heddle_report_stall(double seconds, int64_t is_fault) {
  return Guarded([&] { member->ReportStall(seconds, is_fault != 0); });
}

int64_t heddle_is_first_to_tell(const char* topic) {
  return Guarded([&] { return board->IsFirstToTell(topic); });
}

int64_t heddle_leave(int64_t has_failed, const char* ending, const char* site) {
  using End = comm::Seat::End;
  return Guarded(
      [&] { member->Leave(has_failed != 0 ? End::kFailed : End::kClean, ending, site); });
}

}  // extern "C"
