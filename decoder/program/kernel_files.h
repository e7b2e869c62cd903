#pragma once

#include <chrono>
#include <cstdint>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

#include "decoder/program/elf_file.h"
#include "decoder/program/image_store.h"
#include "decoder/program/kernel_copy.h"
#include "decoder/program/symbol_table.h"

namespace auxreel {

// The recorded kernel's code, from kcore, and its names, from kallsyms. Each file is read when it
// is first needed. Thread-safe.
class KernelFiles {
 public:
  explicit KernelFiles(FileOpener& opener) : opener_(opener) {}

  // Where the recording saw a symbol such as "_text". Files from another boot have it elsewhere.
  void SetReference(std::string_view symbol, std::uint64_t address);

  // Up to `size` bytes of the block at `start`: those that belong with the one at `address`.
  // `lasting` code was there before the trace began, unlike a trampoline.
  Result<ImageStore::Page> ReadCode(std::uint64_t start, std::size_t size, std::uint64_t address,
                                    bool lasting = true);

  struct Symbol {
    std::string name;
    std::uint64_t start = 0;
    std::uint64_t size = 0;
  };
  std::optional<Symbol> SymbolAt(std::uint64_t address, bool in_module);
  std::optional<std::uint64_t> AddressOf(std::string_view name);

 private:
  const SymbolTable& Symbols();
  void FollowModules();
  std::uint64_t Shift();
  Result<UniqueFd> OpenCore();

  FileOpener& opener_;
  std::mutex mutex_;
  std::string reference_symbol_;
  std::uint64_t reference_address_ = 0;
  std::optional<SymbolTable> symbols_;
  ModuleSet modules_;  // Of a live kernel, when `symbols_` was read.
  std::chrono::steady_clock::time_point next_module_check_;
  std::optional<std::uint64_t> shift_;  // From the addresses of kallsyms to the recorded ones.
  std::optional<Result<UniqueFd>> core_;
  LoadSegments core_segments_;
};

}  // namespace auxreel
