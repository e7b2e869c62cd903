#include <algorithm>
#include <array>
#include <map>
#include <vector>

#include <protozero/pbf_writer.hpp>

#include "base/escape.h"
#include "decoder/output/profiles/gzip.h"
#include "decoder/output/profiles/pprof.h"
#include "decoder/output/profiles/pprof_fields.h"
#include "decoder/output/views/formats.h"

namespace auxreel {
namespace {

using protozero::pbf_writer;

constexpr std::size_t kPprofChunk = 256 << 10;
constexpr std::size_t kLongestIndex = 5;  // As a varint.

// gzip can take most of the time of an export, and a trace has many stacks.
GzipWriter::Aim AimFor(const StackProfile& profile) {
  const bool traced = std::ranges::any_of(profile.events, &StackProfile::Event::traced);
  const std::size_t many = traced ? 2000 : 20'000;
  return profile.nodes.size() > many ? GzipWriter::Aim::kFast : GzipWriter::Aim::kSmall;
}

// For each event its count, its cost, and a trace's wall time.
std::vector<SampleType> SampleTypesOf(const StackProfile& profile) {
  using Cost = StackProfile::Cost;
  std::vector<SampleType> types;
  for (std::size_t index = 0; index < profile.events.size(); ++index) {
    const StackProfile::Event& event = profile.events[index];
    const bool timed = event.unit == CostUnit::kNanoseconds;
    const std::string_view unit = timed ? "nanoseconds" : "count";
    std::string count = event.traced ? "calls" : "samples";
    std::string cost = timed ? "cpu" : (event.traced ? "instructions" : event.name);
    if (index > 0) {
      count = fmt::format("{}_{}", event.name, count);
      cost = event.name;
    }
    types.push_back({std::move(count), "count", index, &Cost::count});
    types.push_back({std::move(cost), unit, index, &Cost::self});
    if (event.traced && timed) types.push_back({"wall", unit, index, &Cost::wall});
  }
  return types;
}

std::string OwnComment(const StackProfile& profile) {
  const std::string line = JsonDocument(profile.coverage, [&](JsonWriter& json) {
    json.OpenList("events");
    for (const StackProfile::Event& event : profile.events) json.Text("", event.name);
    json.Close();
    json.Text("host", profile.host);
    json.OpenGroup("labels");
    for (const auto& [key, value] : profile.labels) {
      json.Key(key);
      json.Text("", value);
    }
    json.Close();
  });
  return fmt::format("{}{}", pprof::kOwnComment, Trim(line));
}

// Writes the fields of the one top-level message as they come, which protobuf allows in any order.
// An id is the index in the profile's table.
class PprofWriter {
 public:
  using Index = StackProfile::Index;

  PprofWriter(const StackProfile& profile, const PprofOptions& options)
      : profile_(profile),
        options_(options),
        types_(options.types.empty() ? SampleTypesOf(profile)
                                     : std::vector(options.types.begin(), options.types.end())),
        gzip_(AimFor(profile)) {}

  PackedProfile Write() {
    // `go tool pprof` prints these to a terminal.
    for (const std::string& text : profile_.strings) {
      Field([&](pbf_writer& out) { out.add_string(pprof::kString, TerminalText(text)); });
    }
    WriteHeader();
    WriteMappings();
    WriteFunctions();
    WriteLocations();
    WriteSamples();
    gzip_.Write(pending_);
    return {gzip_.Finish(), written_ + pending_.size()};
  }

 private:
  void Field(auto write) {
    {
      pbf_writer out(pending_);
      write(out);
    }
    if (pending_.size() < kPprofChunk) return;
    gzip_.Write(pending_);
    written_ += pending_.size();
    pending_.clear();
  }

  // `write` must not call String().
  void Message(unsigned field, auto write) {
    Field([&](pbf_writer& out) {
      pbf_writer message(out, field);
      write(message);
    });
  }

