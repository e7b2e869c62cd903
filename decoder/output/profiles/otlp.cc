#include "decoder/output/profiles/otlp.h"

#include <array>
#include <functional>
#include <map>

#include <fmt/ranges.h>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>

#include "base/escape.h"
#include "decoder/output/profiles/gzip.h"
#include "proto/version.h"

namespace auxreel {
namespace {

// The field numbers of profiles.proto and common.proto, by message.
namespace otlp {
constexpr unsigned kResourceProfiles = 1, kDictionary = 2;
constexpr unsigned kResource = 1, kScopeProfiles = 2, kResourceAttribute = 1;
constexpr unsigned kScope = 1, kProfile = 2, kScopeName = 1, kScopeVersion = 2;
constexpr unsigned kKey = 1, kValue = 2, kStringValue = 1;
constexpr unsigned kMapping = 1, kLocation = 2, kFunction = 3, kLink = 4, kString = 5;
constexpr unsigned kAttribute = 6, kStack = 7;
constexpr unsigned kSampleType = 1, kSample = 2, kTime = 3, kDuration = 4, kPeriodType = 5;
constexpr unsigned kPeriod = 6, kProfileId = 7, kProfileAttributes = 11;
constexpr unsigned kTypeName = 1, kTypeUnit = 2;
constexpr unsigned kSampleStack = 1, kSampleAttributes = 2, kSampleValues = 4;
constexpr unsigned kMappingStart = 1, kMappingLimit = 2, kMappingOffset = 3, kMappingFile = 4;
constexpr unsigned kMappingAttributes = 5;
constexpr unsigned kLocationMapping = 1, kLocationAddress = 2, kLocationLine = 3;
constexpr unsigned kLineFunction = 1, kLineNumber = 2;
constexpr unsigned kFunctionName = 1, kFunctionSystemName = 2, kFunctionFile = 3;
constexpr unsigned kStackLocations = 1;
constexpr unsigned kPartialSuccess = 1, kRejected = 1, kErrorMessage = 2, kStatusMessage = 2;
}  // namespace otlp

using protozero::pbf_writer;

// Protobuf strings must be UTF-8.
void AddStringValue(pbf_writer& pair, std::string_view text) {
  pbf_writer(pair, otlp::kValue).add_string(otlp::kStringValue, TerminalText(text));
}

void AddOne(pbf_writer& message, unsigned repeated_field, std::uint64_t value) {
  message.add_packed_uint64(repeated_field, &value, &value + 1);
}

// The tables of a StackProfile are the dictionary's as they stand.
class OtlpWriter {
 public:
  using Index = StackProfile::Index;

  OtlpWriter(const StackProfile& profile, std::span<const SampleType> types)
      : profile_(profile), types_(types) {
    for (const unsigned table : {otlp::kMapping, otlp::kLocation, otlp::kFunction, otlp::kLink,
                                 otlp::kAttribute, otlp::kStack}) {
      Entry(table, "");
    }
    for (const std::string& text : profile.strings) {
      strings_.try_emplace(TerminalText(text), string_count_++);
      Entry(otlp::kString, TerminalText(text));
    }
  }

  std::string Write() {
    WriteCode();
    std::string request;
    pbf_writer out(request);
    {
      pbf_writer resource_profiles(out, otlp::kResourceProfiles);
      WriteResource(pbf_writer(resource_profiles, otlp::kResource));
      WriteScope(pbf_writer(resource_profiles, otlp::kScopeProfiles));
    }
    out.add_message(otlp::kDictionary, dictionary_);
    return request;
  }

 private:
  void Entry(unsigned table, const std::string& bytes) {
    pbf_writer(dictionary_).add_bytes(table, bytes);
  }

  // `write` may add to other tables.
  void Entry(unsigned table, const std::function<void(pbf_writer&)>& write) {
    std::string bytes;
    pbf_writer entry(bytes);
    write(entry);
    Entry(table, bytes);
  }

  std::uint64_t String(std::string_view text) {
    const auto [found, added] = strings_.try_emplace(TerminalText(text), string_count_);
    if (added) {
      ++string_count_;
      Entry(otlp::kString, found->first);
    }
    return found->second;
  }

  std::uint64_t Attribute(std::string_view key, const std::string& value) {
    const auto [found, added] = attributes_.try_emplace({key, value}, attributes_.size() + 1);
    if (!added) return found->second;
    Entry(otlp::kAttribute, [&](pbf_writer& out) {
      out.add_uint64(otlp::kKey, String(key));
      AddStringValue(out, value);
    });
    return found->second;
  }

  void WriteCode() {
    for (const StackProfile::Mapping& mapping : std::span(profile_.mappings).subspan(1)) {
      Entry(otlp::kMapping, [&](pbf_writer& out) {
        out.add_uint64(otlp::kMappingStart, mapping.start);
        out.add_uint64(otlp::kMappingLimit, mapping.limit);
        out.add_uint64(otlp::kMappingOffset, mapping.offset);
        out.add_uint64(otlp::kMappingFile, mapping.file);
        if (mapping.build_id == 0) return;
        AddOne(out, otlp::kMappingAttributes,
               Attribute("process.executable.build_id.gnu", profile_.strings[mapping.build_id]));
      });
    }
    for (const StackProfile::Function& function : std::span(profile_.functions).subspan(1)) {
      Entry(otlp::kFunction, [&](pbf_writer& out) {
        out.add_uint64(otlp::kFunctionName, function.name);
        out.add_uint64(otlp::kFunctionSystemName, function.linkage_name);
        out.add_uint64(otlp::kFunctionFile, function.file);
      });
    }
    for (const StackProfile::Location& location : std::span(profile_.locations).subspan(1)) {
      Entry(otlp::kLocation, [&](pbf_writer& out) {
        out.add_uint64(otlp::kLocationMapping, location.mapping);
        out.add_uint64(otlp::kLocationAddress, location.address);
        for (const StackProfile::Line& line : profile_.LinesOf(location)) {
          pbf_writer entry(out, otlp::kLocationLine);
          entry.add_uint64(otlp::kLineFunction, line.function);
          entry.add_uint64(otlp::kLineNumber, line.number);
        }
      });
    }
  }

