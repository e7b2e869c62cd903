#include "decoder/trace/format_screen.h"

#include <algorithm>
#include <cctype>
#include <set>

#include <fmt/core.h>

extern "C" {
#include <traceevent/event-parse.h>
}

#include "base/text.h"

namespace auxreel {
namespace {

constexpr std::string_view kPrintFormat = "print fmt:";

bool IsInName(unsigned char letter) { return std::isalnum(letter) != 0 || letter == '_'; }

std::string_view FirstWord(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(" ("), text.size()));
  return {text.begin(), std::ranges::find_if_not(text, IsInName)};
}

std::optional<std::uint64_t> ParseLiteral(std::string_view text) {
  return ParseUnsigned(text.substr(0, text.find_first_of("uUlL")));
}

bool BracketsClose(std::string_view fields) {
  bool open = false;
  for (const char letter : fields) {
    if (open && (letter < ' ' || letter > '~' || letter == '"' || letter == '\'')) return false;
    if (letter == '[' || letter == ']') open = letter == '[';
  }
  return !open;
}

// The last word of each "field:TYPE NAME[LENGTH];".
std::set<std::string_view> FieldNames(std::string_view fields) {
  std::set<std::string_view> names;
  for (std::string_view line : Split(fields, '\n')) {
    line = line.substr(0, line.find(';'));
    if (line.ends_with(']')) line = line.substr(0, line.find('['));
    names.emplace(std::find_if_not(line.rbegin(), line.rend(), IsInName).base(), line.end());
  }
  return names;
}

// Fields are looked up, and constants divided, as early as in parsing.
bool CanBeParsed(std::string_view print, const std::set<std::string_view>& fields) {
  bool quoted = false;
  for (std::size_t at = 0; at < print.size(); ++at) {
    if (print[at] == '\\') {
      ++at;
    } else if (print[at] == '"') {
      quoted = !quoted;
    } else if (!quoted && (print[at] == '/' || print[at] == '%')) {
      if (ParseLiteral(FirstWord(print.substr(at + 1))).value_or(0) == 0) return false;
    } else if (!quoted && print.substr(at).starts_with("->")) {
      const std::string_view before = print.substr(0, print.find_last_not_of(" )", at - 1) + 1);
      if (before.ends_with("REC") && !fields.contains(FirstWord(print.substr(at + 2))))
        return false;
    }
  }
  return true;
}

std::optional<std::uint64_t> ConstantOf(const tep_print_arg* arg) {
  if (arg == nullptr || arg->type != TEP_PRINT_ATOM) return std::nullopt;
  return ParseLiteral(arg->atom.atom);
}

}  // namespace

std::string_view SoundPartOf(std::string_view format) {
  const std::string_view fields = format.substr(0, format.find(kPrintFormat));
  if (!BracketsClose(fields)) return {};
  return CanBeParsed(format.substr(fields.size()), FieldNames(fields)) ? format : fields;
}

bool IsSafe(const tep_print_arg* arg) {
  if (arg == nullptr) return true;
  const auto fits = [](const tep_print_arg* array, const tep_print_arg* count, std::uint64_t more) {
    if (array->type == TEP_PRINT_DYNAMIC_ARRAY) {
      return count->type == TEP_PRINT_DYNAMIC_ARRAY_LEN &&
             count->dynarray.field == array->dynarray.field;
    }
    if (array->type != TEP_PRINT_FIELD || array->field.field == nullptr) return false;
    return ConstantOf(count).value_or(UINT32_MAX) + more <= array->field.field->arraylen;
  };
  switch (arg->type) {
    case TEP_PRINT_OP: {
      const std::string_view op = arg->op.op;
      if (op == "[") return fits(arg->op.left, arg->op.right, 1);
      if ((op == "/" || op == "%") && ConstantOf(arg->op.right).value_or(0) == 0) return false;
      return IsSafe(arg->op.left) && IsSafe(arg->op.right);
    }
    case TEP_PRINT_HEX:
    case TEP_PRINT_HEX_STR:
      return fits(arg->hex.field, arg->hex.size, 0);
    case TEP_PRINT_INT_ARRAY:
      return false;
    case TEP_PRINT_TYPE:
      return IsSafe(arg->typecast.item);
    case TEP_PRINT_FLAGS:
      return IsSafe(arg->flags.field);
    case TEP_PRINT_SYMBOL:
      return IsSafe(arg->symbol.field);
    default:
      return true;
  }
}

std::string SoundPrintkFormats(std::string_view text) {
  constexpr std::string_view kSeparator = " : \"";
  constexpr std::string_view kNewline = "\\n";
  std::string sound;
  for (const std::string_view line : Split(text.substr(0, text.find('\0')), '\n')) {
    const std::string_view address = line.substr(0, line.find(kSeparator));
    std::string_view string = line.substr(address.size());
    if (!ParseUnsigned(address) || string.size() <= kSeparator.size() || !string.ends_with('"')) {
      continue;
    }
    string.remove_suffix(1);
    // It looks for these two letters to take them off, also where the string is shorter.
    sound += fmt::format("{}{}{}\"\n", address, string, string.ends_with(kNewline) ? "" : kNewline);
  }
  return sound;
}

}  // namespace auxreel