  // For text that is not the profile's own.
  std::uint64_t String(std::string_view text) {
    const auto [found, added] = added_strings_.try_emplace(
        TerminalText(text), profile_.strings.size() + added_strings_.size());
    if (added)
      Field([&, at = found](pbf_writer& out) { out.add_string(pprof::kString, at->first); });
    return found->second;
  }

  void Number(unsigned field, std::uint64_t value) {
    Field([&](pbf_writer& out) { out.add_uint64(field, value); });
  }

  void ValueType(unsigned field, const SampleType& type) {
    const std::array text{String(type.name), String(type.unit)};
    Message(field, [&](pbf_writer& out) {
      out.add_uint64(pprof::kTypeName, text[0]);
      out.add_uint64(pprof::kTypeUnit, text[1]);
    });
  }

  void WriteHeader() {
    for (const SampleType& type : types_) ValueType(pprof::kSampleType, type);
    if (!types_.empty()) {
      // Stores file a profile under its period's type. Our values are totals, so the period is 1.
      ValueType(pprof::kPeriodType, types_[1]);
      Number(pprof::kPeriod, 1);
      const bool wall =
          options_.shown == Weight::kWall && types_.size() > 2 && types_[2].name == "wall";
      const std::size_t shown = options_.shown == Weight::kCount ? 0 : (wall ? 2 : 1);
      Number(pprof::kDefaultSampleType, String(types_[shown].name));
    }
    const DateSpan dates = profile_.coverage.dates.value_or(DateSpan());
    Number(pprof::kTime, static_cast<std::uint64_t>(dates.start.time_since_epoch().count()));
    Number(pprof::kDuration, static_cast<std::uint64_t>(dates.length().count()));

    // The first sentence has the dates, which have their fields.
    const std::vector<std::string> sentences = Sentences(profile_.coverage);
    for (const std::string& text : std::span(sentences).subspan(profile_.coverage.dates ? 1 : 0)) {
      Number(pprof::kComment, String(text));
    }
    Number(pprof::kComment, String(OwnComment(profile_)));
  }

  void WriteMappings() {
    std::vector<Index> order;
    for (Index id = 1; id < profile_.mappings.size(); ++id) order.push_back(id);
    // The first mapping stands for the program.
    std::ranges::stable_partition(order, [&](Index id) {
      const std::string& path = profile_.strings[profile_.mappings[id].file];
      return path.starts_with('/') && FileName(path).find(".so") == std::string_view::npos;
    });
    for (const Index id : order) {
      const StackProfile::Mapping& mapping = profile_.mappings[id];
      Message(pprof::kMapping, [&](pbf_writer& out) {
        out.add_uint64(pprof::kId, id);
        out.add_uint64(pprof::kMappingStart, mapping.start);
        out.add_uint64(pprof::kMappingLimit, mapping.limit);
        out.add_uint64(pprof::kMappingOffset, mapping.offset);
        out.add_uint64(pprof::kMappingFile, mapping.file);
        out.add_uint64(pprof::kMappingBuildId, mapping.build_id);
        // Or else a viewer looks for them in whatever file has that path by then.
        for (const unsigned flag : {pprof::kMappingHasFunctions, pprof::kMappingHasFiles,
                                    pprof::kMappingHasLines, pprof::kMappingHasInlined}) {
          out.add_bool(flag, true);
        }
      });
    }
  }

  void WriteFunctions() {
    for (Index id = 1; id < profile_.functions.size(); ++id) {
      const StackProfile::Function& function = profile_.functions[id];
      Message(pprof::kFunction, [&](pbf_writer& out) {
        out.add_uint64(pprof::kId, id);
        out.add_uint64(pprof::kFunctionName, function.name);
        out.add_uint64(pprof::kFunctionSystemName, function.linkage_name);
        out.add_uint64(pprof::kFunctionFile, function.file);
      });
    }
  }

