#include "tests/decoder/program/fixture.h"

#include <elf.h>

#include <gtest/gtest.h>

#include "base/file.h"
#include "base/text.h"
#include "proto/record/build_id.h"
#include "tests/support/build_id.h"
#include "tests/support/bytes.h"
#include "tests/support/process.h"

namespace auxreel::test {
namespace {

std::string JitRecord(std::uint32_t type, std::uint64_t time, const std::string& body) {
  return Packed(type, static_cast<std::uint32_t>(16 + body.size()), time) + body;
}

}  // namespace

Result<UniqueFd> FakeFiles::Open(std::string_view path) {
  const auto file = files_.find(path);
  if (file == files_.end()) return Fail("there is no {}", path);
  ++opened;
  return ReopenRegularFile(file->second.get());
}

Result<Bytes> FakeFiles::ReadBpfCode(std::uint64_t address) {
  if (!bpf_code.contains(address)) return Fail("there is no such program");
  const ByteSpan code = AsBytes(bpf_code[address]);
  return Bytes(code.begin(), code.end());
}

void FakeFiles::Write(const std::string& path, std::string_view content) {
  if (files_.contains(path)) {
    ASSERT_EQ(ftruncate(files_[path].get(), 0), 0);
  }
  Append(path, content);
}

void FakeFiles::Append(const std::string& path, std::string_view content) {
  UniqueFd& file = files_[path];
  if (!file) file = MakeMemoryFile().value();
  lseek(file.get(), 0, SEEK_END);
  ASSERT_TRUE(WriteAll(file.get(), AsBytes(content)));
}

std::string BuildLibrary(const TempDir& folder, const std::string& name, std::string_view source,
                         std::string_view flags) {
  const Outcome built = Shell(fmt::format("g++ -shared -fPIC -nostdlib -O1 {} {} -o {}", flags,
                                          folder.Write(name + ".cc", source), folder / name));
  EXPECT_EQ(built.status, 0) << built.err;
  return folder / name;
}

std::uint64_t AddressByNm(const std::string& path, std::string_view linkage_name) {
  const Outcome found =
      Shell(fmt::format("nm {} | awk '$3 == \"{}\" {{ print $1 }}'", path, linkage_name));
  return ParseUnsigned(Trim(found.out), 16).value();
}

BuildId BuildIdByReadelf(const std::string& path) {
  return BuildIdFromHex(Trim(Shell("readelf -n " + path + " | sed -n 's/.*Build ID://p'").out));
}

std::string JitHeader(std::uint64_t time, bool tsc) {
  return Packed(0x4a695444, 1, 40, EM_X86_64, 0, 7, time, std::uint64_t{tsc ? 1U : 0U});
}

std::string JitLoad(std::uint64_t time, std::uint64_t address, std::string_view name,
                    std::string_view code, std::uint64_t index) {
  return JitRecord(
      0, time,
      Packed(7, 7, address, address, code.size(), index).append(name).append(1, '\0').append(code));
}

std::string JitMove(std::uint64_t time, std::uint64_t to, std::uint64_t index) {
  return JitRecord(1, time, Packed(7, 7, to, std::uint64_t{0}, to, std::uint64_t{0}, index));
}

}  // namespace auxreel::test
