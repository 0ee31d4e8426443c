"""Repositories for what is on this machine: the CUDA toolkit, Python, and PyTorch."""

load(":libraries.bzl", "replacement", "run")

def _write_build(ctx, text):
    ctx.file("BUILD.bazel", 'package(default_visibility = ["//visibility:public"])\n' + text)

def _string_macros(**values):
    return ["%s='\"%s\"'" % entry for entry in values.items()]

def _project(ctx):
    version = ctx.read(Label("//:CMakeLists.txt")).split("project(heddle VERSION ")[1].split(" ")[0]
    ctx.file("defs.bzl", "VERSION = %r\n" % version)
    _write_build(ctx, 'cc_library(name = "project", defines = %r)' % _string_macros(HEDDLE_VERSION = version))

project = repository_rule(implementation = _project)

def _find_nvcc(ctx):
    named = replacement(ctx, "cuda")
    homes = [named] if named else [ctx.getenv("CUDA_HOME"), ctx.getenv("CUDA_PATH")]
    places = [ctx.path(home).get_child("bin/nvcc") for home in homes if home]
    places += [] if named else [ctx.which("nvcc"), ctx.path("/usr/local/cuda/bin/nvcc")]
    found = [place for place in places if place and place.exists]
    return found[0].realpath if found else None

def _gencode(architecture):
    number = architecture.split("-")[0]
    codes = {"real": "sm_{0}", "virtual": "compute_{0}"}.get(architecture.split("-")[-1], "[sm_{0},compute_{0}]")
    return ("-gencode=arch=compute_{0},code=" + codes).format(number)

def _default_architectures(ctx, nvcc):
    """As in cmake/cuda.cmake: sm_80, sm_90 with its PTX, and this machine's later GPUs."""
    architectures = ["80-real", "90"]
    if nvcc and ctx.which("nvidia-smi"):
        listed = ctx.execute(["nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader"], timeout = 20)
        installed = listed.stdout.replace(".", "").splitlines()
        for code in run(ctx, [nvcc, "--list-gpu-code"]).splitlines():
            number = code.removeprefix("sm_")
            if number in installed and number.isdigit() and int(number) > 90:
                architectures.append(number + "-real")
    return ";".join(architectures)

def _cuda(ctx):
    nvcc = _find_nvcc(ctx)
    architectures = (ctx.getenv("CUDAARCHS") or _default_architectures(ctx, nvcc)).split(";")
    version = "0.0"
    runtime = []
    if nvcc:
        home = nvcc.dirname.dirname
        version = run(ctx, [nvcc, "--version"]).split(", V")[1].split("\n")[0]
        targets = home.get_child("targets").readdir() if home.get_child("targets").exists else []
        for base in targets + [home]:
            for folder in ["lib64", "lib", "lib/x86_64-linux-gnu", "lib/aarch64-linux-gnu"]:
                if not runtime and base.get_child(folder, "libcudart_static.a").exists:
                    runtime = ["libcudart_static.a"]
                    ctx.symlink(base.get_child(folder, runtime[0]), runtime[0])
                    ctx.symlink(base.get_child("include"), "include")
    ctx.file("defs.bzl", "NVCC = %r\nGENCODE = %r\nHAS_FABRIC_HANDLES = %r\nHAS_NCCL_HEADER = %r\n" % (
        str(nvcc or ""),
        [_gencode(architecture) for architecture in architectures],
        [int(part) for part in version.split(".")[:2]] >= [12, 4],
        not replacement(ctx, "nccl") and ctx.path("include/nccl.h").exists,
    ))
    summary = "CUDA %s for architectures %s" % (version, " ".join(architectures))
    _write_build(ctx, """
cc_library(
    name = "cuda",
    srcs = %r,
    hdrs = glob(["include/*.h", "include/*.hpp", "include/crt/**"], allow_empty = True),
    includes = ["include"],
    linkopts = ["-ldl", "-lrt"],
)
cc_library(name = "present", defines = %r)
cc_library(name = "absent", defines = %r)
""" % (
        runtime,
        _string_macros(HEDDLE_CUDA_SUMMARY = summary, HEDDLE_NVCC = nvcc or ""),
        _string_macros(HEDDLE_CUDA_SUMMARY = "it was built without --config=cuda", HEDDLE_NVCC = ""),
    ))

cuda = repository_rule(implementation = _cuda, local = True)

_DESCRIBE_PYTHON = """
import json, sys, sysconfig
stable = sys.version_info >= (3, 12) and not sys.abiflags
own_tag = "cp{0}{1}-cp{0}{1}{2}".format(*sys.version_info[:2], sys.abiflags)
print(json.dumps({
    "INTERPRETER": sys.executable,
    "INCLUDE": sysconfig.get_paths()["include"],
    "DEFINES": ["Py_LIMITED_API=0x030C0000"] if stable else [],
    "EXTENSION_SUFFIX": ".abi3.so" if stable else sysconfig.get_config_var("EXT_SUFFIX"),
    "WHEEL_TAG": ("cp312-abi3-" if stable else own_tag + "-") + sysconfig.get_platform().replace("-", "_"),
}))
"""

def _python(ctx):
    named = replacement(ctx, "python")
    usual = ctx.getenv("HEDDLE_TEST_PYTHON") or "python3"
    ctx.getenv("PATH")
    facts = json.decode(run(ctx, [named.get_child("bin/python3") if named else usual, "-c", _DESCRIBE_PYTHON]))
    ctx.symlink(facts.pop("INCLUDE"), "include")
    ctx.file("defs.bzl", "".join(["%s = %r\n" % entry for entry in facts.items()]))
    _write_build(ctx, """
cc_library(name = "python", hdrs = glob(["include/**/*.h"], allow_empty = True), includes = ["include"], defines = %r)
""" % facts["DEFINES"])

python = repository_rule(implementation = _python, local = True)

_LIST_PACKAGES = """
import importlib.metadata, importlib.util, pathlib, sys
torch = importlib.util.find_spec("torch") or sys.exit(f"{sys.executable} has no torch")
print(sys.version, pathlib.Path(torch.origin).with_name("version.py").read_text())
print(*sorted({f"{one.name} {one.version}" for one in importlib.metadata.distributions()}), sep="\\n")
"""

def _torch(ctx):
    named = replacement(ctx, "torch")
    interpreter = ctx.getenv("HEDDLE_TEST_PYTHON")
    checkout = ""
    if named and named.get_child("bin/python3").exists:
        interpreter = named.get_child("bin/python3")
    elif named and named.get_child("torch/__init__.py").exists:
        checkout = str(named)
    elif named:
        fail("%s holds neither bin/python3 nor a built torch/" % named)
    if not interpreter:
        ctx.watch(Label("//:tools/testers.txt"))
        run(ctx, [ctx.workspace_root.get_child("tools/setup"), "tests"], quiet = False)
        interpreter = ctx.workspace_root.get_child(".deps/python").realpath.get_child("bin/python3")

    # Tests depend on the versions and not on the paths, so that machines can share results.
    ctx.file("versions.txt", run(ctx, [interpreter, "-c", _LIST_PACKAGES], environment = {"PYTHONPATH": checkout}))
    ctx.file("paths.txt", "%s\n%s\n" % (interpreter, checkout))
    _write_build(ctx, 'filegroup(name = "torch", srcs = ["versions.txt"])')

torch = repository_rule(implementation = _torch, local = True)
