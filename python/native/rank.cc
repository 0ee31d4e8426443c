// launch::Endpoint as plain C functions, for python/heddle/_backend/core.py. Unlike an extension
// module, one such library serves every Python that `heddle launch --python` can name.
//
// This file is the only declaration of what the two sides share: Python reads it from
// heddle_layout. A function that fails returns kFailed or kJobHasFault, and leaves its reason for
// heddle_text.

#include <map>

#include "heddle/core/error.h"
#include "heddle/device/device.h"
#include "heddle/launch/board/endpoint.h"
#include "heddle/launch/board/packed_fault.h"
#include "heddle/launch/board/stack_dumps.h"
#include "python/native/layout.h"

namespace {

namespace launch = heddle::launch;
using heddle::DType;
using heddle::job::Leeway;
using launch::Buffer;
using launch::CallKind;
using launch::Reduction;

constexpr int64_t kFailed = -1;
constexpr int64_t kJobHasFault = -2;

// Never destroyed: other threads may still be waiting when the process exits.
launch::Board* board;
launch::Endpoint* endpoint;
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

// The numbers of launch::CallArguments that are the same whenever a line of the script runs again.
struct CallPlan {
  int64_t kind, dtype, reduction, peer, tag;
};

// Its other numbers, and what Endpoint::Post and Await take besides.
struct Request {
  launch::GroupQueues* group;
  int64_t gpu, has_stream;
  void* stream;
  int64_t is_finite;
  int64_t inputs, outputs;  // How many of the buffers are each.
  int64_t* sender;
  double seconds;  // To wait for the call to end.
};

using WarnFunction = void (*)(const char* message, const void* packed, int64_t bytes);

}  // namespace

extern "C" {

const char* heddle_text() { return text.c_str(); }

int64_t heddle_stack_signal() { return launch::StackSignal(); }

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
                     int64_t has_launcher, const char* stack_file, WarnFunction warn) {
  return Guarded([&] {
    board = *address == 0 ? new launch::Board(static_cast<int>(ranks)) : new launch::Board(address);
    const auto pass_on = [warn](const heddle::job::Fault& warning) {
      const std::string packed = launch::PackFault(warning);
      warn(warning.message.c_str(), packed.data(), std::ssize(packed));
    };
    endpoint = new launch::Endpoint(*board, static_cast<int>(rank),
                                    {.strict = is_strict != 0,
                                     .watches_peers = has_launcher == 0,
                                     .stack_file = stack_file,
                                     .warn = pass_on});
    text = board->address();
  });
}

// Returns the group, for Request::group.
int64_t heddle_join(const char* key, const char* title, const int64_t* ranks, int64_t count,
                    int64_t is_nccl) {
  return Guarded([&] {
    const std::vector<int> own(ranks, ranks + count);
    const std::string name = *title == 0 ? "" : title + (" of " + heddle::job::NameRanks(own));
    return reinterpret_cast<int64_t>(&endpoint->Join(key, name, own, is_nccl != 0));
  });
}

// `buffers` has the inputs first. Returns a ticket, or 0 if the call has ended within the request's
// seconds.
int64_t heddle_post(const CallPlan* plan, const Request* request, const Buffer* buffers,
                    const char* signature, const char* site) {
  return Guarded([&]() -> int64_t {
    const launch::CallArguments call{
        .kind = static_cast<CallKind>(plan->kind),
        .dtype = static_cast<DType>(plan->dtype),
        .reduction = static_cast<Reduction>(plan->reduction),
        .peer = static_cast<int>(plan->peer),
        .tag = static_cast<int>(plan->tag),
        .gpu = static_cast<int>(request->gpu),
        .stream = request->has_stream != 0 ? std::optional(request->stream) : std::nullopt,
        .is_finite = request->is_finite != 0,
        .inputs = {buffers, static_cast<size_t>(request->inputs)},
        .outputs = {buffers + request->inputs, static_cast<size_t>(request->outputs)},
        .signature = signature,
        .site = site};
    const int64_t ticket = endpoint->Post(*request->group, call, request->sender);
    return request->seconds > 0 && endpoint->Await(ticket, request->seconds) ? 0 : ticket;
  });
}

int64_t heddle_await(int64_t ticket, double seconds) {
  return Guarded([&] { return endpoint->Await(ticket, seconds); });
}

int64_t heddle_next_ready(double seconds) {
  return Guarded([&] { return endpoint->NextReady(seconds).value_or(0); });
}

int64_t heddle_epoch() { return endpoint->epoch(); }

int64_t heddle_check_for_hang(const int64_t* awaited, int64_t count, int64_t nothing_else_runs,
                              int64_t epoch, int64_t leeway) {
  return Guarded([&] {
    return endpoint->CheckForHang({{awaited, static_cast<size_t>(count)},
                                   nothing_else_runs != 0,
                                   static_cast<uint32_t>(epoch),
                                   static_cast<Leeway>(leeway)});
  });
}

int64_t heddle_report_stall(double seconds, int64_t is_fault) {
  return Guarded([&] { endpoint->ReportStall(seconds, is_fault != 0); });
}

int64_t heddle_is_first_to_report(const char* topic) {
  return Guarded([&] { return board->IsFirstToReport(topic); });
}

