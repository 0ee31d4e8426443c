#pragma once

#include <string>

namespace heddle {

// A library opened at run time. It stays loaded for good: its threads and exit handlers may
// outlive any owner.
class SharedLibrary {
 public:
  // Throws UsageError with the loader's reason.
  explicit SharedLibrary(const std::string& name);

  // Null if the library has no such symbol.
  template <typename Function>
  Function* Find(const std::string& symbol) const {
    return reinterpret_cast<Function*>(Address(symbol));
  }

 private:
  void* Address(const std::string& symbol) const;

  void* handle_;
};

}  // namespace heddle
