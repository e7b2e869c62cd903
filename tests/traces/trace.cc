#include "tests/traces/trace.h"

namespace auxreel::test {
namespace {

std::uint64_t WithStopMarker(std::string_view outcomes) {
  std::uint64_t bits = 1;
  for (const char outcome : outcomes) bits = bits << 1 | (outcome == 'T' ? 1 : 0);
  return bits;
}

}  // namespace

Trace& Trace::Psb(Ip ip, std::optional<std::uint64_t> tsc) {
  PsbBegin();
  if (tsc) Tsc(*tsc).Tma(*tsc).Cbr(kRatio);
  if (ip) Fup(ip);
  return PsbEnd();
}

Trace& Trace::PsbBegin() {
  for (int i = 0; i < 8; ++i) Raw({0x02, 0x82});
  return ForgetIp();
}

Trace& Trace::Tnt(std::string_view outcomes) {
  for (std::size_t i = 0; i < outcomes.size(); i += 6) {
    Value(WithStopMarker(outcomes.substr(i, 6)) << 1, 1);
  }
  return *this;
}

Trace& Trace::LongTnt(std::string_view outcomes) {
  return Raw({0x02, 0xa3}).Value(WithStopMarker(outcomes), 6);
}

Trace& Trace::Mode(unsigned bits, bool interrupts) {
  return Raw({0x99}).Value((bits == 64 ? 1U : 0U) | (bits == 32 ? 2U : 0U) | (interrupts ? 4U : 0U),
                           1);
}

Trace& Trace::Transaction(bool active, bool abort) {
  return Raw({0x99}).Value(0x20U | (active ? 1U : 0U) | (abort ? 2U : 0U), 1);
}

Trace& Trace::Tma(std::uint64_t tsc) {
  return Raw({0x02, 0x73})
      .Value(tsc / kTicksPerCrystal, 2)
      .Raw({0})
      .Value(tsc % kTicksPerCrystal, 2);
}

Trace& Trace::Cyc(std::uint64_t cycles) {
  Value(cycles << 3 | (cycles >> 5 != 0 ? 7 : 3), 1);
  for (cycles >>= 5; cycles != 0; cycles >>= 7) Value(cycles << 1 | (cycles >> 7 != 0 ? 1 : 0), 1);
  return *this;
}

Trace& Trace::Ptw(std::uint64_t value, bool fup) {
  return Raw({0x02}).Value(fup ? 0xb2 : 0x32, 1).Value(value, 8);
}

Trace& Trace::Cfe(unsigned type, std::uint8_t vector, bool fup) {
  return Raw({0x02, 0x13}).Value(type | (fup ? 0x80 : 0), 1).Raw({vector});
}

Trace& Trace::Raw(std::initializer_list<std::uint8_t> bytes) {
  Append(bytes_, std::as_bytes(std::span(bytes)));
  return *this;
}

Trace& Trace::ForgetIp() {
  last_ip_.reset();
  return *this;
}

Trace& Trace::WithIp(std::uint8_t opcode, Ip ip) {
  if (!ip) return Raw({opcode});
  const std::uint64_t changed = last_ip_ ? *ip ^ *last_ip_ : UINT64_MAX;
  last_ip_ = ip;
  if (changed >> 16 == 0) return Value(0x20U | opcode, 1).Value(*ip, 2);
  if (changed >> 32 == 0) return Value(0x40U | opcode, 1).Value(*ip, 4);
  return Value(0x60U | opcode, 1).Value(*ip, 6);
}

Trace& Trace::Value(std::uint64_t value, std::size_t size) {
  Append(bytes_, std::as_bytes(std::span(&value, 1)).first(size));
  return *this;
}

}  // namespace auxreel::test
