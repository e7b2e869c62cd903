// Turns plain values into bytes and back, between the daemon and a worker. Both are the same
// program, so there are no versions. An aggregate goes field by field, and needs no code here.
//
// Unpack() takes any bytes: it allocates only for those that are really there, and a bool or a
// variant is always sound. An enum can have any value, which whoever uses it must check.
#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include <boost/pfr/core.hpp>

#include "base/bytes.h"
#include "base/result.h"

namespace auxreel {

class Packer {
 public:
  virtual ~Packer() = default;

  // Room for at least one byte and at most `wanted`, all of which must be filled.
  virtual std::span<std::byte> Room(std::size_t wanted) = 0;

  void Put(ByteSpan bytes) {
    while (!bytes.empty()) {
      const std::span<std::byte> room = Room(bytes.size());
      std::memcpy(room.data(), bytes.data(), room.size());
      bytes = bytes.subspan(room.size());
    }
  }
};

// As with ByteCursor, a failure is for good, so a caller reads all its values and checks once.
class Unpacker {
 public:
  virtual ~Unpacker() = default;

  // Up to `wanted` bytes, valid until the next call. None after a failure, or at the end.
  virtual ByteSpan Take(std::size_t wanted) = 0;
  virtual void Invalidate() = 0;
  [[nodiscard]] virtual bool ok() const = 0;

