#include "cli/doctor/known_routine.h"

// edi counts loops, and esi is the sequence: its top bit decides a jump, and the next a call.
asm(R"(
  .pushsection .text
  .type known_routine, @function
known_routine:
  imul $1664525, %esi, %esi
  add $1013904223, %esi
known_skip:
  js known_choose
known_call:
  call known_first
known_jump:
  jmp known_choose
  ud2
known_choose:
  lea known_first(%rip), %rax
  lea known_second(%rip), %rdx
  bt $30, %esi
  cmovc %rdx, %rax
known_indirect:
  call *%rax
known_next:
  dec %edi
known_again:
  jnz known_routine
  ret
known_first:
  ret
known_second:
  ret
known_end:
  .size known_routine, . - known_routine
  .popsection
)");

namespace auxreel {

void CallRoutine(std::uint32_t loops, std::uint32_t seed) asm("known_routine");
extern const char kSkip[] asm("known_skip");
extern const char kCall[] asm("known_call");
extern const char kJump[] asm("known_jump");
extern const char kChoose[] asm("known_choose");
extern const char kIndirect[] asm("known_indirect");
extern const char kNext[] asm("known_next");
extern const char kAgain[] asm("known_again");
extern const char kFirst[] asm("known_first");
extern const char kSecond[] asm("known_second");
extern const char kEnd[] asm("known_end");

namespace {

// Enough for the trace to have several PSBs.
constexpr std::uint32_t kLoops = 20'000;
constexpr std::uint32_t kSeed = 1;

std::uint64_t At(const char* label) {
  return reinterpret_cast<std::uint64_t>(label) - KnownRoutineAddress();
}

}  // namespace

void RunKnownRoutine() { CallRoutine(kLoops, kSeed); }

std::uint64_t KnownRoutineAddress() { return reinterpret_cast<std::uint64_t>(CallRoutine); }
std::uint64_t KnownRoutineSize() { return At(kEnd); }

std::vector<KnownBranch> KnownPath() {
  std::vector<KnownBranch> path;
  std::uint32_t sequence = kSeed;
  for (std::uint32_t left = kLoops; left-- > 0;) {
    sequence = sequence * 1664525 + 1013904223;
    if (sequence >> 31 != 0) {
      path.push_back({At(kSkip), At(kChoose)});
    } else {
      path.push_back({At(kCall), At(kFirst)});
      path.push_back({At(kFirst), At(kJump)});
      path.push_back({At(kJump), At(kChoose)});
    }
    const std::uint64_t callee = At((sequence >> 30 & 1) != 0 ? kSecond : kFirst);
    path.push_back({At(kIndirect), callee});
    path.push_back({callee, At(kNext)});
    if (left > 0) path.push_back({At(kAgain), 0});
  }
  return path;
}

}  // namespace auxreel
