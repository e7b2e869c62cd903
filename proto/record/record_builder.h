#pragma once

#include <linux/perf_event.h>

#include <cstdint>
#include <string_view>

#include "base/bytes.h"
#include "base/check.h"
#include "proto/record/record.h"

namespace auxreel {

// Appends one record to a buffer, field by field. Its padding and size are set with the destructor.
class RecordBuilder {
 public:
  static constexpr std::size_t kMaxText = 4095;

  RecordBuilder(Bytes& out, std::uint32_t type, std::uint16_t misc = 0)
      : out_(out), start_(out.size()), header_{.type = type, .misc = misc} {
    AppendValue(out_, header_);
  }
  RecordBuilder(const RecordBuilder&) = delete;
  RecordBuilder& operator=(const RecordBuilder&) = delete;

  ~RecordBuilder() {
    Align();
    AUXREEL_CHECK(out_.size() - start_ <= kMaxRecordSize);
    header_.size = static_cast<std::uint16_t>(out_.size() - start_);
    Store(out_.data() + start_, header_);
  }

  void SetKind(std::uint32_t type, std::uint16_t misc_flags = 0) {
    header_.type = type;
    header_.misc |= misc_flags;
  }

  template <typename... Fields>
  void Put(const Fields&... fields) {
    AppendValue(out_, fields...);
  }

  void PutBytes(ByteSpan bytes) { Append(out_, bytes); }

  // With a NUL and padding. Names are cut where the kernel cuts paths, so that they always fit.
  void PutText(std::string_view text) {
    PutBytes(AsBytes(text.substr(0, kMaxText)));
    Put('\0');
    Align();
  }

  void Align() { out_.resize(start_ + AlignUp(out_.size() - start_, 8)); }

 private:
  Bytes& out_;
  std::size_t start_;
  perf_event_header header_;
};

}  // namespace auxreel
