// A library that is loaded when it is first needed. libcurl and libdebuginfod bring some thirty
// others with them, which would add milliseconds to the start of every command.
#pragma once

#include <dlfcn.h>

#include "base/result.h"

namespace auxreel {

// It is never unloaded, so its functions stay valid. Thread-safe.
class SharedLibrary {
 public:
  // `package` is the Debian package that the error tells the user to install.
  static Result<SharedLibrary> Load(const char* soname, const char* package) {
    void* handle = dlopen(soname, RTLD_NOW | RTLD_LOCAL);
    if (handle == nullptr) return Fail("{}.\nInstall the package {}.", dlerror(), package);
    return SharedLibrary(handle);
  }

  // For `decltype(&curl_easy_init) easy_init`: Find("curl_easy_init", easy_init).
  template <typename Signature>
  Result<> Find(const char* name, Signature*& function) const {
    function = reinterpret_cast<Signature*>(dlsym(handle_, name));
    if (function == nullptr) return Fail("{}.\nInstall a newer version.", dlerror());
    return {};
  }

 private:
  explicit SharedLibrary(void* handle) : handle_(handle) {}

  void* handle_;
};

}  // namespace auxreel
