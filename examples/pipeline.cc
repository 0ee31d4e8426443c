// Four stages on four logical GPUs, as tasks: a stage starts on one micro-batch while the next
// stage works on the one before. Usage: example_pipeline [TRACE.json]
#include <iostream>

#include "heddle/heddle.h"

int main(int argc, char** argv) {
  using namespace heddle;  // NOLINT(google-build-using-namespace)
  const DeviceMesh mesh(MeshShape({4}), {.this_process_only = true});
  const Trace trace;
  TaskGraph graph;
  std::vector<Future<Tensor>> results;
  for (int batch = 0; batch < 6; ++batch) {
    auto result = graph.Submit(mesh.gpu(0), "load", [&, batch] {
      return Full(mesh.gpu(0), {256, 256}, DType::kF32, batch);
    });
    for (const LogicalGpu& gpu : mesh.gpus()) {
      const auto stage = [gpu, input = result] {
        return Matmul(To(input.Enqueued(), gpu), Full(gpu, {256, 256}, DType::kF32, 1.0 / 128));
      };
      result = graph.Submit(gpu, "micro-batch " + std::to_string(batch), stage, {result});
    }
    results.push_back(result);
  }
  graph.Wait();
  if (argc > 1) trace.Save(argv[1]);

  const double last = ToValues(results.back().Get())[0];
  std::cout << "5, doubled by each of four stages: " << last << '\n';
  return last == 80 ? 0 : 1;
}
