#include "proto/names/demangle.h"

#include <cstring>
#include <optional>

// Keeps libiberty from declaring a basename() that clashes with the C library's.
#define HAVE_DECL_BASENAME 1
#include <libiberty/demangle.h>

namespace auxreel {
namespace {

// Back references let a short name stand for an exponentially long one.
constexpr std::size_t kMaxDemangledLength = 16 << 10;

struct TooLong {};

// The demanglers have no other way to be stopped, and hold nothing on the heap while they print.
void Collect(const char* piece, std::size_t size, void* context) {
  auto& text = *static_cast<std::string*>(context);
  if (text.size() + size > kMaxDemangledLength) throw TooLong();
  text.append(piece, size);
}

std::optional<std::string> TryDemangle(const std::string& name, int options) {
  try {
    // Rust's older names are valid C++ names too, so it goes first.
    for (const auto demangler : {rust_demangle_callback, cplus_demangle_v3_callback}) {
      std::string text;
      if (demangler(name.c_str(), options, Collect, &text) != 0) return text;
    }
  } catch (const TooLong&) {
    return std::nullopt;
  }
  return std::nullopt;
}

}  // namespace

DemangledName Demangle(std::string_view linkage_name) {
  DemangledName result{std::string(linkage_name), std::string(linkage_name)};
  if (!linkage_name.starts_with('_')) return result;
  const std::string stem(linkage_name.substr(0, linkage_name.find('@')));
  const std::string_view suffix = linkage_name.substr(stem.size());
  if (auto name = TryDemangle(stem, DMGL_NO_OPTS)) {
    result.signature = TryDemangle(stem, DMGL_PARAMS | DMGL_ANSI).value_or(*name).append(suffix);
    result.name = name->append(suffix);
  }
  return result;
}

std::string_view WithoutVersion(std::string_view name) {
  return name.ends_with("@plt") ? name : name.substr(0, name.find('@'));
}

}  // namespace auxreel
