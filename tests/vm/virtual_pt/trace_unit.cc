#include "tests/vm/virtual_pt/trace_unit.h"

#include "base/check.h"

// Sections are those of SDM vol. 3C, "Intel Processor Trace".
namespace auxreel::virtual_pt {
namespace {

// "Enabling and Configuration MSRs".
constexpr std::uint32_t kOutputBase = 0x560;
constexpr std::uint32_t kOutputMask = 0x561;
constexpr std::uint32_t kControl = 0x570;
constexpr std::uint32_t kStatus = 0x571;
constexpr std::uint32_t kFirstBound = 0x580;
constexpr std::uint32_t kLastBound = kFirstBound + 2 * kAddressRanges - 1;

constexpr std::uint64_t kStopped = 1 << 5;
constexpr std::uint64_t kLargestByteCount = 0x1ffff;

std::optional<std::uint64_t> InterruptedIp(const Executed& branch) {
  if (branch.kind != Kind::kInterrupt) return std::nullopt;
  return branch.ip;
}

}  // namespace

TraceUnit::TraceUnit(const qemu::Vcpu& vcpu, Pmu& pmu, const Settings& settings, TruePath& path)
    : vcpu_(vcpu),
      settings_(settings),
      path_(path),
      output_(pmu, [this] { path_.Add(vcpu_.index(), kHole); }),
      packets_(control_, settings, output_) {}

std::optional<std::uint64_t> TraceUnit::ReadMsr(std::uint32_t msr) const {
  switch (msr) {
    case kOutputBase:
      return output_.base();
    case kOutputMask:
      return output_.mask_and_offset();
    case kControl:
      return control_.bits;
    case kStatus:
      return std::min(packets_.bytes_since_psb(), kLargestByteCount) << 32 |
             (output_.stopped() ? kStopped : 0);
    case kFirstBound ... kLastBound:
      return bounds_[msr - kFirstBound];
    default:
      return std::nullopt;
  }
}

void TraceUnit::WriteMsr(std::uint32_t msr, std::uint64_t value, const Executed& wrmsr) {
  if (!ReadMsr(msr) || (msr == kControl && value == control_.bits)) return;
  if (enabled()) {
    // While a CPU traces, it answers any other write with #GP.
    AUXREEL_CHECK(msr == kControl && !TraceControl{value}.enabled());
    Stop(wrmsr.ip);
  }
  switch (msr) {
    case kOutputBase:
      return output_.set_base(value);
    case kOutputMask:
      return output_.set_mask_and_offset(value);
    case kControl:
      control_.bits = value;
      if (enabled()) Start(wrmsr.next);
      return;
    case kStatus:
      output_.set_stopped((value & kStopped) != 0);
      return packets_.set_bytes_since_psb(value >> 32 & kLargestByteCount);
    default:
      bounds_[msr - kFirstBound] = value;
  }
}

void TraceUnit::OnCr3Write() {
  if (traces_this_context()) packets_.Paging(vcpu_.state().control_registers[3]);
}

// "Software Trace Instrumentation with PTWRITE".
void TraceUnit::OnPtwrite(std::uint64_t ip, std::uint64_t payload, unsigned size) {
  if (traces_this_context() && filter_enabled_ && control_.ptw()) {
    packets_.Ptwrite(ip, payload, size);
  }
}

Place TraceUnit::PlaceAt(std::uint64_t ip) const { return {ip, vcpu_.state().in_64_bit_code()}; }

std::optional<Place> TraceUnit::TracedPlaceAt(std::uint64_t ip) const {
  if (!packets_enabled_) return std::nullopt;
  return PlaceAt(ip);
}

// "Filtering by IP". Nothing if no range has that use.
std::optional<bool> TraceUnit::InRange(RangeUse use, std::uint64_t ip) const {
  std::optional<bool> inside;
  for (unsigned range = 0; range < kAddressRanges && control_.has_ranges(); ++range) {
    if (control_.use_of_range(range) != use) continue;
    inside = inside.value_or(false) || (ip >= bounds_[2 * range] && ip <= bounds_[2 * range + 1]);
  }
  return inside;
}

// "Enabling Packet Generation": there is a PSB+ only if software has cleared the byte count.
void TraceUnit::Start(std::uint64_t ip) {
  output_.Start(control_.topa());
  packets_.Start();
  packets_enabled_ = false;
  ReadContext();
  filter_enabled_ = InRange(RangeUse::kFilter, ip).value_or(true);
  if (packets_.bytes_since_psb() == 0) {
    Synchronize(ip);
  } else {
    packets_.Resume();
  }
  if (traces_this_context() && filter_enabled_ && control_.branches()) EnablePackets(ip);
}

// "Disabling Packet Generation".
void TraceUnit::Stop(std::uint64_t ip) {
  if (running() && packets_enabled_) DisablePackets({Kind::kInterrupt, ip}, std::nullopt);
  packets_enabled_ = false;
  if (packets_.overflowing()) EndOverflow(ip);
  output_.Finish();
}

// "Filtering by Current Privilege Level (CPL)".
void TraceUnit::ReadContext() {
  context_enabled_ = vcpu_.state().cpl() == 0 ? control_.kernel() : control_.user();
}

void TraceUnit::Trace(const Executed& branch, std::uint64_t to) {
  if (branch.kind != Kind::kConditional || to != branch.next) {
    TraceTaken(branch, to);
    if (settings_.overflow_period != 0 || packets_.overflowing()) CountTowardsOverflow(to);
  } else if (packets_enabled_) {
    packets_.Outcome(false);
  }
  if (packets_.bytes_since_psb() >= control_.bytes_per_psb()) Synchronize(to);
}

// Address ranges are judged only at the targets of taken branches.
void TraceUnit::TraceTaken(const Executed& branch, std::uint64_t to) {
  if (branch.kind >= Kind::kFar) ReadContext();
  filter_enabled_ = InRange(RangeUse::kFilter, to).value_or(true);
  const bool stop = context_enabled_ && InRange(RangeUse::kStop, to).value_or(false);
  const bool wanted = context_enabled_ && filter_enabled_ && control_.branches() && !stop;
  if (wanted && packets_enabled_) {
    PutBranch(branch, to);
  } else if (wanted) {
    EnablePackets(to);
  } else if (packets_enabled_) {
    DisablePackets(branch, context_enabled_ ? std::optional(to) : std::nullopt);
  }
  if (stop) {
    packets_.TraceStop();
    output_.set_stopped(true);
  }
}

void TraceUnit::PutBranch(const Executed& branch, std::uint64_t to) {
  path_.Add(vcpu_.index(), {branch.ip, to});
  switch (branch.kind) {
    case Kind::kConditional:
      return packets_.Outcome(true);
    case Kind::kJump:
      return;
    case Kind::kCall:  // One to the next instruction only reads RIP, and has no return.
      if (to != branch.next) returns_.Push(branch.next);
      return;
    case Kind::kIndirectCall:
      returns_.Push(branch.next);
      [[fallthrough]];
    case Kind::kIndirectJump:
      return packets_.IndirectBranch(to);
    case Kind::kReturn:
      if (returns_.Pop() == to && control_.compresses_returns()) return packets_.Outcome(true);
      [[fallthrough]];
    default:
      packets_.Transfer(PlaceAt(to), InterruptedIp(branch));
  }
}

void TraceUnit::EnablePackets(std::uint64_t ip) {
  path_.Add(vcpu_.index(), {0, ip});
  packets_.Enable(PlaceAt(ip));
  packets_enabled_ = true;
  returns_.Clear();
}

void TraceUnit::DisablePackets(const Executed& branch, std::optional<std::uint64_t> to) {
  path_.Add(vcpu_.index(), {branch.ip, to.value_or(0)});
  packets_.Disable(to, InterruptedIp(branch));
  packets_enabled_ = false;
}

// "Decoder Synchronization (PSB+)".
void TraceUnit::Synchronize(std::uint64_t ip) {
  std::optional<std::uint64_t> cr3;
  if (context_enabled_ && control_.kernel()) cr3 = vcpu_.state().control_registers[3];
  packets_.Synchronize(cr3, TracedPlaceAt(ip));
  returns_.Clear();
}

void TraceUnit::CountTowardsOverflow(std::uint64_t ip) {
  if (!packets_enabled_) return;
  ++branches_since_overflow_;
  if (branches_since_overflow_ >= settings_.overflow_period + settings_.overflow_length &&
      packets_.overflowing()) {
    EndOverflow(ip);
  } else if (branches_since_overflow_ >= settings_.overflow_period) {
    packets_.BeginOverflow();
  }
}

void TraceUnit::EndOverflow(std::uint64_t ip) {
  packets_.EndOverflow(TracedPlaceAt(ip));
  returns_.Clear();
  branches_since_overflow_ = 0;
}

}  // namespace auxreel::virtual_pt
