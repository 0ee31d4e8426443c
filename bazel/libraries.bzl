"""Takes a library from the folder that the user names, from the system, or from its pin."""

def replacement(ctx, name):
    """The folder of --override_repository=NAME=FOLDER, which tools/bazel passes on; or None."""
    folder = ctx.getenv("HEDDLE_REPOSITORY_" + name)
    return ctx.path(folder) if folder else None

def run(ctx, command, **keywords):
    """Returns what the command prints, and fails with its complaint."""
    result = ctx.execute(command, timeout = 3600, **keywords)
    if result.return_code:
        fail(result.stderr)
    return result.stdout.strip()

def _find_library(prefix, name, multiarch):
    for folder in ["lib/" + multiarch, "lib64", "lib"]:
        for suffix in [".so", ".a"]:
            file = prefix.get_child(folder, "lib" + name + suffix)
            if file.exists:
                return file
    return None

def _take_installed(ctx, prefix):
    """Returns the library's files, or None if it is not all under `prefix`."""
    multiarch = {"amd64": "x86_64"}.get(ctx.os.arch, ctx.os.arch) + "-linux-gnu"
    files = [_find_library(prefix, name, multiarch) for name in ctx.attr.libraries]
    folders = [prefix.get_child("include", folder) for folder in ctx.attr.folders]
    if not folders or None in files or not all([folder.exists for folder in folders]):
        return None
    for folder in folders:
        ctx.symlink(folder, "root/include/" + folder.basename)
    return files

def _link_sources(ctx, folder):
    # Its own BUILD files stay out, or Bazel would see other packages here.
    ctx.file("root/.keep")
    run(ctx, ["cp", "-rs", str(folder) + "/.", "root"])
    run(ctx, ["find", "root", "(", "-name", "BUILD", "-o", "-name", "BUILD.bazel", ")", "-delete"])

def _fetch(ctx):
    ctx.watch(Label("//:tools/fetch.py"))
    for patch in json.decode(ctx.read(Label("//:tools/pins.json")))[ctx.attr.pin].get("patches", []):
        ctx.watch(Label("//:" + patch))
    run(ctx, ["python3", ctx.path(Label("//:tools/fetch.py")), ctx.attr.pin, "fetched"])
    return ctx.path("fetched")

def _library(ctx):
    named = replacement(ctx, ctx.attr.pin)
    prefixes = [named] if named else [ctx.path(prefix) for prefix in (
        (ctx.getenv("CMAKE_PREFIX_PATH") or "").split(":") +
        [str(ctx.workspace_root) + "/.deps/conda", "/usr/local", "/usr"]
    ) if prefix]
    files = None
    for prefix in prefixes:
        files = _take_installed(ctx, prefix) if files == None else files
    if files == None:
        _link_sources(ctx, named or _fetch(ctx))
    linkopts = [str(file) for file in files or []]
    for file in files or []:
        if file.basename.endswith(".so") and not str(file).startswith("/usr/lib"):
            linkopts.append("-Wl,-rpath," + str(file.dirname))
        if file.basename.endswith(".so"):
            ctx.symlink(file, "shared/" + file.basename)
    ctx.file("BUILD.bazel", """
package(default_visibility = ["//visibility:public"])
filegroup(name = "shared", srcs = glob(["shared/*"], allow_empty = True))
LINKOPTS = %r
%s""" % (linkopts, ctx.attr.build))

library = repository_rule(
    implementation = _library,
    local = True,
    attrs = {
        "build": attr.string(doc = "Its targets. They find the files in root/, and may use LINKOPTS."),
        "folders": attr.string_list(doc = "What an installation has in include/."),
        "libraries": attr.string_list(doc = "What an installation has in lib/."),
        "pin": attr.string(doc = "Its name in tools/pins.json."),
    },
)
