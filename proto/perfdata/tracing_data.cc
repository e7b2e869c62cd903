#include "proto/perfdata/tracing_data.h"

#include <bit>
#include <map>
#include <string_view>

#include "base/byte_cursor.h"
#include "base/text.h"

namespace auxreel {
namespace {

constexpr std::string_view kMagic = "\x17\x08\x44tracing";
constexpr std::string_view kVersion = "0.6";

template <typename Length>
std::string ReadText(ByteCursor& in) {
  return std::string(AsText(in.Take(in.Read<Length>())));
}

std::string ReadNamedText(ByteCursor& in, std::string_view name) {
  if (in.TakeCString() != name) in.Invalidate();
  return ReadText<std::uint64_t>(in);
}

void ReadFormats(ByteCursor& in, std::string_view system, std::vector<TracepointFormat>& formats) {
  constexpr std::size_t kMaxSystemName = 255;  // Each format keeps a copy.
  if (system.size() > kMaxSystemName) in.Invalidate();
  for (auto count = in.Read<std::uint32_t>(); count > 0 && in.ok(); --count) {
    std::string text = ReadText<std::uint64_t>(in);
    if (!text.empty()) formats.push_back({std::string(system), std::move(text)});
  }
}

// The rest of the first line that starts with `key`.
std::string_view ValueOf(std::string_view text, std::string_view key) {
  while (!text.empty()) {
    const std::string_view line = text.substr(0, text.find('\n'));
    if (line.starts_with(key)) return Trim(line.substr(key.size()));
    text.remove_prefix(std::min(text.size(), line.size() + 1));
  }
  return {};
}

struct TracingDataWriter {
  template <typename T>
  void Number(std::size_t number) {
    AppendValue(out, swapped ? ByteSwap(static_cast<T>(number)) : static_cast<T>(number));
  }
  template <typename Length>
  void Text(std::string_view text) {
    Number<Length>(text.size());
    Append(out, AsBytes(text));
  }

  bool swapped = false;
  Bytes out;
};

constexpr bool IsForeign(bool big_endian) {
  return big_endian != (std::endian::native == std::endian::big);
}

}  // namespace

Result<TracingData> ParseTracingData(ByteSpan bytes) {
  TracingData data;
  ByteCursor head(bytes);
  if (AsText(head.Take(kMagic.size())) != kMagic) head.Invalidate();
  head.TakeCString();
  data.big_endian = head.Read<std::uint8_t>() != 0;
  data.long_size = head.Read<std::uint8_t>();

  ByteCursor in(head.rest(), IsForeign(data.big_endian));
  data.page_size = in.Read<std::uint32_t>();
  data.header_page = ReadNamedText(in, "header_page");
  data.header_event = ReadNamedText(in, "header_event");
  ReadFormats(in, "ftrace", data.formats);
  for (auto systems = in.Read<std::uint32_t>(); systems > 0 && in.ok(); --systems) {
    ReadFormats(in, in.TakeCString(), data.formats);
  }
  data.kallsyms = ReadText<std::uint32_t>(in);
  data.printk_formats = ReadText<std::uint32_t>(in);
  if (!in.ok()) return Fail(ErrorKind::kDamaged, "the tracepoint formats are damaged");
  return data;
}

Bytes WriteTracingData(const TracingData& data) {
  std::map<std::string_view, std::vector<std::string_view>> systems;
  for (const TracepointFormat& format : data.formats) systems[format.system].push_back(format.text);

  TracingDataWriter writer{.swapped = IsForeign(data.big_endian)};
  const auto write_formats = [&](const std::vector<std::string_view>& formats) {
    writer.Number<std::uint32_t>(formats.size());
    for (const std::string_view text : formats) writer.Text<std::uint64_t>(text);
  };
  Append(writer.out, AsBytes(kMagic));
  AppendCString(writer.out, kVersion);
  writer.Number<std::uint8_t>(data.big_endian ? 1 : 0);
  writer.Number<std::uint8_t>(data.long_size);
  writer.Number<std::uint32_t>(data.page_size);
  AppendCString(writer.out, "header_page");
  writer.Text<std::uint64_t>(data.header_page);
  AppendCString(writer.out, "header_event");
  writer.Text<std::uint64_t>(data.header_event);
  write_formats(systems["ftrace"]);
  systems.erase("ftrace");
  writer.Number<std::uint32_t>(systems.size());
  for (const auto& [system, formats] : systems) {
    AppendCString(writer.out, system);
    write_formats(formats);
  }
  writer.Text<std::uint32_t>(data.kallsyms);
  writer.Text<std::uint32_t>(data.printk_formats);
  writer.Text<std::uint64_t>("");  // Saved command lines: COMM records do their job.
  return std::move(writer.out);
}

std::string TracepointName(const TracingData& data, std::uint64_t id) {
  for (const TracepointFormat& format : data.formats) {
    if (ParseUnsigned(ValueOf(format.text, "ID:")) != id) continue;
    return fmt::format("{}:{}", format.system, ValueOf(format.text, "name:"));
  }
  return {};
}

}  // namespace auxreel
