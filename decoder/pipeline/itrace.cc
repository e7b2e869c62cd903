#include "decoder/pipeline/itrace.h"

#include <algorithm>
#include <array>
#include <optional>

#include "base/text.h"

namespace auxreel {
namespace {

constexpr unsigned kMaxStackSize = 1024;

class LetterParser {
 public:
  explicit LetterParser(std::string_view letters) : rest_(letters) {}

  Result<Itrace> Parse() {
    while (!rest_.empty()) {
      const char letter = rest_.front();
      rest_.remove_prefix(1);
      AUXREEL_TRY(Apply(letter));
    }
    return itrace_;
  }

 private:
  Result<> Apply(char letter) {
    switch (letter) {
      case 'b':
        itrace_.branches = true;
        return {};
      case 'c':
        itrace_.branches = itrace_.calls = true;
        return {};
      case 'r':
        itrace_.branches = itrace_.returns = true;
        return {};
      case 'i':
        itrace_.instructions = true;
        return Period();
      case 'y':
        itrace_.cycles = true;
        return Period();
      case 'x':
        itrace_.transactions = true;
        return {};
      case 'w':
        itrace_.ptwrites = true;
        return {};
      case 'p':
        itrace_.power = true;
        return {};
      case 'o':
        itrace_.pebs = true;
        return {};
      case 'I':
        itrace_.event_trace = true;
        return {};
      case 'e':
        itrace_.errors = true;
        return Modifiers(letter);
      case 'd':
        itrace_.log = true;
        return Modifiers(letter);
      case 'g':
        itrace_.callchain = true;
        return Size(letter, itrace_.callchain_size);
      case 'G':
        itrace_.add_callchain = true;
        return Size(letter, itrace_.callchain_size);
      case 'l':
        itrace_.branch_stack = true;
        return Size(letter, itrace_.branch_stack_size);
      case 'L':
        itrace_.add_branch_stack = true;
        return Size(letter, itrace_.branch_stack_size);
      case 's':
        return Skip();
      case 'q':
        itrace_.quick = std::min(itrace_.quick + 1, 2U);
        return {};
      case 'A':
        itrace_.approximate_ipc = true;
        return {};
      case 'Z':
        itrace_.timeless = true;
        return {};
      case ' ':
      case ',':
        return {};
      default:
        return Refuse(letter);
    }
  }

  static Result<> Refuse(char letter) {
    const bool others = std::string_view("TfmMta").find(letter) != std::string_view::npos;
    return Fail(ErrorKind::kUsage,
                "--itrace: {:?} {}.\nThe letters are b c r i y x w p o I e d g G l L s q A Z.",
                letter, others ? "is for tracers other than Intel PT" : "is not a known letter");
  }

  bool Consume(std::string_view text) {
    if (!rest_.starts_with(text)) return false;
    rest_.remove_prefix(text.size());
    return true;
  }

  Result<std::optional<std::uint64_t>> Number() {
    const std::string_view digits = rest_.substr(0, rest_.find_first_not_of("0123456789"));
    if (digits.empty()) return std::nullopt;
    rest_.remove_prefix(digits.size());
    const auto number = ParseUnsigned(digits);
    if (number && *number < (std::uint64_t{1} << 44)) return number;
    return Fail(ErrorKind::kUsage, "--itrace: {} is too large. Stay below 2^44.", digits);
  }

  Result<> Period() {
    using enum Itrace::PeriodUnit;
    struct Unit {
      std::string_view name;
      Itrace::PeriodUnit unit;
      std::uint64_t scale;
    };
    constexpr std::array<Unit, 5> kUnits{{{"i", kInstructions, 1},
                                          {"t", kTicks, 1},
                                          {"ms", kNanoseconds, 1'000'000},
                                          {"us", kNanoseconds, 1'000},
                                          {"ns", kNanoseconds, 1}}};
    AUXREEL_ASSIGN(const auto number, Number());
    if (!number) return {};
    itrace_.period = *number;
    itrace_.period_unit = kNanoseconds;
    if (rest_.empty()) return {};
    for (const Unit& unit : kUnits) {
      if (!Consume(unit.name)) continue;
      itrace_.period *= unit.scale;
      itrace_.period_unit = unit.unit;
      return {};
    }
    return Fail(ErrorKind::kUsage,
                "--itrace: the period {0} has no unit.\nAdd i, t, ms, us or ns, as in i{0}i.",
                *number);
  }

  Result<> Size(char letter, unsigned& size) {
    AUXREEL_ASSIGN(const auto number, Number());
    if (!number) return {};
    if (*number == 0 || *number > kMaxStackSize) {
      return Fail(ErrorKind::kUsage, "--itrace: {}{} is out of range. Give a size from 1 to {}.",
                  letter, *number, kMaxStackSize);
    }
    size = static_cast<unsigned>(*number);
    return {};
  }

  Result<> Skip() {
    AUXREEL_ASSIGN(const auto number, Number());
    if (!number) return Fail(ErrorKind::kUsage, "--itrace: s needs a count, as in s1000.");
    itrace_.skip = *number;
    return {};
  }

  Result<> Modifiers(char letter) {
    while (rest_.starts_with('+') || rest_.starts_with('-')) {
      if (letter == 'e' && Consume("-o")) {
        itrace_.hide_overflow = true;
      } else if (letter == 'e' && Consume("-l")) {
        itrace_.hide_lost = true;
      } else if (letter == 'd' && Consume("+e")) {
        itrace_.log_errors_only = true;
      } else if (letter == 'd' && Consume("+o")) {
        itrace_.log_to_stdout = true;
      } else if (letter == 'd' && Consume("+a")) {
        itrace_.log_records = true;
      } else {
        return Fail(ErrorKind::kUsage,
                    "--itrace: {} does not take {:?}.\nThere are e-o, e-l, d+a, d+e and d+o.",
                    letter, rest_.substr(0, 2));
      }
    }
    return {};
  }

  std::string_view rest_;
  Itrace itrace_;
};

}  // namespace

Result<Itrace> ParseItrace(std::string_view letters) {
  return LetterParser(letters.empty() ? "iybxwpoIe" : letters).Parse();
}

}  // namespace auxreel
