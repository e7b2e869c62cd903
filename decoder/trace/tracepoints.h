// Reads and prints the payloads of tracepoint samples, through libtraceevent.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/bytes.h"
#include "proto/record/attr.h"

struct tep_event;   // NOLINT(readability-identifier-naming): libtraceevent names these.
struct tep_handle;  // NOLINT(readability-identifier-naming)

namespace auxreel {

// One field of a tracepoint. Look it up once, then read it from each sample's RAW payload. A
// payload that is too short for it gives nothing.
struct TracepointField {
  enum class Kind { kNumber, kPointer, kText, kArray };
  enum class Place {
    kInline,
    kIndirect,  // The field holds a length and an offset in the payload.
    kRelative,  // The same, with the offset counted from the field's end.
  };

  [[nodiscard]] std::optional<ByteSpan> Read(ByteSpan raw) const;

  // Sign-extended if the field is signed.
  [[nodiscard]] std::optional<std::int64_t> Number(ByteSpan raw) const;
  [[nodiscard]] std::optional<std::string_view> Text(ByteSpan raw) const;

  // Item `index` of the bytes that Read() gave.
  [[nodiscard]] std::int64_t Item(ByteSpan bytes, std::size_t index) const;

  std::string name;
  Kind kind = Kind::kNumber;
  Place place = Place::kInline;
  std::size_t offset = 0;
  std::size_t size = 0;
  std::size_t item_size = 1;  // 1, 2, 4 or 8.
  bool is_signed = false;
  bool common = false;  // One that every tracepoint starts with, such as common_pid.
  bool swapped = false;
};

class Tracepoint {
 public:
  Tracepoint(tep_event& event, bool swapped);

  [[nodiscard]] const std::string& name() const { return name_; }  // "sched:sched_switch"
  [[nodiscard]] const std::vector<TracepointField>& fields() const { return fields_; }
  [[nodiscard]] const TracepointField* Field(std::string_view name) const;

  // As the kernel would print it, or as NAME=VALUE pairs where its print format is beyond
  // libtraceevent. The text is untrusted.
  void Describe(ByteSpan raw, std::string& out) const;

 private:
  [[nodiscard]] bool CanPrint(ByteSpan raw) const;
  void DescribeByField(ByteSpan raw, std::string& out) const;

  tep_event* event_;
  std::string name_;
  std::vector<TracepointField> fields_;
  bool printable_;
};

// The tracepoint formats of a recording, of either byte order. Used by one thread at a time.
class Tracepoints {
 public:
  // From Session::tracing_data, which may be empty. Formats that cannot be read are left out.
  explicit Tracepoints(ByteSpan tracing_data = {});

  // Null unless `attr` is a tracepoint's and its format is here. Valid as long as this object.
  [[nodiscard]] const Tracepoint* Find(const Attr& attr) const;

 private:
  std::shared_ptr<tep_handle> handle_;
  std::map<std::uint64_t, Tracepoint> by_id_;
};

}  // namespace auxreel
