#include "base/out_of_memory.h"

#include <unistd.h>

#include <cstdio>
#include <exception>
#include <new>
#include <system_error>

namespace auxreel {
namespace {

bool IsShortage(const std::exception_ptr& thrown) {
  if (!thrown) return false;
  try {
    std::rethrow_exception(thrown);
  } catch (const std::bad_alloc&) {
    return true;
  } catch (const std::system_error& error) {
    return error.code() == std::errc::resource_unavailable_try_again;  // From std::thread.
  } catch (...) {
    return false;
  }
}

}  // namespace

void ExitWhenOutOfMemory(const char* program) {
  static const char* const name = program;
  static const std::terminate_handler usual = std::set_terminate([] {
    if (!IsShortage(std::current_exception())) return usual();
    std::fprintf(stderr,
                 "%s: out of memory or threads.\n"
                 "Raise the limits (ulimit -v, ulimit -u), or use fewer jobs (-j).\n",
                 name);
    _exit(1);
  });
}

}  // namespace auxreel
