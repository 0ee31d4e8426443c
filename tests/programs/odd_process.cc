// Runs under mpirun, where process 1 goes wrong as the first argument says.

#include <csignal>
#include <iostream>

#include "heddle/heddle.h"

namespace heddle {
namespace {

void Run(const std::string& fault, DeviceKind kind) {
  const auto has = [&](const char* name) { return ProcessIndex() == 1 && fault == name; };
  const DeviceMesh mesh(MeshShape({has("mesh") ? 7 : 6}), {.devices = {&GetDevice(kind)}});
  const auto terms = [&](int64_t size, DType dtype, ReduceOp op) {
    return DTensor::Distribute(Full(LogicalGpu::Host(), {size}, dtype, 1), mesh,
                               {Placement::Partial(op)});
  };
  const Trace trace;
  const DTensor warm = AllReduce(terms(4, DType::kF32, ReduceOp::kSum), MeshAxis(0));
  if (fault.ends_with(".json")) trace.Save(fault);
  SetPeerTimeout(fault == "stop" ? 1 : 100);

  if (has("kill")) std::raise(SIGKILL);
  if (has("stop")) std::raise(SIGSTOP);
  if (has("exit")) return;
  const DTensor x = terms(has("size") ? 5 : 4, has("type") ? DType::kF16 : DType::kF32,
                          has("op") ? ReduceOp::kMax : ReduceOp::kSum);
  const DTensor y = has("call") ? ReduceScatter(x, MeshAxis(0), 0) : x * x;
  const DTensor z = Broadcast(warm, MeshAxis(0), has("root") ? 3 : 0);
  if (fault == "read") ToValues(z.local(0));
}

}  // namespace
}  // namespace heddle

int main(int argc, char** argv) {
  try {
    if (argc == 3) heddle::Run(argv[1], heddle::ParseDeviceKind(argv[2]));
    return 0;
  } catch (const heddle::Error& error) {
    std::cerr << "caught: " + std::string(error.what()) + "\n";
    return 1;
  }
}
