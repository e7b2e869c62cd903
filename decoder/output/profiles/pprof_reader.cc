#include <algorithm>
#include <array>
#include <ranges>
#include <unordered_map>

#include <protozero/pbf_reader.hpp>

#include "base/escape.h"
#include "decoder/output/profiles/gzip.h"
#include "decoder/output/profiles/pprof.h"
#include "decoder/output/profiles/pprof_fields.h"
#include "decoder/profile/coverage_sum.h"

namespace auxreel {
namespace {

using protozero::data_view;
using protozero::pbf_reader;
using protozero::pbf_wire_type;

// Stacks in another order than ours share fewer nodes.
constexpr std::size_t kMaxReadNodes = 1 << 24;
constexpr std::size_t kMaxSampleTypes = 1024;

// protozero reports bad bytes by exceptions, so our own checks do too.
struct BadPprof : protozero::exception {};

void Require(bool condition) {
  if (!condition) throw BadPprof();
}

data_view BytesOfField(pbf_reader& in) {
  Require(in.wire_type() == pbf_wire_type::length_delimited);
  return in.get_view();
}

// A repeated field may be packed or not.
void AppendNumbers(pbf_reader& in, std::vector<std::uint64_t>& out) {
  if (in.wire_type() == pbf_wire_type::varint) return out.push_back(in.get_uint64());
  const data_view bytes = BytesOfField(in);
  const char* const end = bytes.data() + bytes.size();
  for (const char* at = bytes.data(); at != end;) out.push_back(protozero::decode_varint(&at, end));
}

// The numbers of a small message, by field.
using PprofNumbers = std::array<std::uint64_t, 16>;

PprofNumbers NumbersIn(data_view message) {
  PprofNumbers numbers{};
  for (pbf_reader in(message); in.next();) {
    if (in.wire_type() == pbf_wire_type::varint && in.tag() < numbers.size()) {
      const unsigned field = in.tag();
      numbers[field] = in.get_uint64();
    } else {
      in.skip();
    }
  }
  return numbers;
}

// From the ids of one table to its indexes, which as a rule are the same.
class PprofIds {
 public:
  void Add(std::uint64_t id) {
    Require(id != 0);
    if (others_.empty() && id == same_ + 1) {
      ++same_;
    } else {
      Require(id > same_ && others_.try_emplace(id, same_ + others_.size() + 1).second);
    }
  }

  [[nodiscard]] StackProfile::Index Find(std::uint64_t id) const {
    if (id <= same_) return static_cast<StackProfile::Index>(id);
    const auto found = others_.find(id);
    Require(found != others_.end());
    return static_cast<StackProfile::Index>(found->second);
  }

 private:
  std::uint64_t same_ = 0;
  std::unordered_map<std::uint64_t, std::uint64_t> others_;
};

// Checks every index. It leaves in what the file lists twice, which a ProfileCopier merges.
class PprofReader {
 public:
  using Index = StackProfile::Index;

  explicit PprofReader(std::string_view bytes) : bytes_(bytes.data(), bytes.size()) {}

  Result<StackProfile> Read() {
    ReadStringsAndComments();
    Each(pprof::kMapping, [&](data_view message) { AddMapping(NumbersIn(message)); });
    Each(pprof::kFunction, [&](data_view message) { AddFunction(NumbersIn(message)); });
    Each(pprof::kLocation, [&](data_view message) { AddLocation(message); });
    AUXREEL_TRY(ReadSampleTypes());
    for (const data_view sample : fields_[pprof::kSample]) AUXREEL_TRY(AddSample(sample));
    ReadOwnComments();
    return std::move(profile_);
  }

 private:
  void Each(unsigned field, auto visit) const { std::ranges::for_each(fields_[field], visit); }

  [[nodiscard]] Index String(std::uint64_t index) const {
    Require(index < string_count_);
    return profile_.strings[index].empty() ? 0 : static_cast<Index>(index);
  }
  [[nodiscard]] const std::string& Text(std::uint64_t index) const {
    return profile_.strings[String(index)];
  }
  Index AddString(std::string text) {
    profile_.strings.push_back(std::move(text));
    return static_cast<Index>(profile_.strings.size() - 1);
  }

