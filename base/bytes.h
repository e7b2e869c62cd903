// Spans and vectors of bytes, and values at any alignment within them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>
#include <type_traits>
#include <vector>

namespace auxreel {

using ByteSpan = std::span<const std::byte>;
using Bytes = std::vector<std::byte>;

inline ByteSpan AsBytes(std::string_view text) { return std::as_bytes(std::span(text)); }

inline std::string_view AsText(ByteSpan bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

constexpr std::size_t AlignUp(std::size_t size, std::size_t alignment) {
  return (size + alignment - 1) / alignment * alignment;
}

// A value at any alignment, in native byte order.
template <typename T>
  requires std::is_trivially_copyable_v<T>
T Load(const void* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <typename T>
  requires std::is_trivially_copyable_v<T>
void Store(void* to, const T& value) {
  std::memcpy(to, &value, sizeof value);
}

inline void Append(Bytes& out, ByteSpan bytes) {
  if (bytes.empty()) return;
  const std::size_t size = out.size();
  out.resize(size + bytes.size());
  std::memcpy(out.data() + size, bytes.data(), bytes.size());
}

template <typename... T>
  requires(std::is_trivially_copyable_v<T> && ...)
void AppendValue(Bytes& out, const T&... values) {
  (Append(out, std::as_bytes(std::span(&values, 1))), ...);
}

inline void AppendCString(Bytes& out, std::string_view text) {
  Append(out, AsBytes(text));
  AppendValue(out, '\0');
}

}  // namespace auxreel