  // Gives `size` bytes to `use`, in pieces.
  template <typename Use>
  void TakeAll(std::uint64_t size, Use use) {
    while (size > 0) {
      const ByteSpan piece = Take(size);
      if (piece.empty()) return Invalidate();
      use(piece);
      size -= piece.size();
    }
  }
};

// Specialize it for a type that is no aggregate.
template <typename T>
struct Codec {
  static void Write(Packer& out, const T& value);
  static void Read(Unpacker& in, T& value);
};

template <typename... T>
void Pack(Packer& out, const T&... values) {
  (Codec<T>::Write(out, values), ...);
}

// `values` are as they were made.
template <typename... T>
void Unpack(Unpacker& in, T&... values) {
  (Codec<T>::Read(in, values), ...);
}

template <typename T>
T Unpacked(Unpacker& in) {
  T value{};
  Unpack(in, value);
  return value;
}

template <typename T>
void Codec<T>::Write(Packer& out, const T& value) {
  boost::pfr::for_each_field(value, [&](const auto& field) { Pack(out, field); });
}

template <typename T>
void Codec<T>::Read(Unpacker& in, T& value) {
  boost::pfr::for_each_field(value, [&](auto& field) { Unpack(in, field); });
}

// For a type of which any bytes are a sound value.
template <typename T>
struct BitwiseCodec {
  static void Write(Packer& out, const T& value) { out.Put(std::as_bytes(std::span(&value, 1))); }
  static void Read(Unpacker& in, T& value) {
    auto* next = reinterpret_cast<std::byte*>(&value);
    in.TakeAll(sizeof value, [&](ByteSpan piece) { next = std::ranges::copy(piece, next).out; });
  }
};

template <typename T>
  requires std::is_arithmetic_v<T> || std::is_enum_v<T>
struct Codec<T> : BitwiseCodec<T> {};

template <typename Count, typename Period>
struct Codec<std::chrono::duration<Count, Period>>
    : BitwiseCodec<std::chrono::duration<Count, Period>> {};

template <>
struct Codec<bool> {
  static void Write(Packer& out, bool value) { Pack(out, static_cast<std::uint8_t>(value)); }
  static void Read(Unpacker& in, bool& value) { value = Unpacked<std::uint8_t>(in) != 0; }
};

template <>
struct Codec<std::string> {
  static void Write(Packer& out, const std::string& text) {
    Pack(out, text.size());
    out.Put(AsBytes(text));
  }
  static void Read(Unpacker& in, std::string& text) {
    text.clear();
    in.TakeAll(Unpacked<std::size_t>(in), [&](ByteSpan piece) { text += AsText(piece); });
  }
};

template <>
struct Codec<Bytes> {
  static void Write(Packer& out, const Bytes& bytes) {
    Pack(out, bytes.size());
    out.Put(bytes);
  }
  static void Read(Unpacker& in, Bytes& bytes) {
    in.TakeAll(Unpacked<std::size_t>(in),
               [&](ByteSpan piece) { bytes.insert(bytes.end(), piece.begin(), piece.end()); });
  }
};

template <typename Container, typename Item>
struct ContainerCodec {
  static void Write(Packer& out, const Container& items) {
    Pack(out, items.size());
    for (const auto& item : items) Pack(out, item);
  }
  static void Read(Unpacker& in, Container& items) {
    static_assert(!std::is_empty_v<Item>, "each item must take bytes, or a count could be a bomb");
    items.clear();
    for (auto count = Unpacked<std::size_t>(in); count > 0 && in.ok(); --count) {
      items.insert(items.end(), Unpacked<Item>(in));
    }
  }
};

template <typename T>
struct Codec<std::vector<T>> : ContainerCodec<std::vector<T>, T> {};

template <typename T>
struct Codec<std::set<T>> : ContainerCodec<std::set<T>, T> {};

template <typename Key, typename T, typename Order>
struct Codec<std::map<Key, T, Order>> : ContainerCodec<std::map<Key, T, Order>, std::pair<Key, T>> {
};

template <typename T, std::size_t kSize>
struct Codec<std::array<T, kSize>> {
  static void Write(Packer& out, const std::array<T, kSize>& items) {
    for (const T& item : items) Pack(out, item);
  }
  static void Read(Unpacker& in, std::array<T, kSize>& items) {
    for (T& item : items) Unpack(in, item);
  }
};

template <typename A, typename B>
struct Codec<std::pair<A, B>> {
  static void Write(Packer& out, const std::pair<A, B>& two) { Pack(out, two.first, two.second); }
  static void Read(Unpacker& in, std::pair<A, B>& two) { Unpack(in, two.first, two.second); }
};

template <typename T>
struct Codec<std::optional<T>> {
  static void Write(Packer& out, const std::optional<T>& value) {
    Pack(out, value.has_value());
    if (value) Pack(out, *value);
  }
  static void Read(Unpacker& in, std::optional<T>& value) {
    value = Unpacked<bool>(in) ? std::optional(Unpacked<T>(in)) : std::nullopt;
  }
};

template <typename T>
struct Codec<std::shared_ptr<const T>> {
  static void Write(Packer& out, const std::shared_ptr<const T>& value) {
    Pack(out, value != nullptr);
    if (value) Pack(out, *value);
  }
  static void Read(Unpacker& in, std::shared_ptr<const T>& value) {
    if (Unpacked<bool>(in)) value = std::make_shared<const T>(Unpacked<T>(in));
  }
};

template <typename... T>
struct Codec<std::variant<T...>> {
  static void Write(Packer& out, const std::variant<T...>& value) {
    Pack(out, value.index());
    std::visit([&](const auto& held) { Pack(out, held); }, value);
  }
  static void Read(Unpacker& in, std::variant<T...>& value) {
    auto skipped = Unpacked<std::size_t>(in);
    if (skipped >= sizeof...(T)) return in.Invalidate();
    ((skipped-- == 0 ? Unpack(in, value.template emplace<T>()) : void()), ...);
  }
};

// Whatever comes, the result is fit to be logged and to be sent to a client.
template <>
struct Codec<Error> {
  static void Write(Packer& out, const Error& error);
  static void Read(Unpacker& in, Error& error);
};

template <typename T>
struct Codec<tl::expected<T, Error>> {
  static void Write(Packer& out, const Result<T>& result) {
    Pack(out, result.has_value());
    if (!result) return Pack(out, result.error());
    if constexpr (!std::is_void_v<T>) Pack(out, *result);
  }
  static void Read(Unpacker& in, Result<T>& result) {
    if (!Unpacked<bool>(in)) {
      result = Failure(Unpacked<Error>(in));
    } else if constexpr (!std::is_void_v<T>) {
      result = Unpacked<T>(in);
    }
  }
};

// Of a text from a worker that the daemon keeps or logs.
inline constexpr std::size_t kMaxWorkerText = 4096;

}  // namespace auxreel
