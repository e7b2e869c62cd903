#include "decoder/dwarf/line_table.h"

#include <dwarf.h>

#include <algorithm>
#include <span>
#include <utility>

namespace auxreel::dwarf {
namespace {

using File = LineTable::File;
using Row = LineTable::Row;

std::string JoinPath(std::string_view folder, std::string_view name) {
  if (name.starts_with('/') || folder.empty()) return std::string(name);
  std::string path(folder);
  if (!path.ends_with('/')) path += '/';
  return path.append(name);
}

// Folder 0 is the compiler's own, which the others are relative to.
std::string PathIn(std::span<const std::string> folders, std::uint64_t index,
                   std::string_view name) {
  return JoinPath(index < folders.size() ? std::string_view(folders[index]) : "", name);
}

struct ListedPath {
  std::string_view name;
  std::uint64_t folder = 0;
  File file;
};

// Reads a list of folders or files, which begins by saying what its items hold (6.2.4, 14 to 21).
// `add` returns whether to go on.
template <typename Add>
void ReadPathList(Cursor& in, const Unit& unit, const Format& format, Add add) {
  constexpr std::uint8_t kMaxContents = 16;
  std::vector<std::pair<std::uint64_t, std::uint64_t>> contents(in.Byte());
  if (contents.size() > kMaxContents) in.Invalidate();
  for (auto& content : contents) content = {in.Unsigned(), in.Unsigned()};
  for (std::uint64_t count = in.Unsigned(); count > 0; --count) {
    ListedPath item;
    for (const auto& [kind, form] : contents) {
      const FormValue value = ReadForm(in, form, format);
      if (kind == DW_LNCT_path) item.name = unit.TextOf(value);
      if (kind == DW_LNCT_directory_index) item.folder = value.number;
      if (kind == DW_LNCT_MD5 && value.data != nullptr) item.file.md5 = {value.data, value.number};
    }
    if (!in.ok() || !add(item)) return in.Invalidate();
  }
}

}  // namespace

// 6.2.2 and 6.2.5.
class LineTable::Machine {
 public:
  explicit Machine(const LineTable& table) : table_(table), in_(table.program_, table.big_endian_) {
    Reset();
  }

  // False at the end of the program.
  bool Next(Row& row) {
    while (!in_.rest().empty()) {
      if (!Step() || !in_.ok()) continue;
      row = row_;
      if (row.ends_sequence) Reset();
      return true;
    }
    return false;
  }

 private:
  void Reset() { row_ = {.file = 1, .line = 1, .is_statement = table_.starts_as_statement_}; }
  void Advance(std::uint64_t instructions) {
    row_.address += instructions * table_.instruction_size_;
  }

  // These return whether the opcode makes a row.
  bool Step() {
    const std::size_t opcode = in_.Byte();
    const std::size_t first_special = table_.operand_counts_.size() + 1;
    if (opcode >= first_special) {
      const auto special = static_cast<std::uint32_t>(opcode - first_special);
      Advance(special / table_.line_range_);
      row_.line += static_cast<std::uint32_t>(table_.line_base_) + special % table_.line_range_;
      return true;
    }
    switch (opcode) {
      case 0:
        return StepExtended();
      case DW_LNS_copy:
        return true;
      case DW_LNS_advance_pc:
        Advance(in_.Unsigned());
        break;
      case DW_LNS_advance_line:
        row_.line += static_cast<std::uint32_t>(in_.Signed());
        break;
      case DW_LNS_set_file:
        row_.file = static_cast<std::uint32_t>(in_.Unsigned());
        break;
      case DW_LNS_set_column:
        row_.column = static_cast<std::uint16_t>(in_.Unsigned());
        break;
      case DW_LNS_negate_stmt:
        row_.is_statement = !row_.is_statement;
        break;
      case DW_LNS_const_add_pc:
        Advance((UINT8_MAX - first_special) / table_.line_range_);
        break;
      case DW_LNS_fixed_advance_pc:
        row_.address += in_.Read<std::uint16_t>();
        break;
      default:
        for (auto left = std::to_integer<int>(table_.operand_counts_[opcode - 1]); left > 0; --left)
          in_.Unsigned();
    }
    return false;
  }

  bool StepExtended() {
    Cursor operation(in_.Take(in_.Unsigned()), table_.big_endian_);
    const std::uint8_t opcode = operation.Byte();
    if (opcode == DW_LNE_set_address) row_.address = operation.Fixed(operation.rest().size());
    row_.ends_sequence = opcode == DW_LNE_end_sequence;
    return row_.ends_sequence;
  }

