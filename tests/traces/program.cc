#include "tests/traces/program.h"

namespace auxreel::test {

Program& Program::Label(const std::string& name) {
  labels_[name] = here();
  return *this;
}

Program& Program::Raw(std::initializer_list<std::uint8_t> bytes) {
  Append(bytes_, std::as_bytes(std::span(bytes)));
  return *this;
}

Program& Program::Nop(unsigned count) {
  bytes_.insert(bytes_.end(), count, std::byte{0x90});
  return *this;
}

Program& Program::Displacement(const std::string& label) {
  displacements_[bytes_.size()] = label;
  return Raw({0, 0, 0, 0});
}

Bytes Program::Assemble() const {
  Bytes bytes = bytes_;
  for (const auto& [offset, label] : displacements_) {
    Store(&bytes[offset], static_cast<std::uint32_t>(labels_.at(label) - (address_ + offset + 4)));
  }
  return bytes;
}

}  // namespace auxreel::test
