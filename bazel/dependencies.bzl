"""The external repositories. Versions, checksums and patches are in tools/pins.json."""

load(":libraries.bzl", "library")
load(":machine.bzl", "cuda", "project", "python", "torch")

_HEADERS_ONLY = """
cc_library(name = "{name}", hdrs = glob(["root/include/{folder}/**"]), includes = ["root/include"])
"""

_FMT = """
cc_library(
    name = "fmt",
    srcs = glob(["root/src/format.cc"], allow_empty = True),
    hdrs = glob(["root/include/fmt/**"]),
    includes = ["root/include"],
    linkopts = LINKOPTS,
)
"""

_GTEST = """
SOURCES = ["root/googletest", "root/googlemock"] if not LINKOPTS else []
cc_library(
    name = "GTest",
    srcs = glob(["root/google*/src/*-all.cc", "root/googletest/src/gtest_main.cc"], allow_empty = True),
    hdrs = glob(["root/**/include/g*/**/*.h"]),
    textual_hdrs = glob(["root/google*/src/*"], allow_empty = True),
    includes = SOURCES + [folder + "/include" for folder in SOURCES or ["root"]],
    linkopts = LINKOPTS,
)
"""

_TREE_SITTER_COPTS = '["-O1", "-w", "-Wno-incompatible-pointer-types", "-fno-sanitize=all"]'

# The runtime lies deeper in PyPI's archive than in a checkout.
_TREE_SITTER = """
LIB = glob(["root/**/lib/src/lib.c"])[0].removesuffix("/src/lib.c")
cc_library(
    name = "tree-sitter",
    srcs = [LIB + "/src/lib.c"],
    hdrs = glob([LIB + "/include/**/*.h"]),
    textual_hdrs = glob([LIB + "/src/**"]),
    includes = [LIB + "/include", LIB + "/src"],
    copts = %s,
)
""" % _TREE_SITTER_COPTS

_GRAMMAR = """
cc_library(name = "headers", hdrs = glob(["root/src/**/*.h"], allow_empty = True), includes = ["root/src"])
cc_library(
    name = "{name}",
    srcs = ["root/src/parser.c", "root/src/scanner.c"],
    implementation_deps = [":headers"] if glob(["root/src/**/parser.h"], allow_empty = True) else ["@tree-sitter-cuda//:headers"],
    copts = %s,
)
""" % _TREE_SITTER_COPTS

_NANOBIND = """
cc_library(
    name = "nanobind",
    srcs = ["root/src/nb_combined.cpp"],
    hdrs = glob(["root/include/**", "root/ext/robin_map/include/**"]),
    textual_hdrs = glob(["root/src/*"]),
    includes = ["root/include", "root/ext/robin_map/include"],
    copts = ["-Os", "-w", "-fvisibility=hidden", "-fno-strict-aliasing"],
    local_defines = ["NB_BUILD", "NB_COMPACT_ASSERTIONS"],
    deps = ["@python"],
)
"""

_SINGLE_HEADERS = """
cc_library(name = "{name}", hdrs = glob(["root/*.h"]), includes = ["root"])
"""

# The font as a list of its bytes.
_DEJAVU = """
genrule(
    name = "bytes",
    srcs = ["root/DejaVuSansMono.ttf"],
    outs = ["font/DejaVuSansMono.inc"],
    cmd = "od -An -v -tu1 $< | sed 's/[0-9][0-9]*/&,/g' >$@",
)
cc_library(name = "dejavu", textual_hdrs = [":bytes"], includes = ["font"])
"""

def _dependencies(_):
    library(name = "fmt", pin = "fmt", build = _FMT, folders = ["fmt"], libraries = ["fmt"])
    library(
        name = "GTest",
        pin = "GTest",
        build = _GTEST,
        folders = ["gmock", "gtest"],
        libraries = ["gmock", "gtest_main", "gtest"],
    )
    for name, folder in [("CLI11", "CLI"), ("nlohmann_json", "nlohmann")]:
        build = _HEADERS_ONLY.format(name = name, folder = folder)
        library(name = name, pin = name, build = build, folders = [folder])
    library(name = "tree-sitter", pin = "tree-sitter", build = _TREE_SITTER)
    for name in ["tree-sitter-cuda", "tree-sitter-python"]:
        library(name = name, pin = name, build = _GRAMMAR.format(name = name))
    library(name = "nanobind", pin = "nanobind", build = _NANOBIND)
    for name in ["nccl", "nvml", "stb", "xxHash"]:
        library(name = name, pin = name, build = _SINGLE_HEADERS.format(name = name))
    library(name = "dejavu", pin = "dejavu", build = _DEJAVU)
    cuda(name = "cuda")
    project(name = "project")
    python(name = "python")
    torch(name = "torch")

dependencies = module_extension(implementation = _dependencies)
