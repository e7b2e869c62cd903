#include "tests/traces/random_run.h"

#include <random>
#include <string>

#include "tests/traces/recording.h"

namespace auxreel::test {
namespace {

using namespace branch_flag;  // NOLINT(google-build-using-namespace)

enum class Op {
  kNop,
  kJumpIf,
  kJump,
  kCall,
  kCallIndirect,
  kJumpIndirect,
  kRet,
  kSyscall,
  kPtwrite
};

struct Instruction {
  Op op;
  std::uint64_t address;
  std::size_t target;
};

class Machine {
 public:
  Machine(std::uint64_t seed, const Quirks& quirks) : random_(seed), quirks_(quirks) {
    constexpr std::size_t kFunctions = 12;
    for (std::size_t function = 0; function < kFunctions; ++function) Write(function, kFunctions);
  }

  RandomRun Run(std::size_t trace_bytes) {
    trace().Psb(std::nullopt, tsc_).Mode(64);
    Begin();
    while (trace().bytes().size() < trace_bytes) {
      Tick();
      Execute();
      if (trace().bytes().size() >= psb_at_ + quirks_.psb_bytes) Synchronize();
      if (OneIn(400)) Interrupt();
      if (quirks_.markers && OneIn(150)) Mark();
      if (quirks_.overflows && OneIn(1500)) Overflow();
    }
    Flush().Fup(here()).Disable();
    Note(here(), 0, kAsync | kTraceEnd);
    return std::move(run_);
  }

 private:
  static constexpr std::size_t kLength = 24;  // Of each function, in instructions.

  bool OneIn(std::uint64_t count) { return random_() % count == 0; }
  Trace& trace() { return run_.trace; }
  [[nodiscard]] std::uint64_t here() const { return code_[at_].address; }

  // Direct jumps and calls only go forward, so that every function returns. The first never does.
  void Write(std::size_t function, std::size_t functions) {
    Program& code = run_.code;
    const std::size_t start = function * kLength;
    for (std::size_t index = start; index < start + kLength; ++index) {
      const std::size_t later =
          index + 1 + random_() % std::max<std::size_t>(start + kLength - index - 1, 1);
      const std::size_t callee = (function + 1 + random_() % 4) * kLength;
      const std::uint64_t dice = random_() % 40;
      Instruction made{Op::kNop, code.here(), later};
      code.Label(std::to_string(index));
      if (index == start + kLength - 1) {
        made = {function == 0 ? Op::kJumpIndirect : Op::kRet, made.address, 0};
        function == 0 ? code.JumpIndirect() : code.Ret();
      } else if (dice < 9) {
        made = {Op::kJumpIf, made.address,
                dice < 2 ? start + random_() % (index - start + 1) : later};
        code.JumpIf(std::to_string(made.target));
      } else if (dice < 11) {
        made.op = Op::kJump;
        code.Jump(std::to_string(later));
      } else if (dice < 17 && callee < functions * kLength) {
        made = {dice < 15 ? Op::kCall : Op::kCallIndirect, made.address, callee};
        dice < 15 ? code.Call(std::to_string(callee)) : code.CallIndirect();
      } else if (dice == 17) {
        made.op = OneIn(4) ? Op::kSyscall : Op::kJumpIndirect;
        made.op == Op::kSyscall ? code.Syscall() : code.JumpIndirect();
      } else if (dice == 18 && quirks_.markers) {
        made.op = Op::kPtwrite;
        code.Ptwrite();
      } else {
        dice % 2 == 0 ? code.Nop() : code.Raw({0x48, 0x01, 0xd8});
      }
      code_.push_back(made);
    }
  }

  void Execute() {
    const Instruction now = code_[at_++];
    ++run_.times_run[now.address];
    switch (now.op) {
      case Op::kNop:
        return;
      case Op::kPtwrite:
        Flush().Ptw(random_(), true).Fup(now.address);
        return;
      case Op::kJumpIf: {
        const bool taken = OneIn(2);
        Outcome(taken);
        return taken ? Take(now, now.target, kConditional) : void();
      }
      case Op::kJump:
        return Take(now, now.target, 0);
      case Op::kCall:
      case Op::kCallIndirect:
        calls_.push_back(at_);
        compressible_ += quirks_.return_compression ? 1 : 0;
        if (now.op == Op::kCallIndirect) Tip(now.target);
        return Take(now, now.target, kCall);
      case Op::kJumpIndirect:
        Tip(now.target);
        return Take(now, now.target, 0);
      case Op::kRet: {
        const std::size_t caller = calls_.back();
        calls_.pop_back();
        compressible_ > 0 ? Outcome(true) : Tip(caller, /*may_defer=*/false);
        compressible_ -= compressible_ > 0 ? 1 : 0;
        return Take(now, caller, kReturn);
      }
      case Op::kSyscall:
        Flush().Disable();
        Note(now.address, 0, kCall | kSyscall | kTraceEnd | Context());
        return Resume();
    }
  }