  void WriteResource(pbf_writer resource) const {
    for (const auto& [key, value] : profile_.labels) {
      pbf_writer pair(resource, otlp::kResourceAttribute);
      pair.add_string(otlp::kKey, key);
      AddStringValue(pair, value);
    }
  }

  void WriteScope(pbf_writer out) {
    {
      pbf_writer scope(out, otlp::kScope);
      scope.add_string(otlp::kScopeName, "auxreel");
      scope.add_string(otlp::kScopeVersion, std::string(Version()));
    }
    for (const SampleType& type : types_) WriteProfile(type, pbf_writer(out, otlp::kProfile));
  }

  void WriteProfile(const SampleType& type, pbf_writer out) {
    // The values are totals, so the period is 1 of their own type.
    for (const unsigned field : {otlp::kSampleType, otlp::kPeriodType}) {
      pbf_writer value_type(out, field);
      value_type.add_uint64(otlp::kTypeName, String(type.name));
      value_type.add_uint64(otlp::kTypeUnit, String(type.unit));
    }
    out.add_uint64(otlp::kPeriod, 1);
    const DateSpan dates = profile_.coverage.dates.value_or(DateSpan());
    const auto start = static_cast<std::uint64_t>(dates.start.time_since_epoch().count());
    out.add_fixed64(otlp::kTime, start);
    out.add_uint64(otlp::kDuration, static_cast<std::uint64_t>(dates.length().count()));

    // The same when it is sent again, so that a store can tell.
    const std::string series = fmt::format("{} {}", profile_.labels, type.name);
    const std::array<std::uint64_t, 2> id{start, std::hash<std::string>()(series)};
    out.add_bytes(otlp::kProfileId, reinterpret_cast<const char*>(id.data()), sizeof id);
    if (!profile_.coverage.losses.NothingLost()) {
      LossLedger losses = profile_.coverage.losses;
      losses.samples = profile_.coverage.samples;
      AddOne(out, otlp::kProfileAttributes, Attribute("auxreel.losses", DescribeSummary(losses)));
    }

    const StackProfile::Event& event = profile_.events[type.event];
    for (Index node = 1; node < event.costs.size(); ++node) {
      if (const std::uint64_t value = event.costs[node].*type.value; value != 0) {
        WriteSample(node, value, pbf_writer(out, otlp::kSample));
      }
    }
  }

  void WriteSample(Index node, std::uint64_t value, pbf_writer out) {
    std::vector<Index> stack;
    for (; !profile_.IsThread(node); node = profile_.nodes[node].parent) {
      stack.push_back(profile_.nodes[node].frame);
    }
    const auto [found, added] = stacks_.try_emplace(stack, stacks_.size());
    if (added) {
      Entry(otlp::kStack, [&](pbf_writer& entry) {
        entry.add_packed_uint32(otlp::kStackLocations, stack.begin(), stack.end());
      });
    }
    out.add_uint64(otlp::kSampleStack, found->second);
    AddOne(out, otlp::kSampleAttributes,
           Attribute("thread.name", profile_.strings[profile_.nodes[node].frame]));
    AddOne(out, otlp::kSampleValues, value);
  }

  const StackProfile& profile_;
  const std::span<const SampleType> types_;
  std::string dictionary_;
  std::uint64_t string_count_ = 0;
  std::map<std::string, std::uint64_t> strings_;
  std::map<std::pair<std::string_view, std::string>, std::uint64_t> attributes_;
  std::map<std::vector<Index>, std::uint64_t> stacks_{{{}, 0}};
};

}  // namespace

PackedProfile WriteOtlpRequest(const StackProfile& profile, std::span<const SampleType> types) {
  const std::string request = OtlpWriter(profile, types).Write();
  GzipWriter gzip(GzipWriter::Aim::kSmall);
  gzip.Write(request);
  return {gzip.Finish(), request.size()};
}

OtlpPartialSuccess ReadOtlpResponse(std::string_view body) try {
  using protozero::pbf_wire_type;
  OtlpPartialSuccess partial;
  protozero::pbf_reader response(body.data(), body.size());
  if (!response.next(otlp::kPartialSuccess, pbf_wire_type::length_delimited)) return partial;
  for (protozero::pbf_reader in = response.get_message(); in.next();) {
    if (in.tag() == otlp::kRejected && in.wire_type() == pbf_wire_type::varint) {
      partial.rejected = in.get_uint64();
    } else if (in.tag() == otlp::kErrorMessage &&
               in.wire_type() == pbf_wire_type::length_delimited) {
      partial.message = in.get_string();
    } else {
      in.skip();
    }
  }
  return partial;
} catch (const protozero::exception&) {
  return {.message = "its reply is not one of OTLP"};
}

std::string ReadOtlpStatus(std::string_view body) try {
  protozero::pbf_reader status(body.data(), body.size());
  return status.next(otlp::kStatusMessage, protozero::pbf_wire_type::length_delimited)
             ? status.get_string()
             : std::string(body);
} catch (const protozero::exception&) {
  return std::string(body);
}

}  // namespace auxreel
