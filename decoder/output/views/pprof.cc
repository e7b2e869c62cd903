#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <array>
#include <map>
#include <string>
#include <unordered_set>
#include <vector>

#include <protozero/pbf_writer.hpp>

#include "base/check.h"
#include "base/escape.h"
#include "decoder/output/views/formats.h"

namespace auxreel {
namespace {

using protozero::pbf_writer;

// The field numbers of profile.proto.
namespace profile_field {
enum : unsigned {
  kSampleType = 1,
  kSample = 2,
  kMapping = 3,
  kLocation = 4,
  kFunction = 5,
  kString = 6,
  kTime = 9,
  kDuration = 10,
  kPeriodType = 11,
  kPeriod = 12,
  kComment = 13,
  kDefaultSampleType = 14,
};
}
constexpr unsigned kId = 1;  // Of a mapping, a location and a function.
constexpr unsigned kTypeName = 1, kTypeUnit = 2;
constexpr unsigned kSampleLocations = 1, kSampleValues = 2, kSampleLabel = 3;
constexpr unsigned kLabelKey = 1, kLabelText = 2;
constexpr unsigned kMappingFile = 5, kMappingHasFunctions = 7;
constexpr unsigned kLocationMapping = 2, kLocationLine = 4, kLineFunction = 1;
constexpr unsigned kFunctionName = 2, kFunctionSystemName = 3;

class GzipSink final : public ByteSink {
 public:
  explicit GzipSink(ByteSink& next) : next_(next) {
    constexpr int kGzipWindow = MAX_WBITS + 16;
    AUXREEL_CHECK(deflateInit2(&stream_, Z_BEST_SPEED, Z_DEFLATED, kGzipWindow, MAX_MEM_LEVEL,
                               Z_DEFAULT_STRATEGY) == Z_OK);
  }
  GzipSink(const GzipSink&) = delete;
  GzipSink& operator=(const GzipSink&) = delete;
  ~GzipSink() override { deflateEnd(&stream_); }

  Result<> Write(ByteSpan bytes) override { return Deflate(bytes, Z_NO_FLUSH); }
  Result<> Finish() { return Deflate({}, Z_FINISH); }

 private:
  Result<> Deflate(ByteSpan bytes, int flush) {
    stream_.next_in = reinterpret_cast<const Bytef*>(bytes.data());
    stream_.avail_in = static_cast<uInt>(bytes.size());
    do {
      stream_.next_out = reinterpret_cast<Bytef*>(buffer_.data());
      stream_.avail_out = static_cast<uInt>(buffer_.size());
      deflate(&stream_, flush);
      AUXREEL_TRY(next_.Write(std::span(buffer_).first(buffer_.size() - stream_.avail_out)));
    } while (stream_.avail_out == 0);
    return {};
  }

  ByteSink& next_;
  z_stream stream_{};
  Bytes buffer_ = Bytes(64 << 10);
};

// Writes the fields of the one top-level message as they come, which protobuf allows in any order.
class PprofWriter {
 public:
  explicit PprofWriter(ByteSink& sink) : out_(sink) { String(""); }

  void Field(auto write) {
    std::string bytes;
    pbf_writer profile(bytes);
    write(profile);
    out_.buffer().Put(bytes);
    out_.AddedOther();
  }

  void Message(unsigned field, auto write) {
    Field([&](pbf_writer& profile) {
      pbf_writer message(profile, field);
      write(message);
    });
  }

  // Its index in the string table. `go tool pprof` prints these to a terminal.
  std::int64_t String(std::string_view text) {
    const auto [found, added] = strings_.try_emplace(TerminalText(text), std::ssize(strings_));
    if (added)
      Field([&](pbf_writer& out) { out.add_string(profile_field::kString, found->first); });
    return found->second;
  }

  void ValueType(unsigned field, std::string_view name, std::string_view unit) {
    Message(field, [&](pbf_writer& type) {
      type.add_int64(kTypeName, String(name));
      type.add_int64(kTypeUnit, String(unit));
    });
  }

  std::uint64_t Location(const Routine& routine) {
    const std::uint64_t id = routine.id + 1;
    if (!located_.insert(id).second) return id;
    Message(profile_field::kFunction, [&](pbf_writer& function) {
      function.add_uint64(kId, id);
      function.add_int64(kFunctionName, String(routine.name));
      if (routine.named()) {
        function.add_int64(kFunctionSystemName, String(routine.function->linkage_name));
      }
    });
    Message(profile_field::kLocation, [&](pbf_writer& location) {
      location.add_uint64(kId, id);
      location.add_uint64(kLocationMapping, Mapping(routine.dso()));
      pbf_writer(location, kLocationLine).add_uint64(kLineFunction, id);
    });
    return id;
  }

