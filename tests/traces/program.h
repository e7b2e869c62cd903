#pragma once

#include <cstdint>
#include <initializer_list>
#include <map>
#include <string>
#include <vector>

#include "base/bytes.h"

namespace auxreel::test {

// Assembles as much x86 as a test of control flow needs. A label may be used before it is set.
class Program {
 public:
  explicit Program(std::uint64_t address) : address_(address) {}

  Program& Label(const std::string& name);
  Program& Raw(std::initializer_list<std::uint8_t> bytes);
  Program& Nop(unsigned count = 1);
  Program& Jump(const std::string& label) { return Raw({0xe9}).Displacement(label); }
  Program& Call(const std::string& label) { return Raw({0xe8}).Displacement(label); }
  Program& JumpIf(const std::string& label) { return Raw({0x0f, 0x84}).Displacement(label); }
  Program& JumpIndirect() { return Raw({0xff, 0xe0}); }
  Program& CallIndirect() { return Raw({0xff, 0xd0}); }
  Program& Ret() { return Raw({0xc3}); }
  Program& Syscall() { return Raw({0x0f, 0x05}); }
  Program& Sysret() { return Raw({0x48, 0x0f, 0x07}); }
  Program& Iret() { return Raw({0x48, 0xcf}); }
  Program& Ptwrite() { return Raw({0xf3, 0x48, 0x0f, 0xae, 0xe0}); }

  std::uint64_t operator[](const std::string& label) const { return labels_.at(label); }
  [[nodiscard]] std::uint64_t address() const { return address_; }
  [[nodiscard]] std::uint64_t here() const { return address_ + bytes_.size(); }
  [[nodiscard]] Bytes Assemble() const;

 private:
  Program& Displacement(const std::string& label);

  std::uint64_t address_;
  Bytes bytes_;
  std::map<std::string, std::uint64_t> labels_;
  std::map<std::size_t, std::string> displacements_;
};

}  // namespace auxreel::test
