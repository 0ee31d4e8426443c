"""Compiles .cu files with nvcc, into objects for the `srcs` of a C++ rule."""

load("@bazel_tools//tools/cpp:toolchain_utils.bzl", "find_cpp_toolchain", "use_cpp_toolchain")
load("@cuda//:defs.bzl", "GENCODE", "NVCC")

# Hopper's own instructions exist for one architecture alone.
_HOPPER = ["-gencode=arch=compute_90a,code=sm_90a"]

def _cuda_objects(ctx):
    if not NVCC:
        fail("--config=cuda, but no nvcc was found in CUDA_HOME, on PATH or in /usr/local/cuda")
    toolchain = find_cpp_toolchain(ctx)
    headers = [dep[CcInfo].compilation_context.headers for dep in ctx.attr.deps]
    objects = []
    for source in ctx.files.srcs:
        output = ctx.actions.declare_file("_objs/%s/%s.pic.o" % (ctx.label.name, source.short_path))
        arguments = ctx.actions.args()
        arguments.add_all(["-std=c++20", "-O3", "-DNDEBUG", "--expt-relaxed-constexpr", "-I."])
        arguments.add_all(["-ccbin", toolchain.compiler_executable, "-Xcompiler=-fPIC,-Wall"])
        arguments.add_all(_HOPPER if "/hopper/" in source.path else GENCODE)
        arguments.add_all(["-c", source, "-o", output])
        ctx.actions.run(
            executable = NVCC,
            arguments = [arguments],
            inputs = depset([source] + ctx.files.hdrs, transitive = headers),
            outputs = [output],
            mnemonic = "CudaCompile",
            progress_message = "Compiling %{input}",
            use_default_shell_env = True,
        )
        objects.append(output)
    return [DefaultInfo(files = depset(objects))]

cuda_objects = rule(
    implementation = _cuda_objects,
    attrs = {
        "deps": attr.label_list(providers = [CcInfo]),
        "hdrs": attr.label_list(allow_files = True),
        "srcs": attr.label_list(allow_files = [".cu"]),
        "_cc_toolchain": attr.label(default = "@bazel_tools//tools/cpp:current_cc_toolchain"),
    },
    toolchains = use_cpp_toolchain(),
)
