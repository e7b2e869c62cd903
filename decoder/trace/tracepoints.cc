#include "decoder/trace/tracepoints.h"

#include <algorithm>
#include <bit>
#include <iterator>
#include <mutex>
#include <utility>

#include <fmt/core.h>

extern "C" {
#include <traceevent/event-parse.h>
}

#include "base/byte_cursor.h"
#include "base/text.h"
#include "decoder/trace/format_screen.h"
#include "proto/perfdata/tracing_data.h"

namespace auxreel {
namespace {

constexpr bool IsNumberSize(std::size_t size) { return std::has_single_bit(size) && size <= 8; }

std::uint64_t LoadUnsigned(ByteSpan bytes, bool swapped) {
  ByteCursor cursor(bytes, swapped);
  switch (bytes.size()) {
    case 1:
      return cursor.Read<std::uint8_t>();
    case 2:
      return cursor.Read<std::uint16_t>();
    case 4:
      return cursor.Read<std::uint32_t>();
    default:
      return cursor.Read<std::uint64_t>();
  }
}

TracepointField MakeField(const tep_format_field& from, bool common, bool swapped) {
  TracepointField field{.name = from.name,
                        .offset = static_cast<unsigned>(from.offset),
                        .size = static_cast<unsigned>(from.size),
                        .is_signed = (from.flags & TEP_FIELD_IS_SIGNED) != 0,
                        .common = common,
                        .swapped = swapped};
  if (from.flags & TEP_FIELD_IS_DYNAMIC) {
    field.place = from.flags & TEP_FIELD_IS_RELATIVE ? TracepointField::Place::kRelative
                                                     : TracepointField::Place::kIndirect;
  }
  // libtraceevent takes every array of bytes for a string, addresses and keys included.
  const std::string_view type = from.type;
  if ((from.flags & TEP_FIELD_IS_STRING) && type.find("char") != std::string_view::npos &&
      type.find("unsigned") == std::string_view::npos) {
    field.kind = TracepointField::Kind::kText;
  } else if ((from.flags & (TEP_FIELD_IS_ARRAY | TEP_FIELD_IS_DYNAMIC)) ||
             !IsNumberSize(field.size)) {
    field.kind = TracepointField::Kind::kArray;
    if (IsNumberSize(from.elementsize)) field.item_size = from.elementsize;
  } else {
    if (from.flags & TEP_FIELD_IS_POINTER) field.kind = TracepointField::Kind::kPointer;
    field.item_size = field.size;
  }
  return field;
}

}  // namespace

std::optional<ByteSpan> TracepointField::Read(ByteSpan raw) const {
  const auto slice = [&](std::size_t start, std::size_t length) -> std::optional<ByteSpan> {
    if (start + length > raw.size()) return std::nullopt;
    return raw.subspan(start, length);
  };
  const auto bytes = slice(offset, size);
  if (!bytes) return std::nullopt;
  if (place == Place::kInline) return size == 0 ? raw.subspan(offset) : *bytes;
  const std::uint64_t location = LoadUnsigned(*bytes, swapped);
  const std::size_t base = place == Place::kRelative ? offset + size : 0;
  return slice(base + (location & 0xffff), location >> 16 & 0xffff);
}

std::int64_t TracepointField::Item(ByteSpan bytes, std::size_t index) const {
  const std::uint64_t value = LoadUnsigned(bytes.subspan(index * item_size, item_size), swapped);
  const std::size_t unused_bits = is_signed ? 64 - 8 * item_size : 0;
  return static_cast<std::int64_t>(value << unused_bits) >> unused_bits;
}

std::optional<std::int64_t> TracepointField::Number(ByteSpan raw) const {
  const auto bytes = Read(raw);
  if (!bytes || bytes->size() < item_size) return std::nullopt;
  return Item(*bytes, 0);
}

std::optional<std::string_view> TracepointField::Text(ByteSpan raw) const {
  const auto bytes = Read(raw);
  if (!bytes) return std::nullopt;
  const std::string_view text = AsText(*bytes);
  return text.substr(0, text.find('\0'));
}

Tracepoint::Tracepoint(tep_event& event, bool swapped)
    : event_(&event),
      name_(fmt::format("{}:{}", event.system, event.name)),
      printable_((event.flags & TEP_EVENT_FL_FAILED) == 0) {
  for (const auto* field = event.format.common_fields; field != nullptr; field = field->next) {
    fields_.push_back(MakeField(*field, true, swapped));
  }
  for (const auto* field = event.format.fields; field != nullptr; field = field->next) {
    fields_.push_back(MakeField(*field, false, swapped));
  }
  for (const auto* arg = event.print_fmt.args; printable_ && arg != nullptr; arg = arg->next) {
    printable_ = IsSafe(arg);
  }
}

const TracepointField* Tracepoint::Field(std::string_view name) const {
  const auto found = std::ranges::find(fields_, name, &TracepointField::name);
  return found == fields_.end() ? nullptr : &*found;
}

bool Tracepoint::CanPrint(ByteSpan raw) const {
  // libtraceevent goes by the type in the payload, not by the attr.
  const TracepointField* type = Field("common_type");
  return printable_ && type != nullptr && type->Number(raw) == event_->id &&
         std::ranges::all_of(fields_, [&](const auto& field) { return !!field.Read(raw); });
}

void Tracepoint::Describe(ByteSpan raw, std::string& out) const {
  if (!CanPrint(raw)) {
    DescribeByField(raw, out);
    return;
  }
  std::string terminated(AsText(raw));  // In case its last string is not.
  tep_record record{};
  record.data = terminated.data();
  record.size = static_cast<int>(raw.size());
  trace_seq text;
  trace_seq_init(&text);
  tep_print_event(event_->tep, &text, &record, "%s", TEP_PRINT_INFO);
  out += Trim({text.buffer, text.len});
  trace_seq_destroy(&text);
}

void Tracepoint::DescribeByField(ByteSpan raw, std::string& out) const {
  const auto to = std::back_inserter(out);
  std::string_view separator;
  for (const TracepointField& field : fields_) {
    const auto bytes = field.Read(raw);
    if (field.common || !bytes) continue;
    fmt::format_to(to, "{}{}=", std::exchange(separator, " "), field.name);
    if (field.kind == TracepointField::Kind::kText) {
      out += *field.Text(raw);
      continue;
    }
    for (std::size_t i = 0; i < bytes->size() / field.item_size; ++i) {
      if (i > 0) out += ',';
      const std::int64_t value = field.Item(*bytes, i);
      const auto bits = static_cast<std::uint64_t>(value);
      if (field.kind == TracepointField::Kind::kPointer || (!field.is_signed && bits >> 32 != 0)) {
        fmt::format_to(to, "{:#x}", bits);
      } else {
        fmt::format_to(to, "{}", value);
      }
    }
  }
}

Tracepoints::Tracepoints(ByteSpan tracing_data) {
  const Result<TracingData> data = ParseTracingData(tracing_data);
  if (!data) return;
  const bool swapped = data->big_endian != (std::endian::native == std::endian::big);

  // libtraceevent's parser keeps its state in globals.
  static std::mutex parser_mutex;
  const std::lock_guard lock(parser_mutex);
  tep_set_loglevel(TEP_LOG_NONE);
  handle_.reset(tep_alloc(), tep_free);
  tep_set_file_bigendian(handle_.get(), data->big_endian ? TEP_BIG_ENDIAN : TEP_LITTLE_ENDIAN);
  tep_set_long_size(handle_.get(), data->long_size);
  for (const auto& [system, text] : data->formats) {
    const std::string_view sound = SoundPartOf(text);
    tep_event* event = nullptr;
    tep_parse_format(handle_.get(), &event, sound.data(), sound.size(), system.c_str());
    // An event whose print format is not understood has its fields all the same.
    if (event != nullptr) by_id_.try_emplace(static_cast<unsigned>(event->id), *event, swapped);
  }
  tep_parse_printk_formats(handle_.get(), SoundPrintkFormats(data->printk_formats).c_str());
}

const Tracepoint* Tracepoints::Find(const Attr& attr) const {
  if (attr.type != PERF_TYPE_TRACEPOINT) return nullptr;
  const auto found = by_id_.find(attr.config);
  return found == by_id_.end() ? nullptr : &found->second;
}

}  // namespace auxreel
