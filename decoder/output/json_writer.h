#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/escape.h"
#include "decoder/output/output_buffer.h"
#include "decoder/output/sample_fields.h"

namespace auxreel {

// Appends members to a JSON object, or items to a list, that is open in a buffer.
class JsonWriter final : public FieldWriter {
 public:
  explicit JsonWriter(OutputBuffer& out) : out_(out) {}

  void Number(std::string_view name, std::uint64_t value) override { Start(name).Decimal(value); }
  void Signed(std::string_view name, std::int64_t value) { Start(name).Signed(value); }
  void Flag(std::string_view name, bool value) override {
    Start(name).Put(value ? "true" : "false");
  }

  // These are strings, because many readers round numbers above 2^53.
  void Hex(std::string_view name, std::uint64_t value) override {
    Quoted(name, [&] { out_.PrefixedHex(value); });
  }
  void Time(std::string_view name, PerfTime time) {
    if (time.ns != 0) Quoted(name, [&] { out_.Decimal(time.ns); });
  }

  void Word(std::string_view name, std::string_view value) override {
    Quoted(name, [&] { out_.Put(value); });
  }
  void Data(std::string_view name, ByteSpan value) override {
    Quoted(name, [&] { out_.HexBytes(value); });
  }

  // Any bytes.
  void Text(std::string_view name, std::string_view value) {
    Start(name);
    PutString(value);
  }

  // A name of any bytes, for the next value, which is then given none.
  void Key(std::string_view name) {
    Text("", name);
    out_.Put(':');
  }

  void OpenGroup(std::string_view name) override {
    Start(name).Put('{');
    closers_ += '}';
  }
  void OpenList(std::string_view name) override {
    Start(name).Put('[');
    closers_ += ']';
  }
  void Close() override {
    out_.Put(closers_.back());
    closers_.pop_back();
  }

  // The buffer, ready for a value.
  OutputBuffer& Start(std::string_view name) {
    const char last = out_.size() == 0 ? '\n' : out_.text().back();
    if (last != '{' && last != '[' && last != ':' && last != '\n') out_.Put(',');
    if (!name.empty()) {
      out_.Put('"');
      out_.Put(name);
      out_.Put("\":");
    }
    return out_;
  }

 private:
  void Quoted(std::string_view name, auto put_value) {
    Start(name).Put('"');
    put_value();
    out_.Put('"');
  }

  void PutString(std::string_view value) {
    thread_local std::string escaped;
    escaped.clear();
    AppendJsonString(escaped, value);
    out_.Put(escaped);
  }

  OutputBuffer& out_;
  std::string closers_;
};

}  // namespace auxreel
