#include "base/escape.h"

#include <algorithm>
#include <array>
#include <cstdint>

#include <fmt/core.h>

namespace auxreel {
namespace {

constexpr char32_t kStrayByte = 0xffffffff;
constexpr std::string_view kReplacement = "\xef\xbf\xbd";

struct Character {
  char32_t code;
  std::string_view bytes;
};

Character FirstCharacter(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text.front());
  if (lead < 0x80) return {lead, text.substr(0, 1)};

  const Character stray{kStrayByte, text.substr(0, 1)};
  const std::size_t length = lead >= 0xf0 ? 4 : lead >= 0xe0 ? 3 : 2;
  if (lead < 0xc0 || lead > 0xf7 || text.size() < length) return stray;
  char32_t code = lead & (0x7fU >> length);
  for (const char next : text.substr(1, length - 1)) {
    if ((next & 0xc0) != 0x80) return stray;
    code = code << 6 | static_cast<char32_t>(next & 0x3f);
  }
  constexpr std::array<char32_t, 5> kLeastOfLength{0, 0, 0x80, 0x800, 0x10000};
  const bool surrogate = code >= 0xd800 && code <= 0xdfff;
  if (code < kLeastOfLength[length] || surrogate || code > 0x10ffff) return stray;
  return {code, text.substr(0, length)};
}

// Printable, and special in none of the formats.
constexpr bool IsPlain(char c) {
  return c >= ' ' && c <= '~' && c != '"' && c != '\'' && c != '\\' && c != '<' && c != '>' &&
         c != '&';
}

constexpr bool IsControl(char32_t code) { return code < 0x20 || (code >= 0x7f && code < 0xa0); }

// Line and paragraph separators, and the controls of bidirectional text.
constexpr bool RearrangesText(char32_t code) {
  return (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
}

// Copies plain stretches whole. `escape` returns false for a character that needs nothing of it.
template <typename Escape>
void AppendEscaped(std::string& out, std::string_view text, Escape escape) {
  for (;;) {
    const auto plain =
        static_cast<std::size_t>(std::ranges::find_if_not(text, IsPlain) - text.begin());
    out.append(text.data(), plain);
    text.remove_prefix(plain);
    if (text.empty()) return;

    const Character character = FirstCharacter(text);
    if (!escape(character)) out += character.code == kStrayByte ? kReplacement : character.bytes;
    text.remove_prefix(character.bytes.size());
  }
}

// The escapes that JSON and Prometheus share.
bool AppendBackslashed(std::string& out, char32_t code) {
  if (code != '"' && code != '\\' && code != '\n') return false;
  out += '\\';
  out += code == '\n' ? 'n' : static_cast<char>(code);
  return true;
}

}  // namespace

void AppendJsonString(std::string& out, std::string_view text) {
  out += '"';
  AppendEscaped(out, text, [&](Character c) {
    if (AppendBackslashed(out, c.code)) return true;
    if (!IsControl(c.code) && !RearrangesText(c.code) && c.code != '<') return false;
    out += fmt::format("\\u{:04x}", std::uint32_t{c.code});
    return true;
  });
  out += '"';
}

void AppendXmlText(std::string& out, std::string_view text) {
  AppendEscaped(out, text, [&](Character c) {
    const auto spell = [&](std::string_view spelling) {
      out += spelling;
      return true;
    };
    if (c.code == '&') return spell("&amp;");
    if (c.code == '<') return spell("&lt;");
    if (c.code == '>') return spell("&gt;");
    if (c.code == '"') return spell("&quot;");
    if (c.code == '\'') return spell("&#39;");
    const bool not_in_xml = c.code == 0xfffe || c.code == 0xffff;
    return (IsControl(c.code) || RearrangesText(c.code) || not_in_xml) && spell(kReplacement);
  });
}

void AppendTerminalText(std::string& out, std::string_view text) {
  AppendEscaped(out, text, [&](Character c) {
    if (c.code != kStrayByte && !IsControl(c.code) && !RearrangesText(c.code)) return false;
    for (const unsigned char byte : c.bytes) out += fmt::format("\\x{:02x}", byte);
    return true;
  });
}

std::string TerminalText(std::string_view text) {
  std::string out;
  AppendTerminalText(out, text);
  return out;
}

void AppendPrometheusLabel(std::string& out, std::string_view text) {
  out += '"';
  AppendEscaped(out, text, [&](Character c) {
    if (AppendBackslashed(out, c.code)) return true;
    if (!IsControl(c.code)) return false;
    out += kReplacement;
    return true;
  });
  out += '"';
}

}  // namespace auxreel
