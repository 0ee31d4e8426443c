#include "heddle/core/shared_library.h"

#include <dlfcn.h>

#include "heddle/core/error.h"

namespace heddle {

SharedLibrary::SharedLibrary(const std::string& name)
    : handle_(dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL)) {
  if (handle_ == nullptr) throw UsageError(dlerror());
}

void* SharedLibrary::Address(const std::string& symbol) const {
  return dlsym(handle_, symbol.c_str());
}

}  // namespace heddle
