#include "decoder/resolve/unwinder.h"

#include <bit>

#include "decoder/program/frame_rules.h"
#include "decoder/program/image_store.h"
#include "decoder/program/jit_dump.h"

namespace auxreel {
namespace {

constexpr std::size_t kMaxRuleBytes = std::size_t{256} << 20;

// By DWARF number, the register's bit in sample_regs_user.
constexpr std::array<unsigned, 17> kBits64{0,  3,  2,  1,  4,  5,  6,  7, 16,
                                           17, 18, 19, 20, 21, 22, 23, 8};
constexpr std::array<unsigned, 9> kBits32{0, 2, 3, 1, 7, 6, 4, 5, 8};

FrameRegisters ReadRegisters(std::uint64_t mask, const Registers& sampled,
                             std::span<const unsigned> bits) {
  FrameRegisters frame;
  for (std::size_t number = 0; number < bits.size(); ++number) {
    const std::uint64_t bit = std::uint64_t{1} << bits[number];
    const auto index = static_cast<std::size_t>(std::popcount(mask & (bit - 1)));
    if ((mask & bit) != 0 && index < sampled.values.size()) {
      frame.values[number] = sampled.values[index];
    }
  }
  return frame;
}

FrameRegisters FollowFramePointer(const FrameRegisters& frame, const StackCopy& stack,
                                  const SpecialRegisters& special) {
  FrameRegisters caller = frame;
  const std::uint64_t base = frame.values[special.frame_pointer].value_or(0);
  caller.values[special.frame_pointer] = stack.WordAt(base);
  caller.values[special.address] = stack.WordAt(base + stack.word_size);
  caller.values[special.stack_pointer] = base + 2 * stack.word_size;
  return caller;
}

}  // namespace

// What the frames of one sample have in common.
class Unwinder::Walk {
 public:
  Walk(Unwinder& unwinder, const Sample& sample, const SpecialRegisters& special,
       const StackCopy& stack)
      : unwinder_(unwinder),
        tasks_(unwinder.tasks_),
        sample_(sample),
        special_(special),
        stack_(stack) {}

  // Valid until the next call.
  const FrameRule* RuleAt(const Mapping& mapping, std::uint64_t address) {
    if (mapping.image->kind() == Image::Kind::kAnonymous) return JitRuleAt(address);
    const std::uint64_t offset = mapping.OffsetOf(address);
    const auto [program, start] = tasks_.images().ProgramAt(*mapping.image, offset);
    return unwinder_.RulesOf(*program).At(offset - start);
  }

  // For JIT code that has made a call, and that nothing describes. Python's trampolines may keep no
  // frame pointer: they only align the stack, by one word.
  [[nodiscard]] std::optional<FrameRegisters> CallerOfTrampoline(
      const FrameRegisters& frame) const {
    if (ReturnsToCode(FollowFramePointer(frame, stack_, special_))) return std::nullopt;
    const FrameRegisters caller = FrameRule::OfFixedFrame(1, special_).Apply(frame, stack_);
    return ReturnsToCode(caller) ? std::optional(caller) : std::nullopt;
  }

 private:
  // Runtimes give the entry's address as it would be in a file that `perf inject` makes, and each
  // in its own way. It always starts where the function does.
  const FrameRule* JitRuleAt(std::uint64_t address) {
    const JitDump* dump = tasks_.JitDumpOf(sample_.pid);
    const auto placed =
        dump != nullptr ? dump->Find(address, OrLatest(sample_.time)) : std::nullopt;
    if (!placed || placed->function->eh_frame.empty()) return nullptr;
    jit_frames_ = {dwarf::CallFrames::Kind::kEhFrame, placed->function->eh_frame,
                   placed->start + placed->function->code.size(),
                   static_cast<std::uint8_t>(special_.word_size)};
    if (jit_frames_.entries().size() != 1) return nullptr;
    const auto row = jit_frames_.RowAt(jit_frames_.entries()[0].start + (address - placed->start));
    return row ? &jit_rule_.emplace(*row, special_) : nullptr;
  }