  void ReadStringsAndComments() {
    profile_.strings.clear();
    for (pbf_reader in(bytes_); in.next();) {
      const unsigned field = in.tag();
      if (field == pprof::kString) {
        profile_.strings.push_back(BytesOfField(in).to_string());
      } else if (field == pprof::kComment) {
        AppendNumbers(in, comments_);
      } else if (field < fields_.size()) {
        fields_[field].push_back(BytesOfField(in));
      } else if (field < numbers_.size() && in.wire_type() == pbf_wire_type::varint) {
        numbers_[field] = in.get_uint64();
      } else {
        in.skip();
      }
    }
    string_count_ = profile_.strings.size();
    Require(string_count_ > 0 && profile_.strings.front().empty());
    unknown_ = AddString("[unknown]");
  }

  void AddMapping(const PprofNumbers& numbers) {
    mappings_.Add(numbers[pprof::kId]);
    profile_.mappings.push_back({numbers[pprof::kMappingStart], numbers[pprof::kMappingLimit],
                                 numbers[pprof::kMappingOffset],
                                 String(numbers[pprof::kMappingFile]),
                                 String(numbers[pprof::kMappingBuildId])});
  }

  void AddFunction(const PprofNumbers& numbers) {
    functions_.Add(numbers[pprof::kId]);
    const Index name = String(numbers[pprof::kFunctionName]);
    profile_.functions.push_back({name != 0 ? name : unknown_,
                                  String(numbers[pprof::kFunctionSystemName]),
                                  String(numbers[pprof::kFunctionFile])});
  }

  void AddLocation(data_view message) {
    const PprofNumbers numbers = NumbersIn(message);
    locations_.Add(numbers[pprof::kId]);
    const auto first = static_cast<Index>(profile_.lines.size());
    for (pbf_reader in(message); in.next(pprof::kLocationLine);) {
      const PprofNumbers line = NumbersIn(BytesOfField(in));
      const Index function = functions_.Find(line[pprof::kLineFunction]);
      if (function == 0) continue;
      profile_.lines.push_back({function, static_cast<std::uint32_t>(line[pprof::kLineNumber])});
    }
    if (profile_.lines.size() == first) {
      profile_.lines.push_back({static_cast<Index>(profile_.functions.size())});
      profile_.functions.push_back({unknown_});
    }
    profile_.locations.push_back({numbers[pprof::kLocationAddress],
                                  mappings_.Find(numbers[pprof::kLocationMapping]), first,
                                  static_cast<Index>(profile_.lines.size()) - first});
  }

  // The reverse of the writer's SampleTypesOf().
  Result<> ReadSampleTypes() {
    using Cost = StackProfile::Cost;
    Require(fields_[pprof::kSampleType].size() <= kMaxSampleTypes);
    std::vector<StackProfile::Event>& events = profile_.events;
    for (const data_view message : fields_[pprof::kSampleType]) {
      const PprofNumbers type = NumbersIn(message);
      const std::string& name = Text(type[pprof::kTypeName]);
      const bool timed = Text(type[pprof::kTypeUnit]) == "nanoseconds";
      const auto previous = types_.empty() ? nullptr : types_.back().value;
      if (previous == &Cost::count) {
        StackProfile::Event& event = events.back();
        event.name = event.traced ? "trace" : name;
        if (timed || event.traced)
          event.unit = timed ? CostUnit::kNanoseconds : CostUnit::kInstructions;
        types_.push_back({.event = events.size() - 1, .value = &Cost::self});
      } else if (previous == &Cost::self && events.back().traced && name == "wall") {
        types_.push_back({.event = events.size() - 1, .value = &Cost::wall});
      } else if (name.ends_with("calls") || name.ends_with("samples")) {
        events.push_back({.name = name, .traced = name.ends_with("calls")});
        types_.push_back({.event = events.size() - 1, .value = &Cost::count});
      } else {
        return Fail(
            "it is a profile of '{}', and not of samples or calls.\nOpen it with 'go tool "
            "pprof'.",
            TerminalText(name));
      }
    }
    Require(types_.empty() || types_.back().value != &Cost::count);
    return {};
  }