  void WriteLocations() {
    for (Index id = 1; id < profile_.locations.size(); ++id) {
      const StackProfile::Location& location = profile_.locations[id];
      Message(pprof::kLocation, [&](pbf_writer& out) {
        out.add_uint64(pprof::kId, id);
        out.add_uint64(pprof::kLocationMapping, location.mapping);
        out.add_uint64(pprof::kLocationAddress, location.address);
        for (const StackProfile::Line& line : profile_.LinesOf(location)) {
          pbf_writer entry(out, pprof::kLocationLine);
          entry.add_uint64(pprof::kLineFunction, line.function);
          if (line.number != 0) entry.add_uint64(pprof::kLineNumber, line.number);
        }
      });
    }
  }

  // The fields that all samples of one thread have.
  std::string EncodeLabels(Index thread_name) {
    std::string bytes;
    pbf_writer sample(bytes);
    const auto add = [&](std::uint64_t key, std::uint64_t text) {
      pbf_writer label(sample, pprof::kSampleLabel);
      label.add_uint64(pprof::kLabelKey, key);
      label.add_uint64(pprof::kLabelText, text);
    };
    add(String(kThreadLabel), thread_name);
    for (const auto& [key, value] : profile_.labels) {
      const std::uint64_t name = String(key);
      add(name, String(value));
    }
    return bytes;
  }

  void WriteSample(Index node, std::string_view stack, std::string_view labels) {
    values_.clear();
    for (const SampleType& type : types_) {
      values_.push_back(profile_.events[type.event].At(node).*type.value);
    }
    if (std::ranges::all_of(values_, [](std::uint64_t value) { return value == 0; })) return;
    sample_.clear();
    {
      pbf_writer out(sample_);
      out.add_packed_uint64(pprof::kSampleValues, values_.begin(), values_.end());
      out.add_bytes(pprof::kSampleLocations, stack.data(), stack.size());
    }
    sample_ += labels;
    Field([&](pbf_writer& out) { out.add_message(pprof::kSample, sample_); });
  }

  // Depth first, so that each stack repeats most of the one before: that compresses best, and reads
  // fastest. A stack is listed leaf first, so its bytes grow towards the front of one buffer.
  void WriteSamples() {
    const std::vector<StackProfile::Node>& nodes = profile_.nodes;
    std::vector<Index> first_child(nodes.size());
    std::vector<Index> sibling(nodes.size());
    std::vector<Index> height(nodes.size());
    for (auto node = static_cast<Index>(nodes.size() - 1); node > 0; --node) {
      const Index parent = nodes[node].parent;
      sibling[node] = std::exchange(first_child[parent], node);
      height[parent] = std::max(height[parent], height[node] + 1);
    }
    std::string stack(height[0] * kLongestIndex, '\0');
    std::string labels;
    std::vector<std::pair<Index, std::size_t>> pending;  // With where the callers' bytes start.
    for (pending.emplace_back(first_child[0], stack.size()); !pending.empty();) {
      auto [node, start] = pending.back();
      pending.pop_back();
      if (node == 0) continue;
      pending.emplace_back(sibling[node], start);
      if (profile_.IsThread(node)) {
        labels = EncodeLabels(nodes[node].frame);
      } else {
        start -= static_cast<std::size_t>(protozero::length_of_varint(nodes[node].frame));
        protozero::add_varint_to_buffer(&stack[start], nodes[node].frame);
      }
      WriteSample(node, std::string_view(stack).substr(start), labels);
      pending.emplace_back(first_child[node], start);
    }
  }

  const StackProfile& profile_;
  const PprofOptions options_;
  const std::vector<SampleType> types_;
  GzipWriter gzip_;
  std::string pending_;
  std::size_t written_ = 0;
  std::map<std::string, std::uint64_t> added_strings_;
  std::vector<std::uint64_t> values_;
  std::string sample_;
};

}  // namespace

PackedProfile WritePprof(const StackProfile& profile, const PprofOptions& options) {
  return PprofWriter(profile, options).Write();
}

}  // namespace auxreel
