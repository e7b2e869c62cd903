#include "kernel-iface/bpf/program_code.h"

#include <endian.h>

#include <vector>

#include <bpf/bpf.h>

#include "base/unique_fd.h"

namespace auxreel {
namespace {

struct JitImage {
  std::string name;
  std::vector<std::uint64_t> addresses;
  std::vector<std::uint32_t> sizes;
  Bytes code;  // The functions, back to back.
};

Result<JitImage> ReadImage(std::uint32_t id, bool with_code) {
  const UniqueFd program(bpf_prog_get_fd_by_id(id));
  bpf_prog_info counts{};
  std::uint32_t size = sizeof counts;
  if (!program || bpf_obj_get_info_by_fd(program.get(), &counts, &size) != 0) {
    return FailErrno("cannot examine BPF program {}", id);
  }

  JitImage image{.name =
                     fmt::format("bpf_prog_{:016x}{}{}", be64toh(Load<std::uint64_t>(counts.tag)),
                                 counts.name[0] == 0 ? "" : "_", +counts.name)};
  image.addresses.resize(counts.nr_jited_ksyms);
  image.sizes.resize(counts.nr_jited_ksyms);
  image.code.resize(with_code ? counts.jited_prog_len : 0);
  bpf_prog_info info{};
  info.nr_jited_ksyms = info.nr_jited_func_lens = counts.nr_jited_ksyms;
  info.jited_ksyms = reinterpret_cast<std::uintptr_t>(image.addresses.data());
  info.jited_func_lens = reinterpret_cast<std::uintptr_t>(image.sizes.data());
  info.jited_prog_len = static_cast<std::uint32_t>(image.code.size());
  info.jited_prog_insns = reinterpret_cast<std::uintptr_t>(image.code.data());
  if (bpf_obj_get_info_by_fd(program.get(), &info, &size) != 0) {
    return FailErrno("cannot read BPF program {}", id);
  }
  return image;
}

}  // namespace

std::vector<BpfFunction> LoadedBpfFunctions() {
  std::vector<BpfFunction> functions;
  for (std::uint32_t id = 0; bpf_prog_get_next_id(id, &id) == 0;) {
    const auto image = ReadImage(id, false);
    for (std::size_t i = 0; image && i < image->addresses.size(); ++i) {
      if (image->addresses[i] != 0)
        functions.push_back({image->addresses[i], image->sizes[i], image->name});
    }
  }
  return functions;
}

Result<Bytes> BpfProgramCode::Read(std::uint64_t address) {
  for (std::uint32_t id = 0; bpf_prog_get_next_id(last_id_, &id) == 0; last_id_ = id) {
    const auto image = ReadImage(id, false);
    if (!image) continue;
    for (const std::uint64_t start : image->addresses) ids_[start] = id;
  }

  if (const auto known = ids_.find(address); known != ids_.end()) {
    AUXREEL_ASSIGN(const JitImage image, ReadImage(known->second, true));
    ByteSpan rest = image.code;
    for (std::size_t i = 0; i < image.addresses.size() && image.sizes[i] <= rest.size(); ++i) {
      if (image.addresses[i] == address) return Bytes(rest.begin(), rest.begin() + image.sizes[i]);
      rest = rest.subspan(image.sizes[i]);
    }
  }
  return Fail("no BPF program that we may read is at {:#x}", address);
}

}  // namespace auxreel