  const LineTable& table_;
  Cursor in_;
  Row row_;
};

// 6.2.4.
LineTable::LineTable(const Unit& unit, Allowance& allowance)
    : format_(unit.format()), big_endian_(unit.sections().big_endian) {
  const Die root = unit.Root();
  const FormValue offset = root[Attribute::kLineTable];
  if (!offset) return;
  const Sections& sections = unit.sections();
  const auto [body, offset_size] = sections.At(sections.line, offset.number).TakeContribution();
  Cursor table(body, big_endian_);
  format_.offset_size = offset_size;
  format_.version = table.Read<std::uint16_t>();
  if (format_.version >= 5) table.Skip(2);  // The sizes of an address and of a segment.
  Cursor in(table.Take(table.Fixed(offset_size)), big_endian_);
  if (!allowance.Spend(in.rest().size())) return;
  instruction_size_ = in.Byte();
  if (format_.version >= 4) in.Skip(1);  // Only for VLIW machines.
  starts_as_statement_ = in.Byte() != 0;
  line_base_ = in.Read<std::int8_t>();
  line_range_ = in.Byte();
  operand_counts_ = in.Take(in.Byte() - std::uint64_t{1});
  if (!in.ok() || format_.version < 2 || format_.version > 5 || line_range_ == 0) return;
  program_ = table.rest();

  const std::string_view folder = unit.TextOf(root[Attribute::kFolder]);
  if (format_.version >= 5) {
    ReadFiles(in, unit, folder, allowance);
  } else {
    ReadOldFiles(in, folder, allowance);
  }
}

void LineTable::ReadOldFiles(Cursor& in, std::string_view folder, Allowance& allowance) {
  std::vector<std::string> folders{std::string(folder)};
  for (std::string_view name; !(name = in.TakeCString()).empty();) {
    if (!allowance.Spend(sizeof(std::string) + folder.size() + name.size())) return;
    folders.push_back(JoinPath(folder, name));
  }
  files_.emplace_back();
  for (std::string_view name; !(name = in.TakeCString()).empty();) {
    File file{PathIn(folders, in.Unsigned(), name)};
    in.Unsigned();  // Its time and size, which no compiler gives.
    in.Unsigned();
    if (!in.ok() || !allowance.Spend(2 * sizeof file + file.path.size())) return;
    files_.push_back(std::move(file));
  }
}

void LineTable::ReadFiles(Cursor& in, const Unit& unit, std::string_view folder,
                          Allowance& allowance) {
  std::vector<std::string> folders;
  ReadPathList(in, unit, format_, [&](const ListedPath& item) {
    const bool is_own = folders.empty() && item.name == folder;
    folders.push_back(JoinPath(is_own ? "" : folder, item.name));
    return allowance.Spend(sizeof(std::string) + folders.back().size());
  });
  ReadPathList(in, unit, format_, [&](ListedPath& item) {
    item.file.path = PathIn(folders, item.folder, item.name);
    files_.push_back(std::move(item.file));
    return allowance.Spend(2 * sizeof(File) + files_.back().path.size());
  });
}

std::vector<Row> LineTable::ReadRows(const AddressRange& code, Allowance& allowance) const {
  if (!allowance.Spend(program_.size())) return {};
  std::vector<Row> rows;
  std::vector<std::pair<std::size_t, std::size_t>> sequences;  // The first row, and how many.
  std::size_t first = 0;
  Machine machine(*this);
  for (Row row; machine.Next(row) && allowance.Spend(sizeof row);) {
    rows.push_back(row);
    if (!row.ends_sequence) continue;
    const auto sequence = std::span(rows).subspan(first);
    const std::uint64_t start = sequence.front().address;
    if (code.Holds(start) && start < row.address &&
        std::ranges::is_sorted(sequence, {}, &Row::address)) {
      sequences.emplace_back(first, sequence.size());
      first = rows.size();
    }
    rows.resize(first);
  }

  std::ranges::stable_sort(sequences, {}, [&](const auto& one) { return rows[one.first].address; });
  std::vector<Row> sorted;
  sorted.reserve(first);
  for (const auto& [start, count] : sequences) {
    const auto sequence = std::span(rows).subspan(start, count);
    // Functions that a linker has folded into one each have a sequence for it.
    if (!sorted.empty() && sequence.front().address < sorted.back().address) continue;
    sorted.insert(sorted.end(), sequence.begin(), sequence.end());
  }
  return sorted;
}

}  // namespace auxreel::dwarf
