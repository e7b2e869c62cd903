#include "kernel-iface/procfs/existing_state.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "base/file.h"
#include "base/text.h"
#include "kernel-iface/bpf/program_code.h"
#include "kernel-iface/procfs/lines.h"

namespace auxreel {
namespace {

constexpr std::uint64_t kKernelImageEnd = 0xffff'ffff'c000'0000;

// /proc spells a newline in a path as \012.
std::string Unescaped(std::string_view path) {
  std::string text(path);
  for (std::size_t at = 0; (at = text.find("\\012", at)) != text.npos;)
    text.replace(at, 4, 1, '\n');
  return text;
}

// To get huge pages, a program puts a copy of its text at the same address, which then shows as
// memory between two parts of its file. Gives the mapping that was there before.
std::optional<MmapRecord> TextBehindCopy(const MmapRecord& before, const MmapRecord& map,
                                         const MmapRecord& after) {
  const auto has_code = [](const MmapRecord& any) { return (any.prot & PROT_EXEC) != 0; };
  const auto bias = [](const MmapRecord& any) { return any.start - any.file_offset; };
  const bool is_memory = map.path == "//anon" || map.path.ends_with(" (deleted)");
  if (!has_code(map) || !is_memory || before.inode == 0 || before.inode == map.inode ||
      before.inode != after.inode) {
    return std::nullopt;
  }
  // Segments may differ in their bias, so without a rest of the text both sides must agree.
  if (!has_code(before) && !has_code(after) && bias(before) != bias(after)) return std::nullopt;
  MmapRecord text = has_code(before) ? before : after;
  text.file_offset = map.start - bias(text);
  text.start = map.start;
  text.size = map.size;
  text.prot = map.prot;
  return text;
}

// Zero if `kallsyms` lacks it, or hides addresses.
std::uint64_t AddressIn(std::string_view kallsyms, std::string_view name) {
  for (std::string_view line : Split(kallsyms, '\n')) {
    const std::string_view address = TakeField(line, ' ');
    TakeField(line, ' ');
    if (TakeField(line, '\t') == name) return ParseUnsigned(address, 16).value_or(0);
  }
  return 0;
}

Failure HiddenKernel() {
  return Fail(
      "the kernel hides its addresses from you, so kernel code gets no names.\n"
      "Run as root, or set kernel.kptr_restrict=0 and kernel.perf_event_paranoid=1.");
}

}  // namespace

Result<> ExistingState::AddProcess(std::int32_t pid) {
  const auto process = procfs_.Find(pid);
  if (!process) return {};
  std::vector<std::int32_t> threads = procfs_.ThreadsOf(pid);
  std::ranges::stable_partition(threads, [&](std::int32_t tid) { return tid == pid; });

  Result<std::string> maps;
  for (const std::int32_t tid : threads) {
    const std::string folder = fmt::format("{}/{}/task/{}", procfs_.folder(), pid, tid);
    auto name = ReadFile(folder + "/comm");
    if (!name) continue;
    if (name->ends_with('\n')) name->pop_back();
    if (options_.time == PerfTime()) {
      const std::int32_t parent = tid == pid ? process->parent_pid : pid;
      Add(ForkRecord{{pid, parent, tid, parent}, true}, pid, tid);
    }
    Add(CommRecord{.pid = pid, .tid = tid, .name = std::string_view(*name).substr(0, 15)}, pid,
        tid);

    // A main thread that has exited before the others shows no maps.
    if (maps ? maps->empty() : maps.error().errnum != EACCES) maps = ReadFile(folder + "/maps");
  }
  if (maps) AddMaps(pid, *maps);
  if (maps || maps.error().errnum != EACCES) return {};
  return Fail(
      "the maps of process {} are closed to you, so its code gets no names.\n"
      "Run as its owner, or with CAP_SYS_PTRACE.",
      pid);
}

void ExistingState::AddMaps(std::int32_t pid, std::string_view maps) {
  std::vector<MmapRecord> all;
  for (const std::string_view line : Split(maps, '\n')) {
    const auto map = ParseMapsLine(line);
    if (map && map->path != "[vsyscall]") all.push_back(*map);
  }
  for (std::size_t i = 0; i < all.size(); ++i) {
    MmapRecord map = all[i];
    if (i > 0 && i + 1 < all.size())
      map = TextBehindCopy(all[i - 1], map, all[i + 1]).value_or(map);
    if ((map.prot & PROT_EXEC) == 0 && !options_.data_maps) continue;
    const std::string path = Unescaped(map.path.substr(0, 4095));
    map.path = path;
    map.pid = map.tid = pid;
    Add(map, pid, pid);
  }
}

Result<> ExistingState::AddKernel() {
  // Formatting all of kallsyms takes the kernel 50 ms, and _text is near its top.
  AUXREEL_ASSIGN(const UniqueFd file, OpenFile(procfs_.folder() + "/kallsyms", O_RDONLY));
  Bytes top(128 << 10);
  AUXREEL_ASSIGN(const std::size_t size, ReadAt(file.get(), 0, top));
  const std::uint64_t text = AddressIn(AsText(top).substr(0, size), "_text");
  if (text == 0) return HiddenKernel();
  AddKernelMap(text, kKernelImageEnd - text, text, "[kernel.kallsyms]_text");

  const std::string modules = ReadFile(procfs_.folder() + "/modules").value_or("");
  for (const std::string_view line : Split(modules, '\n')) {
    const auto fields = Split(line, ' ');  // Name, size, users, their names, state, address.
    if (fields.size() < 6) continue;
    if (const std::uint64_t start = ParseUnsigned(fields[5]).value_or(0); start != 0) {
      AddKernelMap(start, ParseUnsigned(fields[1]).value_or(0), 0, fmt::format("[{}]", fields[0]));
    }
  }
  return {};
}

void ExistingState::AddBpfPrograms() {
  for (const BpfFunction& function : LoadedBpfFunctions()) {
    Add(KsymbolRecord{.address = function.address,
                      .size = function.size,
                      .kind = PERF_RECORD_KSYMBOL_TYPE_BPF,
                      .name = function.name},
        -1, 0);
  }
}

void ExistingState::AddKernelMap(std::uint64_t start, std::uint64_t size, std::uint64_t offset,
                                 std::string_view name) {
  Add(MmapRecord{.tid = 0,
                 .start = start,
                 .size = size,
                 .file_offset = offset,
                 .prot = PROT_READ | PROT_EXEC,
                 .path = name},
      -1, 0);
}

void ExistingState::Add(const SidebandBody& body, std::int32_t pid, std::int32_t tid) {
  const std::uint16_t mode = pid < 0 ? PERF_RECORD_MISC_KERNEL : PERF_RECORD_MISC_USER;
  AppendSideband(attr_, {body, {.pid = pid, .tid = tid, .time = options_.time, .cpu = 0}, mode},
                 out_);
}

Result<FileRange> LocateKernelSymbol(const Procfs& procfs, std::string_view name) {
  AUXREEL_ASSIGN(const std::string kallsyms, ReadFile(procfs.folder() + "/kallsyms"));
  if (AddressIn(kallsyms, "_text") == 0) return HiddenKernel();
  const std::uint64_t start = AddressIn(kallsyms, name);
  if (start == 0) {
    return Fail(
        ErrorKind::kUsage,
        "the kernel has no symbol '{0}'.\nFor a program's, name its file: filter {0} @ FILE", name);
  }
  std::uint64_t end = UINT64_MAX;
  for (std::string_view line : Split(kallsyms, '\n')) {
    const std::uint64_t address = ParseUnsigned(TakeField(line, ' '), 16).value_or(0);
    if (address > start) end = std::min(end, address);
  }
  return FileRange{start, end - start};
}

}  // namespace auxreel
