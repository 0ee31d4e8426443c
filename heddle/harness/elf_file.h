#pragma once

#include <string>
#include <vector>

#include "heddle/core/path.h"

namespace heddle::harness {

// The names in a 64-bit ELF file. Only its tables are read, so a library of gigabytes is quick.
struct ElfFile {
  // Throws UsageError if the file is missing, is of another kind or is cut short.
  static ElfFile Read(const Path& path);

  std::vector<std::string> sections;
  std::vector<std::string> needed_libraries;
  std::vector<std::string> symbols;  // Both those that it defines and those that it imports.
  std::vector<std::string> imports;

  // Whether it holds GPU code, or links the CUDA runtime.
  bool UsesCuda() const;
  // Whether it refers to OpenMP, or to a function that starts a thread.
  bool StartsThreads() const;
  // Whether it has a C++ function of that name, which dlsym cannot find by it.
  bool HasMangled(const std::string& function) const;
};

}  // namespace heddle::harness
