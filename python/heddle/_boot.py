"""Run by path, this makes `import heddle` find the package that it lies in.

The program needs that in an interpreter where heddle is not installed, or where another version is.
"""

import importlib.util
import os
import sys

folder = os.path.dirname(__file__)
if "heddle" not in sys.modules:
    installed = importlib.util.find_spec("heddle")
    spec = importlib.util.spec_from_file_location("heddle", os.path.join(folder, "__init__.py"))
    assert spec and spec.loader
    package = sys.modules["heddle"] = importlib.util.module_from_spec(spec)
    # The extension module fits one Python alone, so it may have to be the installed one.
    if installed and installed.origin:
        package.__path__.append(os.path.dirname(installed.origin))
    spec.loader.exec_module(package)
