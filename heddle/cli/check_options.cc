#include "heddle/cli/check_options.h"

#include "heddle/core/error.h"
#include "heddle/core/files.h"
#include "heddle/core/sizes.h"
#include "heddle/core/text.h"
#include "heddle/ops/registry.h"

namespace heddle::cli {

std::vector<Option> ReferenceOptions(CheckOptions& options) {
  using Count = Option::Count;
  return {
      {"--reference", "FILE.py:FUNCTION",
       "A PyTorch or NumPy function that gives the right result, in place of --op",
       Store(options.reference)},
      {"--arg", "ARGUMENT",
       "The reference's next argument, as in 'x[t,2*h]:f16', 'labels[t]:i64=0..v-1' or eps=1e-5",
       Append(options.arguments), Count::kRepeated},
      {"--out", "RESULT", "Name the reference's next result, as in 'mean[tokens]' (default: out)",
       Append(options.outputs), Count::kRepeated},
      {"--make-inputs", "FILE.py:FUNCTION",
       "A function of a seed and the sizes that makes special inputs, such as a page table",
       Store(options.make_inputs)},
      {"--problem", "FILE.py",
       "Check the class ModelNew in the kernel's file against this KernelBench problem",
       StorePath(options.problem, "--problem")},
      {"--no-grad", "", "Do not check gradients",
       [&options](const std::string&) { options.gradients = false; }},
      PythonOption(options.python)};
}

Option ToleranceOption(const std::string& name, std::optional<double>& value) {
  return {name, "X",
          std::string(name == "--atol" ? "Absolute" : "Relative") +
              " tolerance (default: derived from the data)",
          [name, &value](const std::string& text) {
            value = ParseNumber(text, name);
            if (*value < 0) throw UsageError(name + " must not be negative");
          }};
}

std::vector<Option> KernelOptions(CheckOptions& options) {
  using Count = Option::Count;
  using Text = const std::string&;
  options.program = ThisProgram();
  std::vector<std::string> operations;
  for (const ops::Operation* operation : ops::AllOperations())
    operations.push_back(operation->spec().name);
  return {
      {"--op", "OP", "The operation that the kernel computes: " + Join(operations, ", "),
       Store(options.op)},
      {"--call", "CALL",
       "How to call it, as in 'mha(q, k, v, out, batch, seq, heads, dim, causal)'",
       Store(options.call)},
      {"--shape", "SIZES", "Pin or limit sizes, as in seq=100,dim%8",
       [&](Text text) { options.shape += (options.shape.empty() ? "" : ",") + text; },
       Count::kRepeated},
      {"--dtype", "TYPE",
       "The tensors' type: f32 (default), tf32, f16, bf16, f64, or for inputs e4m3 or e5m2",
       Store(options.dtype)},
      {"--layout", "ORDER",
       "The order of dims in memory, as in batch,heads,seq,dim or w_down=hidden,inter",
       [&](Text text) { options.layout += (options.layout.empty() ? "" : ";") + text; },
       Count::kRepeated},
      {"--activation", "NAME", "The MLP's activation: silu (default), gelu, gelu_tanh or relu",
       Store(options.activation)},
      {"--mesh", "MESH", "Shard the problem over logical GPUs, as in 2x4", Store(options.mesh)},
      {"--memory", "SIZE", "The memory of each logical GPU, as in 80G",
       [&](Text text) { options.memory_cap = ParseBytes(text, "--memory"); }},
      {"--device", "cpu|cuda", "Where to run (default: where this kind of kernel runs)",
       [&](Text text) { options.device = ParseDeviceKind(text); }},
      {"--pointers", "host|device",
       "The kind of pointers that a CUDA kernel takes (default: device)",
       [&](Text text) {
         if (text != "host" && text != "device")
           throw UsageError("--pointers is host or device, not '" + text + "'");
         options.pointers = text == "host" ? DeviceKind::kCpu : DeviceKind::kCuda;
       }},
      {"--flag", "FLAG", "Add a compiler flag, as in --flag=-Iinclude",
       Append(options.compiler_flags), Count::kRepeated},
      {"--source", "FILE", "Compile this source with the kernel", Append(options.extra_sources),
       Count::kRepeated},
      SecondsOption("--timeout",
                    "The longest that one call may take (default: 4, and more for large shapes or "
                    "on a busy machine)",
                    options.timeout),
      {"--grid", "X,Y,Z",
       "The grid of a bare __global__ function, as in 'cdiv(seq, 64), heads, batch'",
       Store(options.grid)},
      {"--block", "X,Y,Z", "The block of that function, as in 128", Store(options.block)},
      {"--shared", "BYTES", "The dynamic shared memory of that function, as in '4*dim'",
       Store(options.shared)},
      {"--inputs", "FILE", "Check on these tensors: a .safetensors file, or a folder of .npy files",
       StorePath(options.inputs, "--inputs")},
      ToleranceOption("--atol", options.atol),
      ToleranceOption("--rtol", options.rtol),
      {"--no-sanitizer", "", "Do not run compute-sanitizer",
       [&](Text) { options.sanitize = false; }},
      {"--huge", "", "Also try over 2^31 elements, where 32-bit offsets wrap",
       Enable(options.huge)},
      {"--thorough", "", "Run the slow trials too", Enable(options.thorough)},
      SeedOption(options.seed)};
}

}  // namespace heddle::cli
