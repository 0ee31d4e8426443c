#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "heddle/core/path.h"
#include "heddle/device/device.h"

namespace heddle {
class Confinement;
}

namespace heddle::harness {

// One value of --vary: a macro of a source, or a parameter, global or launch option in Python.
struct Override {
  std::string name;
  std::string value;

  std::string ToString() const { return name + "=" + value; }
};

// How to launch a bare __global__ function, in C expressions of the sizes.
struct LaunchShape {
  std::string grid;
  std::string block;
  std::string shared_bytes;
};

// Where a user's kernel is, and how it is built.
struct KernelFile {
  enum class Kind : uint8_t { kSource, kSharedLibrary, kPython };

  // Reads "kernel.cu", "libkernel.so", "file.py", "file.py:function" or "package.module:function".
  // It opens nothing.
  static KernelFile Parse(const std::string& text);
  std::string ToString() const;

  Kind kind = Kind::kSource;
  Path path;
  std::string function;  // Of a Python file. If it is empty, the worker picks one.
  std::vector<std::string> compiler_flags;
  std::vector<Path> extra_sources;
  std::optional<LaunchShape> launch;
  std::vector<Override> overrides;
  // Leads to a Python process that has the function and serves as its worker, or is -1.
  int socket = -1;
  // For a reference, the function of --make-inputs, which its worker loads too.
  Path maker_path;
  std::string maker_function;
  // The file of --problem. Its own model is the kernel if no function is named.
  Path problem;
  // For Python, texts that are imported in place of the files at these real paths.
  std::map<Path, std::string> edited;
  // Where a source is compiled to. If it is empty, that is the user's cache.
  Path build_folder;
};

// How the process that runs a kernel is started and watched.
struct WorkerOptions {
  Path program;  // The heddle program. By default the one beside this program, or on PATH.
  std::string python = "python3";
  std::optional<DeviceKind> device;
  std::optional<DeviceKind> pointers;  // Whose memory the kernel takes; by default its device's.
  std::optional<double> timeout;       // Seconds for one run; by default it follows the work.
  bool sanitize = true;                // Whether it may be run under compute-sanitizer.
  const Confinement* confinement = nullptr;
  std::map<std::string, std::string> environment;
  std::string operation;  // A Python function of this name is the kernel, unless one is named.
};

}  // namespace heddle::harness
