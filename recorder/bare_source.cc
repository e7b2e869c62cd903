#include <fcntl.h>

#include <algorithm>

#include "base/file.h"
#include "base/text.h"
#include "decoder/pt/config.h"
#include "proto/perfdata/input.h"
#include "proto/record/sideband.h"
#include "recorder/input.h"

namespace auxreel {
namespace {

constexpr std::uint32_t kPmuType = PERF_TYPE_MAX;
constexpr std::size_t kMaxPipedBytes = std::size_t{1} << 30;

class BareSource final : public Source {
 public:
  explicit BareSource(Batch batch) : size_(batch.trace[0].bytes.size()), batch_(std::move(batch)) {}

  Result<std::optional<Batch>> Next() override { return std::exchange(batch_, std::nullopt); }
  void Stop() override {}
  [[nodiscard]] SourceStatus Status() const override { return {.bytes = {size_, size_}}; }

 private:
  std::uint64_t size_;
  std::optional<Batch> batch_;
};

Result<TraceBytes> TakeTrace(UniqueFd fd) {
  AUXREEL_ASSIGN(ByteInput input, ByteInput::Open(std::move(fd)));
  AUXREEL_TRY(input.Spool(kMaxPipedBytes));
  if (!input.damage().empty()) {
    return Fail("{}.\nUnpack what is left of it with `zstd -d`.", input.damage());
  }
  return TraceBytes(input.file(), 0, input.size());
}

Result<TraceBytes> OpenTrace(const std::string& path) {
  AUXREEL_ASSIGN(UniqueFd fd, path == "-" ? UniqueFd(dup(STDIN_FILENO)) : OpenFile(path, O_RDONLY));
  auto trace = TakeTrace(std::move(fd));
  if (!trace) return WithContext(trace.error(), path == "-" ? "standard input" : path);
  return trace;
}

// A bare buffer has no maps, so a range cannot be named by its file.
Result<> CheckFilters(std::string text) {
  const std::vector<pt::AddressFilter> filters = pt::ParseFilters(text);
  const auto is_sound = [](const pt::AddressFilter& filter) {
    return filter.size != 0 && filter.file.empty();
  };
  const std::string given = text;
  std::ranges::replace(text, ',', ' ');
  if (2 * filters.size() == Split(text, ' ').size() && std::ranges::all_of(filters, is_sound)) {
    return {};
  }
  return Fail(
      ErrorKind::kUsage,
      "--address-filter: '{}' is not a list of ranges of addresses.\n"
      "Write each as 'filter START/SIZE' or 'stop START/SIZE', such as 'filter 0x401000/0x200'.",
      given);
}

std::shared_ptr<const Session> BareSession(std::optional<CpuModel> cpu,
                                           const std::string& address_filter) {
  EventInfo event{.name = "intel_pt//", .instances = {{.id = 1, .buffer = 0, .tid = 0}}};
  event.attr.type = kPmuType;
  event.attr.config = pt_config::kPassThrough | pt_config::kBranch | pt_config::kPtwrite |
                      pt_config::kPowerEvents | pt_config::kEventTrace;
  event.attr.sample_type = PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_IDENTIFIER;
  event.attr.sample_period = 1;
  event.attr.sample_id_all = 1;

  auto session = std::make_shared<Session>();
  session->events.Add(std::move(event));
  session->pt = PtInfo{.pmu_type = kPmuType, .filter = address_filter, .has_event_trace = true};
  session->pmu_names[kPmuType] = "intel_pt";
  session->arch = "x86_64";
  if (cpu) {
    session->cpu_id = fmt::format("GenuineIntel,{},{},{}", cpu->family, cpu->model, cpu->stepping);
  }
  return session;
}

}  // namespace

Result<std::unique_ptr<Source>> OpenBareSource(const std::string& path, std::optional<CpuModel> cpu,
                                               const std::string& address_filter) {
  AUXREEL_TRY(CheckFilters(address_filter));
  AUXREEL_ASSIGN(TraceBytes trace, OpenTrace(path));
  const auto session = BareSession(cpu, address_filter);
  // Without a name, thread 0 would pass for the idle task.
  Bytes records;
  AppendSideband(
      session->events[0].attr,
      {.body = CommRecord{.pid = 0, .tid = 0, .name = "raw"}, .id = {.pid = 0, .tid = 0}}, records);
  return std::make_unique<BareSource>(Batch{.session = session,
                                            .records = std::move(records),
                                            .trace = {{.tid = 0, .bytes = std::move(trace)}},
                                            .records_until = kEndOfTime,
                                            .trace_until = kEndOfTime});
}

}  // namespace auxreel
