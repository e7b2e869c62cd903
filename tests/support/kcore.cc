#include "tests/support/kcore.h"

#include <elf.h>

#include "base/bytes.h"

namespace auxreel::test {

std::string MakeKcore(std::uint64_t address, std::string_view content) {
  const Elf64_Ehdr header{.e_ident = {0x7f, 'E', 'L', 'F', ELFCLASS64, ELFDATA2LSB, EV_CURRENT},
                          .e_type = ET_CORE,
                          .e_machine = EM_X86_64,
                          .e_version = EV_CURRENT,
                          .e_phoff = sizeof(Elf64_Ehdr),
                          .e_ehsize = sizeof(Elf64_Ehdr),
                          .e_phentsize = sizeof(Elf64_Phdr),
                          .e_phnum = 1};
  const Elf64_Phdr load{.p_type = PT_LOAD,
                        .p_flags = PF_R | PF_X,
                        .p_offset = sizeof header + sizeof(Elf64_Phdr),
                        .p_vaddr = address,
                        .p_filesz = content.size(),
                        .p_memsz = content.size()};
  Bytes file;
  AppendValue(file, header);
  AppendValue(file, load);
  return std::string(AsText(file)).append(content);
}

}  // namespace auxreel::test