  void Take(const Instruction& from, std::size_t to, unsigned flags) {
    at_ = to;
    Note(from.address, here(), flags | Context());
  }

  [[nodiscard]] unsigned Context() const { return in_transaction_ ? kInTransaction : 0; }

  void Note(std::uint64_t from, std::uint64_t to, unsigned flags) {
    run_.path.push_back({from, to, static_cast<std::uint16_t>(kBranch | flags)});
  }

  void Outcome(bool taken) {
    outcomes_ += taken ? 'T' : 'N';
    if (outcomes_.size() == (quirks_.long_tnt_and_deferred_tips ? 20 : 6)) Flush();
  }

  void Tip(std::size_t target, bool may_defer = true) {
    if (may_defer && quirks_.long_tnt_and_deferred_tips && OneIn(2)) {
      return deferred_.push_back(code_[target].address);
    }
    Flush();
    Cycles().Tip(code_[target].address);
  }

  Trace& Cycles() {
    if (quirks_.cyc && cycles_ != 0) trace().Cyc(std::exchange(cycles_, 0));
    return trace();
  }

  Trace& Flush() {
    if (!outcomes_.empty())
      outcomes_.size() > 6 ? Cycles().LongTnt(outcomes_) : Cycles().Tnt(outcomes_);
    outcomes_.clear();
    for (const std::uint64_t target : std::exchange(deferred_, {})) {
      if (quirks_.fillers && OneIn(3)) {
        Tick();
        Cycles();
      }
      trace().Tip(target);
    }
    if (quirks_.fillers && OneIn(20)) {
      OneIn(2) ? trace().Raw({0x02, 0x43, 0x2c, 0x59, 0x2d, 0, 0, 0}) : trace().LongTnt("");
    }
    if (OneIn(50)) trace().Raw({0});
    return trace();
  }

  void Tick() {
    const std::uint64_t cycles = OneIn(quirks_.fillers ? 4 : 30) ? random_() % 200 : random_() % 4;
    const std::uint64_t period = tsc_ / Trace::kTicksPerMtc;
    cycles_ += cycles;
    tsc_ += cycles;
    if (tsc_ / Trace::kTicksPerMtc != period) Cycles().Mtc(static_cast<std::uint8_t>(period + 1));
  }

  void Begin() {
    Cycles().Enable(here());
    Note(0, here(), kTraceBegin);
  }

  void Resume() {
    if (in_transaction_) trace().Transaction(in_transaction_ = false);
    if (OneIn(2)) {
      tsc_ += random_() % 5000;
      Cycles().Tsc(tsc_).Tma(tsc_);
    }
    Begin();
  }

  void Synchronize() {
    Flush();
    psb_at_ = trace().bytes().size();
    Cycles()
        .PsbBegin()
        .Tsc(tsc_)
        .Tma(tsc_)
        .Cbr(ratio_)
        .Mode(64)
        .Transaction(in_transaction_)
        .Fup(here())
        .PsbEnd();
    compressible_ = 0;
  }

  // A FUP cannot name the instruction that another has just named, nor one that has just run.
  [[nodiscard]] bool FupIsClear() const { return at_ == 0 || code_[at_ - 1].op != Op::kPtwrite; }

  void Interrupt() {
    if (in_transaction_ || !FupIsClear()) return;
    Flush().Fup(here()).Disable();
    Note(here(), 0, kAsync | kTraceEnd);
    Resume();
  }

  void Mark() {
    Flush();
    const std::uint64_t dice = random_() % 4;
    if (dice == 0) {
      Cycles().Cbr(ratio_ = static_cast<std::uint8_t>(Trace::kRatio - 2 + random_() % 5));
    } else if (dice == 1) {
      trace().Mwait(0x100000021).Pwre(0x2100).Exstop(true).Fup(here()).Pwrx(0x166);
    } else if (dice == 2 && in_transaction_) {
      in_transaction_ = false;
      trace().Transaction(false, true).Fup(here()).Tip(here());
      Note(here(), here(), kAbort);
    } else {
      trace().Transaction(in_transaction_ = !in_transaction_).Fup(here());
    }
  }

  void Overflow() {
    Flush().Overflow().Fup(here());
    in_transaction_ = false;
    compressible_ = 0;
  }

  std::mt19937_64 random_;
  const Quirks quirks_;
  RandomRun run_;
  std::vector<Instruction> code_;
  std::size_t at_ = 0;
  std::vector<std::size_t> calls_;
  std::size_t compressible_ = 0;
  std::string outcomes_;
  std::vector<std::uint64_t> deferred_;
  std::uint64_t tsc_ = Recording::kStart;
  std::uint64_t cycles_ = 0;
  std::uint8_t ratio_ = Trace::kRatio;
  std::size_t psb_at_ = 0;
  bool in_transaction_ = false;
};

}  // namespace

RandomRun MakeRandomRun(std::uint64_t seed, std::size_t trace_bytes, const Quirks& quirks) {
  return Machine(seed, quirks).Run(trace_bytes);
}

}  // namespace auxreel::test
