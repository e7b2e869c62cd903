#include "decoder/analysis/lines/code_table.h"

#include <algorithm>
#include <utility>

namespace auxreel {

CountedCode* CodeTable::Make(const Image& image) {
  CountedCode* code =
      all_.emplace_back(std::make_unique<CountedCode>(tasks_, symbols_, image)).get();
  code->rank = all_.size();
  return code;
}

CodePlace CodeTable::LookUp(std::int32_t pid, std::uint64_t address, PerfTime time) {
  const auto mapping = address != 0 ? tasks_.MappingAt(pid, address) : std::nullopt;
  if (!mapping) return {};
  const Image& image = *mapping->image;
  if (image.kind() != Image::Kind::kFile && image.kind() != Image::Kind::kKernel) {
    const Symbol symbol = symbols_.Resolve(pid, address, OrLatest(time));
    CountedCode*& code = by_function_[symbol.function];
    if (code == nullptr) (code = Make(image))->Pin(pid, symbol, OrLatest(time));
    return {code, address - symbol.start + code->pinned().start};
  }

  CountedCode*& code = by_image_[image.id()];
  if (code == nullptr) {
    // /proc and the kernel's records describe one file in different ways, and so as two images.
    const BuildId id =
        image.kind() == Image::Kind::kFile ? tasks_.images().BuildIdOf(image) : BuildId();
    CountedCode*& same = id.size != 0 ? by_build_[{image.name(), id}] : code;
    if (same == nullptr) same = Make(image);
    code = same;
  }
  last_ = {mapping->start,       mapping->end, mapping->start - mapping->file_offset,
           tasks_.map_changes(), pid,          code};
  return {code, mapping->OffsetOf(address)};
}

std::vector<std::unique_ptr<CountedCode>> CodeTable::Take() {
  std::ranges::sort(all_, {}, [](const std::unique_ptr<CountedCode>& code) {
    const Function* function = code->pinned().function;
    return std::tuple(std::string_view(code->image().name()), code->image().id(),
                      function != nullptr ? function->linkage_name : "", code->pinned().start);
  });
  for (std::size_t i = 0; i < all_.size(); ++i) all_[i]->rank = i + 1;
  for (const auto& code : all_) code->Compact();
  return std::move(all_);
}

}  // namespace auxreel