  std::uint64_t Mapping(std::string_view dso) {
    const auto [found, added] = mappings_.try_emplace(dso, mappings_.size() + 1);
    const std::uint64_t id = found->second;
    if (!added) return id;
    Message(profile_field::kMapping, [&](pbf_writer& mapping) {
      mapping.add_uint64(kId, id);
      mapping.add_int64(kMappingFile, String(dso));
      mapping.add_bool(kMappingHasFunctions, true);
    });
    return id;
  }

  Result<> Flush() { return out_.Flush(); }

 private:
  ChunkWriter out_;
  std::map<std::string, std::int64_t> strings_;
  std::map<std::string_view, std::uint64_t> mappings_;
  std::unordered_set<std::uint64_t> located_;
};

void WriteHeader(const Profile& profile, const Coverage& coverage, Weight weight,
                 std::chrono::system_clock::time_point ended, PprofWriter& out) {
  const bool timed = profile.spent_unit == CostUnit::kNanoseconds;
  const std::string_view unit = timed ? "nanoseconds" : "count";
  const std::string_view cost = timed            ? "cpu"
                                : profile.traced ? "instructions"
                                                 : std::string_view(profile.event);
  out.ValueType(profile_field::kSampleType, profile.count_name(), "count");
  out.ValueType(profile_field::kSampleType, cost, unit);
  if (profile.traced) out.ValueType(profile_field::kSampleType, "wall", unit);
  // Stores file a profile under its period's type. Our values are totals, so the period is 1.
  out.ValueType(profile_field::kPeriodType, cost, unit);
  const std::uint64_t duration = coverage.Offset(coverage.last);
  const auto end_ns = std::chrono::nanoseconds(ended.time_since_epoch()).count();
  const std::string_view shown = weight == Weight::kCount                    ? profile.count_name()
                                 : weight == Weight::kWall && profile.traced ? "wall"
                                                                             : cost;
  out.Field([&](pbf_writer& fields) {
    fields.add_int64(profile_field::kDefaultSampleType, out.String(shown));
    fields.add_uint64(profile_field::kTime, static_cast<std::uint64_t>(end_ns) - duration);
    fields.add_uint64(profile_field::kDuration, duration);
    fields.add_int64(profile_field::kPeriod, 1);
    for (const std::string& sentence : Sentences(coverage)) {
      fields.add_int64(profile_field::kComment, out.String(sentence));
    }
  });
}

}  // namespace

Result<> WritePprof(const Profile& profile, const Coverage& coverage, Weight weight,
                    std::chrono::system_clock::time_point ended, ByteSink& sink) {
  GzipSink gzip(sink);
  PprofWriter out(gzip);
  WriteHeader(profile, coverage, weight, ended, out);

  // The first mapping stands for the program.
  const auto program = std::ranges::find_if(profile.nodes, [](const Profile::Node& node) {
    return node.routine->dso().starts_with('/') &&
           node.routine->dso_name().find(".so") == std::string_view::npos;
  });
  if (program != profile.nodes.end()) out.Mapping(program->routine->dso());

  std::int64_t thread = 0;
  std::vector<std::uint64_t> path;
  for (const Profile::Node& node : profile.nodes) {
    if (node.depth == 0) {
      thread = out.String(node.routine->name);
      continue;
    }
    path.resize(node.depth - 1);
    path.push_back(out.Location(*node.routine));
    if (node.count == 0 && node.spent.sum() == 0) continue;
    const std::array values{node.count, node.spent[Activity::kRunning], node.spent.sum()};
    out.Message(profile_field::kSample, [&](pbf_writer& sample) {
      sample.add_packed_uint64(kSampleLocations, path.rbegin(), path.rend());
      sample.add_packed_uint64(kSampleValues, values.begin(),
                               values.end() - (profile.traced ? 0 : 1));
      pbf_writer label(sample, kSampleLabel);
      label.add_int64(kLabelKey, out.String("thread"));
      label.add_int64(kLabelText, thread);
    });
  }
  AUXREEL_TRY(out.Flush());
  return gzip.Finish();
}

}  // namespace auxreel
