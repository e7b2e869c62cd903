#pragma once

#include <cstdint>
#include <string_view>

#include "base/bytes.h"
#include "proto/event/events.h"

// The parts of a sample that are shown as named values, once for all formats.
namespace auxreel {

// Takes named values. Names are our own, and need no escaping.
class FieldWriter {
 public:
  virtual ~FieldWriter() = default;

  virtual void Number(std::string_view name, std::uint64_t value) = 0;
  virtual void Hex(std::string_view name, std::uint64_t value) = 0;
  virtual void Flag(std::string_view name, bool value) = 0;
  virtual void Word(std::string_view name, std::string_view value) = 0;
  virtual void Data(std::string_view name, ByteSpan value) = 0;

  // The values up to Close() belong together. In a list they have no names.
  virtual void OpenGroup(std::string_view name) = 0;
  virtual void OpenList(std::string_view name) = 0;
  virtual void Close() = 0;
};

// All that was recorded beyond thread, time, addresses, period, call chain, branch stack and RAW.
// Registers are named if they are those of x86.
void WriteOtherFields(const Attr& attr, const Sample& sample, bool x86, FieldWriter& out);

// The RAW payload of an event that the decoder synthesizes.
void WritePayloadFields(SynthConfig config, ByteSpan raw, FieldWriter& out);

}  // namespace auxreel