int64_t heddle_leave(int64_t has_failed, const char* ending, const char* site) {
  const launch::RankEnd end = has_failed != 0 ? launch::RankEnd::kFailed : launch::RankEnd::kClean;
  return Guarded([&] { endpoint->Leave(end, ending, site); });
}

}  // extern "C"

namespace {

using heddle::python::Layout;

void DescribeStructs(Layout& layout) {
#define HEDDLE_FIELD(Struct, name) \
  layout.AddField<decltype(Struct::name)>(#Struct, #name, offsetof(Struct, name))
  layout.AddStruct<Buffer>("Buffer");
  HEDDLE_FIELD(Buffer, data);
  HEDDLE_FIELD(Buffer, bytes);
  layout.AddStruct<CallPlan>("CallPlan");
  HEDDLE_FIELD(CallPlan, kind);
  HEDDLE_FIELD(CallPlan, dtype);
  HEDDLE_FIELD(CallPlan, reduction);
  HEDDLE_FIELD(CallPlan, peer);
  HEDDLE_FIELD(CallPlan, tag);
  layout.AddStruct<Request>("Request");
  HEDDLE_FIELD(Request, group);
  HEDDLE_FIELD(Request, gpu);
  HEDDLE_FIELD(Request, has_stream);
  HEDDLE_FIELD(Request, stream);
  HEDDLE_FIELD(Request, is_finite);
  HEDDLE_FIELD(Request, inputs);
  HEDDLE_FIELD(Request, outputs);
  HEDDLE_FIELD(Request, sender);
  HEDDLE_FIELD(Request, seconds);
#undef HEDDLE_FIELD
}

// Reductions and types go by PyTorch's names.
void DescribeConstants(Layout& layout) {
  layout.AddConstants<CallKind>("CallKind", {{"barrier", CallKind::kBarrier},
                                             {"all_reduce", CallKind::kAllReduce},
                                             {"reduce", CallKind::kReduce},
                                             {"reduce_scatter", CallKind::kReduceScatter},
                                             {"broadcast", CallKind::kBroadcast},
                                             {"scatter", CallKind::kScatter},
                                             {"gather", CallKind::kGather},
                                             {"all_to_all", CallKind::kAllToAll},
                                             {"send", CallKind::kSend},
                                             {"receive", CallKind::kReceive}});
  layout.AddConstants<Reduction>("Reduction", {{"sum", Reduction::kSum},
                                               {"avg", Reduction::kAvg},
                                               {"max", Reduction::kMax},
                                               {"min", Reduction::kMin},
                                               {"product", Reduction::kProduct},
                                               {"band", Reduction::kAnd},
                                               {"bor", Reduction::kOr},
                                               {"bxor", Reduction::kXor}});
  layout.AddConstants<DType>("DType", {{"float64", DType::kF64},
                                       {"float32", DType::kF32},
                                       {"float16", DType::kF16},
                                       {"bfloat16", DType::kBF16},
                                       {"int8", DType::kI8},
                                       {"int16", DType::kI16},
                                       {"int32", DType::kI32},
                                       {"int64", DType::kI64},
                                       {"uint8", DType::kU8},
                                       {"bool", DType::kBool}});
  layout.AddConstants<Leeway>("Leeway", {{"none", Leeway::kNone},
                                         {"host", Leeway::kHost},
                                         {"other_stream", Leeway::kOtherStream},
                                         {"buffer", Leeway::kBuffer}});
  layout.AddConstants<int64_t>("Special", {{"job_has_fault", kJobHasFault},
                                           {"any_sender", launch::kAnySender},
                                           {"on_host", launch::kOnHost}});
}

void DescribeFunctions(Layout& layout) {
#define HEDDLE_FUNCTION(name) layout.AddFunction(#name, name)
  HEDDLE_FUNCTION(heddle_text);
  HEDDLE_FUNCTION(heddle_stack_signal);
  HEDDLE_FUNCTION(heddle_shares_gpus);
  HEDDLE_FUNCTION(heddle_open_gpu_memory);
  HEDDLE_FUNCTION(heddle_close_gpu_memory);
  HEDDLE_FUNCTION(heddle_start);
  HEDDLE_FUNCTION(heddle_join);
  HEDDLE_FUNCTION(heddle_post);
  HEDDLE_FUNCTION(heddle_await);
  HEDDLE_FUNCTION(heddle_next_ready);
  HEDDLE_FUNCTION(heddle_epoch);
  HEDDLE_FUNCTION(heddle_check_for_hang);
  HEDDLE_FUNCTION(heddle_report_stall);
  HEDDLE_FUNCTION(heddle_is_first_to_report);
  HEDDLE_FUNCTION(heddle_leave);
#undef HEDDLE_FUNCTION
  layout.AddFunction("WarnFunction", WarnFunction{});
}

}  // namespace

// In the form that layout.h gives. The text lasts until this thread's next call of the library.
extern "C" const char* heddle_layout() {
  Layout layout;
  DescribeStructs(layout);
  DescribeConstants(layout);
  DescribeFunctions(layout);
  text = layout.text();
  return text.c_str();
}
