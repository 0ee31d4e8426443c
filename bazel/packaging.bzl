"""Lays the program out as it expects, and packs the wheel."""

load("@project//:defs.bzl", "VERSION")
load("@python//:defs.bzl", "INTERPRETER", "WHEEL_TAG")

def _tree(ctx):
    outputs = []
    for target, folder in ctx.attr.files.items():
        for file in target.files.to_list():
            inside = file.short_path.removeprefix(target.label.package + "/") if file.is_source else file.basename
            output = ctx.actions.declare_file("/".join([ctx.label.name, folder, inside]))
            outputs.append(output)

            # A copy, since the program looks for its parts beside its real path.
            ctx.actions.run(
                executable = "cp",
                arguments = [file.path, output.path],
                inputs = [file],
                outputs = [output],
                mnemonic = "Copy",
                use_default_shell_env = True,
                execution_requirements = {"no-cache": "1", "no-sandbox": "1"},
            )
    return [
        DefaultInfo(
            files = depset(outputs),
            runfiles = ctx.runfiles(outputs),
            executable = [file for file in outputs if file.short_path.endswith("/bin/heddle")][0],
        ),
        coverage_common.instrumented_files_info(ctx, dependency_attributes = ["files"]),
    ]

tree = rule(
    implementation = _tree,
    executable = True,
    attrs = {"files": attr.label_keyed_string_dict(allow_files = True, doc = "The folder of each.")},
)

def _wheel(ctx):
    output = ctx.actions.declare_file("heddle-%s-%s.whl" % (VERSION, WHEEL_TAG))
    arguments = ctx.actions.args()
    arguments.add_all([ctx.file._packer, output, "--program", ctx.executable.package])
    arguments.add_all("--package", ctx.files.package)
    arguments.add_all("--shared", ctx.files.shared)
    ctx.actions.run(
        executable = INTERPRETER,
        arguments = [arguments],
        inputs = ctx.files.package + ctx.files.shared + ctx.files.metadata + [ctx.file._packer],
        outputs = [output],
        mnemonic = "Wheel",
        use_default_shell_env = True,
    )
    return [DefaultInfo(files = depset([output]))]

wheel = rule(
    implementation = _wheel,
    attrs = {
        "metadata": attr.label_list(allow_files = True, doc = "pyproject.toml, and what it names."),
        "package": attr.label(executable = True, cfg = "target", doc = "A tree."),
        "shared": attr.label_list(allow_files = True, doc = "Shared libraries to bring along."),
        "_packer": attr.label(default = "//bazel:wheel.py", allow_single_file = True),
    },
)
