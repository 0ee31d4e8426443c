"""What a folder's BUILD file says. A file's place decides its target, as in CMakeLists.txt."""

load(":cuda.bzl", "cuda_objects")

# A folder is visible to the rows below its own.
_LAYERS = [
    ["core"],
    ["report", "syntax", "pyhost"],
    ["device", "job"],
    ["tensor"],
    ["kernels"],
    ["comm"],
    ["mesh"],
    ["compare"],
    ["ops"],
    ["harness"],
    ["check", "diff", "launch", "triage", "reduce", "fabric"],
    ["fix", "forecast"],
    ["cli", "testing"],
]
_USERS = ["//heddle:__pkg__", "//python:__pkg__", "//tests:__pkg__"]

COPTS = [
    "-Wextra",
    "-Wshadow",
    "-Wno-missing-field-initializers",
    "-fopenmp-simd",
    "-fno-math-errno",
    "-fno-semantic-interposition",
]

def if_cuda(present, absent = []):
    return select({"//bazel:cuda": present, "//conditions:default": absent})

CUDA_ONLY = if_cuda([], ["//bazel:never"])
NOT_SANITIZED = select({"//bazel:sanitizer": ["//bazel:never"], "//conditions:default": []})
GPU_TAGS = ["exclusive", "gpu"]

def _visibility(name):
    rows = [index for index, row in enumerate(_LAYERS) if name in row]
    if not rows:
        fail("heddle/%s is not among the layers in bazel/rules.bzl" % name)
    return ["//heddle/%s:__pkg__" % user for row in _LAYERS[rows[0] + 1:] for user in row] + _USERS

def _glob(patterns, exclude = []):
    return native.glob(patterns, exclude = exclude + ["**/*_test.cc"], allow_empty = True)

def heddle_library(name, deps = [], implementation_deps = [], srcs = [], with_cuda = True, **keywords):
    """All of the folder but its tests.

    Args:
      name: the folder's.
      deps: what its headers include.
      implementation_deps: what only its sources include.
      srcs: generated sources.
      with_cuda: whether the toolkit is new enough for its cuda/ folder.
      **keywords: those of cc_library.
    """
    hdrs = _glob(["**/*.h", "**/*.cuh"])
    on_gpu = _glob(["cuda/**/*.cc"]) if with_cuda else []
    stubs = _glob(["no_cuda.cc"])
    if with_cuda and _glob(["cuda/**/*.cu"]):
        on_gpu.append(":cuda_objects")
        cuda_objects(
            name = "cuda_objects",
            srcs = _glob(["cuda/**/*.cu"]),
            hdrs = hdrs,
            deps = deps + ["@cuda"],
            target_compatible_with = CUDA_ONLY,
        )
    native.cc_library(
        name = name,
        srcs = _glob(["**/*.cc"], ["cuda/**"] + stubs) + srcs + if_cuda(on_gpu or stubs, stubs),
        hdrs = [file for file in hdrs if file.endswith(".h")],
        copts = COPTS,
        linkstatic = True,
        deps = deps,
        implementation_deps = implementation_deps + if_cuda(["@cuda"] if on_gpu else []),
        visibility = _visibility(name),
        **keywords
    )

def heddle_tests(data = [], env = {}, on_gpu = [], with_mpi = [], with_cuda = True):
    """A test for each *_test.cc, which runs the CPU half of its cases.

    Args:
      data: files that they read.
      env: variables that they get.
      on_gpu: patterns of the files whose other half is to run as NAME_gpu, under --config=cuda.
      with_mpi: patterns of the files that start mpirun.
      with_cuda: whether the toolkit is new enough for those in cuda/.
    """
    folder = native.package_name().split("/")[-1]
    own = [folder] if native.existing_rule(folder) else []
    for file in native.glob(["**/*_test.cc"], exclude = [] if with_cuda else ["cuda/**"]):
        name = file.removesuffix(".cc")
        needs_toolkit = file.startswith("cuda/")
        tags = ["mpi", "exclusive"] if file in native.glob(with_mpi, allow_empty = True) else []
        native.cc_test(
            name = name,
            srcs = [file],
            args = ["--gtest_filter=-*/cuda"],
            copts = COPTS,
            data = data,
            env = env,
            tags = tags,
            timeout = "long",
            target_compatible_with = CUDA_ONLY if needs_toolkit else [],
            visibility = ["//tests:__pkg__"],
            deps = ["//heddle/testing"] + own + (["@cuda"] if needs_toolkit else []),
        )
        if file in native.glob(on_gpu, allow_empty = True):
            native.sh_test(
                name = name + "_gpu",
                srcs = ["//bazel:run.sh"],
                args = ["$(rootpath %s)" % name, "--gtest_filter=*/cuda"],
                data = data + [name],
                env = env,
                tags = depset(tags + GPU_TAGS).to_list(),
                timeout = "long",
                target_compatible_with = CUDA_ONLY,
            )