  [[nodiscard]] bool ReturnsToCode(const FrameRegisters& caller) const {
    const auto address = caller.values[special_.address];
    const auto mapping = address ? tasks_.MappingAt(sample_.pid, *address - 1) : std::nullopt;
    return mapping && mapping->executable && mapping->image->kind() != Image::Kind::kKernel;
  }

  Unwinder& unwinder_;
  const TaskTable& tasks_;
  const Sample& sample_;
  const SpecialRegisters& special_;
  const StackCopy& stack_;
  dwarf::CallFrames jit_frames_;
  std::optional<FrameRule> jit_rule_;
};

Unwinder::Unwinder(const TaskTable& tasks) : tasks_(tasks), rules_(kMaxRuleBytes) {}

Unwinder::~Unwinder() = default;

FrameRules& Unwinder::RulesOf(const Image& image) {
  return rules_.Get(image, [&] {
    ImageStore& images = tasks_.images();
    if (image.kind() != Image::Kind::kFile) return std::make_unique<FrameRules>();
    const auto file = images.OpenFrames(image);
    return file ? std::make_unique<FrameRules>((*file)->get()) : std::make_unique<FrameRules>();
  });
}

Unwinder::End Unwinder::Unwind(const Attr& attr, const Sample& sample,
                               std::vector<std::uint64_t>& chain) {
  const bool narrow = sample.user_regs.abi == PERF_SAMPLE_REGS_ABI_32;
  const SpecialRegisters& special = narrow ? kSpecial32 : kSpecial64;
  FrameRegisters frame = ReadRegisters(
      attr.sample_regs_user, sample.user_regs,
      narrow ? std::span<const unsigned>(kBits32) : std::span<const unsigned>(kBits64));
  if (!frame.values[special.address] || !frame.values[special.stack_pointer]) return End::kLost;
  const StackCopy stack{
      *frame.values[special.stack_pointer],
      sample.user_stack.first(std::min(sample.user_stack_valid, sample.user_stack.size())),
      special.word_size};

  Walk walk(*this, sample, special, stack);
  bool after_call = false;
  for (std::size_t depth = 0; depth < kMaxFrames; ++depth) {
    // A call that never returns may be its function's last instruction.
    const std::uint64_t address = *frame.values[special.address];
    const std::uint64_t inside = address - (after_call ? 1 : 0);
    const auto mapping = tasks_.MappingAt(sample.pid, inside);
    if (depth > 0 && (!mapping || !mapping->executable)) return End::kLost;
    chain.push_back(address);

    const FrameRule* rule = mapping ? walk.RuleAt(*mapping, inside) : nullptr;
    if (rule == nullptr && after_call && mapping->image->kind() == Image::Kind::kAnonymous) {
      if (const auto caller = walk.CallerOfTrampoline(frame)) {
        frame = *caller;
        continue;
      }
    }
    if (rule != nullptr && rule->outermost()) return End::kComplete;
    // The System V ABI marks the outermost frame with a frame pointer of zero.
    if (rule == nullptr && frame.values[special.frame_pointer] == 0) return End::kComplete;
    stack.overrun = false;
    const FrameRegisters caller =
        rule != nullptr ? rule->Apply(frame, stack) : FollowFramePointer(frame, stack, special);
    if (!caller.values[special.address]) {
      return rule != nullptr && stack.overrun ? End::kStackCopyTooShort : End::kLost;
    }
    if (caller.values[special.address] == 0) return End::kComplete;

    // Callers lie further up. Only a handler may run on another stack, and vfork() keeps its
    // return address in a register.
    after_call = rule == nullptr || !rule->signal_frame();
    const auto before = frame.values[special.stack_pointer];
    const auto after = caller.values[special.stack_pointer];
    if (after_call && (after < before || (after == before && depth > 0))) return End::kLost;
    frame = caller;
  }
  return End::kLost;
}

}  // namespace auxreel
