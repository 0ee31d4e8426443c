#include "heddle/core/shared_library.h"

#include <dlfcn.h>

#include "heddle/core/error.h"

namespace heddle {

SharedLibrary::SharedLibrary(const std::string& name, bool global)
    : handle_(dlopen(name.c_str(), RTLD_NOW | (global ? RTLD_GLOBAL : RTLD_LOCAL))) {
  if (handle_ == nullptr) throw UsageError(dlerror());
}

SharedLibrary SharedLibrary::Program() { return SharedLibrary(dlopen(nullptr, RTLD_NOW)); }

void* SharedLibrary::RequiredAddress(const std::string& symbol) const {
  if (void* address = Address(symbol)) return address;
  throw DeviceError("a library is too old: it lacks " + symbol);
}

void* SharedLibrary::Address(const std::string& symbol) const {
  return dlsym(handle_, symbol.c_str());
}

}  // namespace heddle
