#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string_view>

#include "base/bytes.h"

namespace auxreel::test {

// Writes PT packets one by one. Addresses are compressed as a CPU would.
class Trace {
 public:
  using Ip = std::optional<std::uint64_t>;

  // A whole PSB+. With an address, tracing is on. With a time, it has TSC, TMA and CBR.
  Trace& Psb(Ip ip = std::nullopt, std::optional<std::uint64_t> tsc = std::nullopt);
  Trace& PsbBegin();
  Trace& PsbEnd() { return Raw({0x02, 0x23}); }

  Trace& Tnt(std::string_view outcomes);  // Of T and N, in as many short packets as it takes.
  Trace& LongTnt(std::string_view outcomes);
  Trace& Tip(Ip ip) { return WithIp(0x0d, ip); }
  Trace& Enable(Ip ip) { return WithIp(0x11, ip); }
  Trace& Disable(Ip ip = std::nullopt) { return WithIp(0x01, ip); }
  Trace& Fup(Ip ip) { return WithIp(0x1d, ip); }
  Trace& Overflow() { return ForgetIp().Raw({0x02, 0xf3}); }
  Trace& Mode(unsigned bits, bool interrupts = false);
  Trace& Transaction(bool active, bool abort = false);

  Trace& Tsc(std::uint64_t tsc) { return Raw({0x19}).Value(tsc, 7); }
  Trace& Tma(std::uint64_t tsc);  // For the crystal clock of kTicksPerCrystal.
  Trace& Mtc(std::uint8_t count) { return Raw({0x59, count}); }
  Trace& Cyc(std::uint64_t cycles);
  Trace& Cbr(std::uint8_t ratio) { return Raw({0x02, 0x03, ratio, 0}); }

  Trace& Ptw(std::uint64_t value, bool fup);
  Trace& Mwait(std::uint64_t value) { return Raw({0x02, 0xc2}).Value(value, 8); }
  Trace& Pwre(std::uint16_t value) { return Raw({0x02, 0x22}).Value(value, 2); }
  Trace& Exstop(bool fup) { return Raw({0x02}).Value(fup ? 0xe2 : 0x62, 1); }
  Trace& Pwrx(std::uint64_t value) { return Raw({0x02, 0xa2}).Value(value, 5); }
  Trace& Block(std::uint8_t type) { return Raw({0x02, 0x63, type}); }
  Trace& Item(unsigned id, std::uint64_t value) { return Value(id << 3 | 4, 1).Value(value, 8); }
  Trace& BlockEnd(bool fup) { return Raw({0x02}).Value(fup ? 0xb3 : 0x33, 1); }
  Trace& Cfe(unsigned type, std::uint8_t vector, bool fup);
  Trace& Evd(std::uint8_t type, std::uint64_t value) {
    return Raw({0x02, 0x53, type}).Value(value, 8);
  }

  Trace& Raw(std::initializer_list<std::uint8_t> bytes);

  // The next address is sent whole.
  Trace& ForgetIp();

  [[nodiscard]] const Bytes& bytes() const { return bytes_; }

  // The clocks of every constructed recording. A tick is half a nanosecond.
  static constexpr std::uint32_t kTicksPerCrystal = 100;
  static constexpr unsigned kMtcShift = 3;
  static constexpr std::uint64_t kTicksPerMtc = kTicksPerCrystal << kMtcShift;
  static constexpr std::uint8_t kRatio = 20;

 private:
  Trace& WithIp(std::uint8_t opcode, Ip ip);
  Trace& Value(std::uint64_t value, std::size_t size);

  Bytes bytes_;
  Ip last_ip_;
};

}  // namespace auxreel::test