  Result<> AddSample(data_view message) {
    stack_.clear();
    values_.clear();
    Index thread = unknown_;
    for (pbf_reader in(message); in.next();) {
      if (in.tag() == pprof::kSampleLocations) {
        AppendNumbers(in, stack_);
      } else if (in.tag() == pprof::kSampleValues) {
        AppendNumbers(in, values_);
      } else if (in.tag() == pprof::kSampleLabel) {
        const PprofNumbers label = NumbersIn(BytesOfField(in));
        if (Text(label[pprof::kLabelKey]) == kThreadLabel)
          thread = String(label[pprof::kLabelText]);
      } else {
        in.skip();
      }
    }
    Require(values_.size() == types_.size());
    Descend(0, thread);
    std::size_t depth = 1;
    for (const std::uint64_t id : std::views::reverse(stack_)) {
      Require(id != 0);
      Descend(depth++, locations_.Find(id));
    }
    if (profile_.nodes.size() > kMaxReadNodes) {
      return Fail("its stacks have over {} frames.\nOpen it with 'go tool pprof'.", kMaxReadNodes);
    }
    for (std::size_t i = 0; i < values_.size(); ++i) {
      if (values_[i] == 0) continue;
      if (values_[i] > INT64_MAX) {
        return Fail("it has negative costs, as a difference does.\nCompare with 'auxreel diff'.");
      }
      StackProfile::Cost cost;
      cost.*types_[i].value = values_[i];
      profile_.events[types_[i].event].Add(path_[depth - 1], cost);
    }
    return {};
  }

  // Keeps as much of the previous sample's path as this one shares.
  void Descend(std::size_t depth, Index frame) {
    if (depth < path_.size() && profile_.nodes[path_[depth]].frame == frame) return;
    path_.resize(depth);
    profile_.nodes.push_back({path_.empty() ? 0 : path_.back(), frame});
    path_.push_back(static_cast<Index>(profile_.nodes.size() - 1));
  }

  // `go tool pprof -proto` merges files, and keeps the comment of each.
  void ReadOwnComments() {
    CoverageSum sum;
    for (const std::uint64_t comment : comments_) {
      const std::string_view text = Text(comment);
      if (!text.starts_with(pprof::kOwnComment)) continue;
      const Result<Value> own = ParseJson(text.substr(pprof::kOwnComment.size()));
      Require(own.has_value());
      ReadOrigin(*own, sum.empty());
      sum.Add(ParseCoverage((*own)["coverage"]));
    }
    profile_.coverage = sum.Total();
    if (sum.empty()) {
      profile_.coverage.notes.emplace_back("A profile does not say what its recording lost.");
      for (const StackProfile::Event& event : profile_.events) {
        for (const auto& cost : event.costs)
          profile_.coverage.samples += event.traced ? 0 : cost.count;
      }
    }
    if (profile_.coverage.dates) return;
    const std::uint64_t start = numbers_[pprof::kTime];
    const std::uint64_t length = numbers_[pprof::kDuration];
    Require(start <= INT64_MAX && length <= INT64_MAX - start);
    using std::chrono::nanoseconds;
    profile_.coverage.SetDates({Date(nanoseconds(start)), Date(nanoseconds(start + length))});
  }

  void ReadOrigin(const Value& own, bool first) {
    ProfileLabels labels;
    for (const Value& label : own["labels"].items) {
      Require(CheckLabel(label.key, label.text).has_value());
      labels[label.key] = label.text;
    }
    profile_.TakeOrigin(own["host"].text, labels, first);
    const std::vector<Value>& names = own["events"].items;
    if (names.size() != profile_.events.size()) return;
    for (std::size_t i = 0; i < names.size(); ++i) profile_.events[i].name = names[i].text;
  }

  const data_view bytes_;
  StackProfile profile_;
  std::array<std::vector<data_view>, pprof::kFunction + 1> fields_;
  PprofNumbers numbers_{};
  std::vector<std::uint64_t> comments_;
  std::size_t string_count_ = 0;  // The file's own.
  Index unknown_ = 0;
  PprofIds mappings_;
  PprofIds functions_;
  PprofIds locations_;
  std::vector<SampleType> types_;

  std::vector<std::uint64_t> stack_;
  std::vector<std::uint64_t> values_;
  std::vector<Index> path_;
};

}  // namespace

Result<StackProfile> ReadPprof(std::string_view bytes) {
  if (bytes.empty()) return Fail(ErrorKind::kDamaged, "it is empty.\nLeave it out.");
  const bool packed = bytes.starts_with(kGzipMagic);
  Result<std::string> unpacked;
  if (packed) {
    unpacked = Gunzip(bytes, kMaxPprofBytes);
    if (!unpacked)
      return Fail(unpacked.error().kind, "{}.\nLeave it out.", unpacked.error().message);
    bytes = *unpacked;
  }
  try {
    return PprofReader(bytes).Read();
  } catch (const protozero::exception&) {
    return Fail("it is not a pprof profile.\n{}",
                packed && bytes.starts_with("PERFILE2")
                    ? "It is a perf.data in gzip, so pipe it in: gzip -dc FILE | auxreel report -"
                    : "Leave it out.");
  }
}

}  // namespace auxreel
