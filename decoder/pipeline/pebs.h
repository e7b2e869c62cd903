#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "decoder/pt/decoded.h"
#include "proto/record/sample.h"

namespace auxreel {

// A PEBS record that came through the trace, as blocks of items.
class PebsRecord {
 public:
  explicit PebsRecord(std::span<const pt::Item> items) : items_(items) {}

  // One bit for each counter that caused it.
  [[nodiscard]] std::optional<std::uint64_t> counters() const;

  // Sets what the record has and `attr` selects. The sample then points into this object.
  void Fill(const Attr& attr, const std::optional<TimeConversion>& time, Sample& sample);

 private:
  [[nodiscard]] std::optional<std::uint64_t> Find(unsigned block, unsigned id) const;
  void FillRegisters(const Attr& attr, Sample& sample);
  void FillBranchStack(Sample& sample);
  void FillMemory(const Attr& attr, Sample& sample) const;

  std::span<const pt::Item> items_;
  std::vector<std::uint64_t> registers_;
  std::vector<BranchEntry> branches_;
};

}  // namespace auxreel
