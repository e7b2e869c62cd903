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

std::optional<std::string> TryDemangle(decltype(&cplus_demangle_v3_callback) demangler,
                                       const std::string& name, int options) {
  try {
    std::string text;
    if (demangler(name.c_str(), options, Collect, &text) != 0) return text;
  } catch (const TooLong&) {
    return std::nullopt;
  }
  return std::nullopt;
}

// libiberty prints a constant of over 64 bits from its second digit up to the '_' that ends it.
void MendWideConstants(std::string_view mangled, std::string& text) {
  constexpr std::size_t kDigitsOf64Bits = 16;
  for (std::size_t at = 0; (at = text.find("0x", at)) != std::string::npos;) {
    at += 2;
    const std::size_t end = text.find_first_not_of("0123456789abcdef", at);
    if (end == std::string::npos || text[end] != '_' || end - at < kDigitsOf64Bits) continue;
    const std::size_t found = mangled.find(text.substr(at, end + 1 - at), 1);
    if (found != std::string_view::npos)
      text.replace(at, end + 1 - at, mangled, found - 1, end + 1 - at);
  }
}

// Such as ".cold". As rustc-demangle does, this leaves out the number that ThinLTO adds.
std::string_view SuffixOfRustName(std::string_view mangled) {
  const std::size_t hash = mangled.rfind(".llvm.");
  if (hash != mangled.npos && mangled.find('.', hash + 6) == mangled.npos)
    mangled = mangled.substr(0, hash);
  // The older form has dots of its own, and ends with a hash: "17h", 16 digits and "E".
  const std::size_t dot = mangled.find('.', mangled.starts_with("_R") ? 0 : mangled.rfind("17h"));
  return dot == mangled.npos ? "" : mangled.substr(dot);
}

}  // namespace

DemangledName Demangle(std::string_view linkage_name) {
  DemangledName result{std::string(linkage_name), std::string(linkage_name)};
  if (!linkage_name.starts_with('_')) return result;
  const std::string stem(linkage_name.substr(0, linkage_name.find('@')));
  const std::string_view suffix = linkage_name.substr(stem.size());
  // Rust's older names are valid C++ names too, so it goes first.
  if (auto rust = TryDemangle(rust_demangle_callback, stem, DMGL_NO_OPTS)) {
    MendWideConstants(stem, *rust);
    result.signature = (*rust + std::string(SuffixOfRustName(stem))).append(suffix);
    result.name = rust->append(suffix);
  } else if (auto name = TryDemangle(cplus_demangle_v3_callback, stem, DMGL_NO_OPTS)) {
    result.signature = TryDemangle(cplus_demangle_v3_callback, stem, DMGL_PARAMS | DMGL_ANSI)
                           .value_or(*name)
                           .append(suffix);
    result.name = name->append(suffix);
  }
  return result;
}

std::string_view WithoutVersion(std::string_view name) {
  return name.ends_with("@plt") ? name : name.substr(0, name.find('@'));
}

}  // namespace auxreel
