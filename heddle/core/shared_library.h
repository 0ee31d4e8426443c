#pragma once

#include <string>

namespace heddle {

// A library opened at run time. It stays loaded for good: its threads and exit handlers may
// outlive any owner.
class SharedLibrary {
 public:
  // Throws UsageError with the loader's reason. With `global`, libraries that are opened later see
  // its symbols.
  explicit SharedLibrary(const std::string& name, bool global = false);

  // The program, with what it links and what it has opened as global.
  static SharedLibrary Program();

  // Null if the library has no such symbol.
  template <typename Function>
  Function* Find(const std::string& symbol) const {
    return reinterpret_cast<Function*>(Address(symbol));
  }

  // Throws DeviceError instead.
  template <typename Function>
  Function* Require(const std::string& symbol) const {
    return reinterpret_cast<Function*>(RequiredAddress(symbol));
  }

 private:
  explicit SharedLibrary(void* handle) : handle_(handle) {}
  void* Address(const std::string& symbol) const;
  void* RequiredAddress(const std::string& symbol) const;

  void* handle_;
};

}  // namespace heddle
