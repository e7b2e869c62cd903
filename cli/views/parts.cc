#include "cli/views/parts.h"

#include <algorithm>

#include "base/file.h"
#include "cli/command.h"
#include "decoder/output/profiles/pprof.h"
#include "decoder/profile/arrange.h"
#include "decoder/profile/stack_collector.h"

namespace auxreel {
namespace {

// A perf.data lasts from its first event to its last, so a little lies between two in a row.
constexpr std::chrono::seconds kBetweenFiles{1};

Failure RefuseOffsets() {
  return Fail(ErrorKind::kUsage,
              "--from and --to count from the first event of one perf.data.\nFor profiles and for "
              "several files, use --since and --until.");
}

// The errors of a copy name the copy.
Failure NamingFile(const Error& error, const InputFile& file) {
  return file.recording.empty() ? Failure(error) : WithContext(error, file.Shown());
}

// Whether `error`, from opening a file for a view, is the file's fault. A file that the user has
// named and that is no recording at all is a mistake in the command.
bool IsBadFile(const Error& error, const InputFile& file, const LocalFile& local) {
  if (error.kind == ErrorKind::kDamaged) return true;
  return file.listed && error.kind == ErrorKind::kFailed && !OpenFileInput(local.path, {});
}

}  // namespace

Result<std::optional<LocalFile>> Parts::Open(const InputFile& file) const {
  if (file.recording.empty() && !IsStandardOutput(arguments_.output)) {
    AUXREEL_TRY(CheckNotInput(arguments_.output, file.name, arguments_.recording));
  }
  return OpenInputFile(file, Client(inputs_.socket));
}

// If so, its damage must not hide the others.
bool Parts::IsOneOfSeveral(const InputFile& file) const {
  return file.listed || inputs_.paths.size() > 1;
}

void Parts::NoteDamage(const Error& error) {
  ++damaged_;
  Notice(error.message);
}

Result<> Parts::UseRecording(const InputFile& file, std::string_view letters,
                             const std::function<Result<>(Recording&)>& use) {
  if ((arguments_.view.from || arguments_.view.to) &&
      (inputs_.paths.size() != 1 || inputs_.paths.front() != file.name)) {
    return RefuseOffsets();
  }
  AUXREEL_ASSIGN(const std::optional<LocalFile> local, Open(file));
  if (!local) return {};
  arguments_.file = local->path;
  Result<Playback> playback = arguments_.Open(letters);
  decoded_ = true;
  if (!playback) {
    const Failure failure = NamingFile(playback.error(), file);
    if (!IsOneOfSeveral(file) || !IsBadFile(playback.error(), file, *local)) return failure;
    if (file.newest) return {};
    ++files_;
    NoteDamage(failure.value());
    return {};
  }

  const auto watched = WatchClock(playback->input());
  std::optional<RecordedClock> clock = *watched;
  arguments_.view.window = {};
  if (inputs_.dated()) {
    if (!clock && file.written) clock = ReadClockOf(local->path);
    if (!clock && !file.written) {
      return Fail(ErrorKind::kUsage,
                  "--since and --until need the date of a recording before its events, and a pipe "
                  "does not tell it.\nSave it to a file, or use --from and --to.");
    }
    if (clock) {
      const PerfTime end = clock->TimeAt(inputs_.dates().end);
      if (end.ns == 0) return {};
      arguments_.view.window = {clock->TimeAt(inputs_.dates().start), {end.ns - 1}};
    } else if (inputs_.dates().Holds(*file.written)) {
      ++undated_;
    } else {
      return {};
    }
  }
  Analysis analysis = arguments_.Analyze(*playback);
  Recording recording{file, *playback, analysis,
                      [&] { return Play(file, *playback, analysis, *watched); }};
  return use(recording);
}

// `clock` may be filled in as the file is played.
Result<std::optional<Coverage>> Parts::Play(const InputFile& file, Playback& playback,
                                            Analysis& analysis,
                                            const std::optional<RecordedClock>& clock) {
  ++files_;
  if (const Result<> played = PlayThen(playback, analysis, [] { return Result<>(); }); !played) {
    const Failure failure = NamingFile(played.error(), file);
    if (played.error().kind != ErrorKind::kDamaged) return failure;
    if (!file.newest) NoteDamage(failure.value());
  }
  Coverage coverage = analysis.coverage();
  const TimeRange& range = analysis.range();
  if (inputs_.dated() && (coverage.last < range.from || coverage.first > range.to))
    return std::nullopt;

  // Without a reading of the clocks, its last event was when the file was written.
  const RecordedClock known =
      clock.value_or(RecordedClock{coverage.last, file.written.value_or(DateNow())});
  coverage.SetDates(
      {known.DateAt(range.Clamp(coverage.first)), known.DateAt(range.Clamp(coverage.last))});
  sum_.Add(coverage);
  sum_.Cover({coverage.dates->start - kBetweenFiles, coverage.dates->end + kBetweenFiles});
  return coverage;
}

Result<> Parts::ForEachRecording(std::string_view letters,
                                 const std::function<Result<>(Recording&)>& use) {
  return inputs_.ForEachFile(InputKinds::kEvents, [&](const InputFile& file) -> Result<> {
    if (!file.pprof) return UseRecording(file, letters, use);
    return Fail(ErrorKind::kUsage,
                "{} is a profile, which has sums and no single calls.\nName a perf.data; 'auxreel "
                "report' reads a profile.",
                file.Shown());
  });
}

bool Parts::Counts(const InputFile& file, const DateSpan& dates) {
  if (inputs_.dates().Holds(dates.start + dates.length() / 2)) return true;
  if (dates.Overlaps(inputs_.dates())) {
    sum_.Cover(dates);
    passed_over_.push_back(file);
  }
  return false;
}

Result<std::optional<StackProfile>> Parts::ReadProfile(const InputFile& file, bool check_dates) {
  const EventFilter& filter = arguments_.recording.filter;
  if (arguments_.view.from || arguments_.view.to) return RefuseOffsets();
  AUXREEL_TRY(Refuse({{"--pid", !filter.pids.empty()}, {"--tid", !filter.tids.empty()}},
                     "does not apply to a profile, which knows threads by name.\nUse --comm."));
  if (check_dates && file.dates && !Counts(file, *file.dates)) return std::nullopt;

  AUXREEL_ASSIGN(const std::optional<LocalFile> local, Open(file));
  if (!local) return std::nullopt;
  Result<StackProfile> profile =
      ReadFile(local->path, kMaxPprofBytes).and_then([&](const std::string& bytes) {
        return ReadPprof(bytes).map_error(
            [&](const Error& error) { return WithContext(error, file.Shown()).value(); });
      });
  if (!profile) {
    if (!IsOneOfSeveral(file)) return Fail("{}", profile.error().message);
    if (profile.error().errnum == ENOENT) return std::nullopt;  // It has just made room.
    ++files_;
    NoteDamage(profile.error());
    return std::nullopt;
  }
  if (check_dates && !file.dates && !Counts(file, *profile->coverage.dates)) return std::nullopt;
  ++files_;
  sum_.Add(profile->coverage);
  return *std::move(profile);
}

Result<> Parts::ForEachProfile(
    FrameDetail detail, bool at_least_one,
    const std::function<Result<>(StackProfile, const CopyOptions&)>& use) {
  const CopyOptions selection{detail, arguments_.view.inlined, arguments_.view.srcline,
                              arguments_.recording.filter};
  const auto collect = [&](Recording& recording) -> Result<> {
    auto& collector = recording.analysis.Add<StackCollector>(detail);
    AUXREEL_ASSIGN(const std::optional<Coverage> coverage, recording.play());
    if (!coverage) return {};
    StackProfile profile = collector.Take();
    profile.coverage.SetDates(*coverage->dates);
    tree_limit_ |= profile.coverage.tree_limit;
    return use(std::move(profile), {detail});
  };
  const auto read = [&](const InputFile& file, bool check_dates) -> Result<> {
    AUXREEL_ASSIGN(auto profile, ReadProfile(file, check_dates));
    return profile ? use(*std::move(profile), selection) : Result<>();
  };
  AUXREEL_TRY(inputs_.ForEachFile(InputKinds::kEventsOrProfiles, [&](const InputFile& file) {
    return file.pprof ? read(file, /*check_dates=*/true) : UseRecording(file, kViewItrace, collect);
  }));
  if (!at_least_one || !empty()) return {};
  for (const InputFile& file : passed_over_) AUXREEL_TRY(read(file, /*check_dates=*/false));
  return {};
}

Result<StackProfile> Parts::Sum(FrameDetail detail, bool at_least_one) {
  ProfileBuilder builder;
  bool first = true;
  const bool alone = inputs_.IsOneRecording();
  StackProfile only;
  AUXREEL_TRY(
      ForEachProfile(detail, at_least_one, [&](StackProfile part, const CopyOptions& options) {
        if (alone) {
          only = std::move(part);
          return Result<>();
        }
        builder.profile().TakeOrigin(part.host, part.labels, std::exchange(first, false));
        return ProfileCopier(part, builder, options).CopyCosts();
      }));
  if (alone) return only;
  tree_limit_ |= builder.hit_limit();
  builder.profile().coverage = coverage();
  return std::move(builder.profile());
}

Coverage Parts::coverage() const {
  DateSpan asked = inputs_.dates();
  const Date now = DateNow();
  if (inputs_.dated() && asked.start < now) asked.end = std::min(asked.end, now);
  Coverage coverage = sum_.Total(asked);
  if (asked.start >= now && empty()) {
    coverage.notes.push_back(fmt::format("No data: {} is in the future.", FormatDate(asked.start)));
  }
  coverage.tree_limit |= tree_limit_;
  if (undated_ > 0) {
    coverage.notes.push_back(
        fmt::format("No reading of the wall clock is in {}. Such a file counts whole, at the time "
                    "that it was written.",
                    Counted(undated_, "file")));
  }
  if (damaged_ > 0) {
    coverage.notes.push_back(
        fmt::format("Cut short or damaged: {} of {}.", damaged_, Counted(files_, "file")));
  }
  return coverage;
}

Result<> Parts::outcome() const {
  if (damaged_ == 0) return {};
  return Fail(ErrorKind::kDamaged, "{} could not be read whole.", Counted(damaged_, "file"));
}

Result<> Parts::NoEvents() {
  return Fail(
      "no file of events is in range, and this view needs single calls.\nThe daemon keeps such "
      "files with `rotate` or `when`; 'auxreel report' reads its profiles.");
}

Result<> RefuseDecoding(const ViewArguments& arguments) {
  const RecordingSpec& spec = arguments.recording;
  return Refuse(
      {{"--itrace", spec.decode.itrace.has_value()},
       {"--jobs", spec.decode.jobs.has_value()},
       {"--symfs", !spec.decode.symfs.empty()},
       {"--raw", spec.bare.raw},
       {"--image", !spec.bare.images.empty()},
       {"--cpu-model", spec.bare.cpu_model.has_value()},
       {"--address-filter", !spec.bare.address_filter.empty()}},
      "says how to read a perf.data, and a profile is decoded and named already.\nLeave it out.");
}

Result<> CheckWeight(const StackProfile& profile, Weight weight) {
  const auto weighed = [&](const StackProfile::Event& event) { return HasWeight(event, weight); };
  if (std::ranges::all_of(profile.events, &StackProfile::Event::empty) ||
      std::ranges::any_of(profile.events, weighed)) {
    return {};
  }
  if (weight == Weight::kInstructions) {
    return Fail(
        ErrorKind::kUsage,
        "--cost instructions needs a trace whose instructions were counted, and these profiles "
        "have none.\n"
        "Export them with --cost instructions, or give their recording cost = \"instructions\".");
  }
  return Fail(ErrorKind::kUsage,
              "--cost wall needs a trace with times: samples are taken only while a thread runs.\n"
              "Leave it out.");
}

Result<> WriteSum(ViewArguments& arguments, const ProfileWriter& write) {
  AUXREEL_TRY(CheckWritable(arguments.output));
  Parts parts(arguments);
  AUXREEL_ASSIGN(const StackProfile sum, parts.Sum(FrameDetail::kNames));
  if (!parts.decoded()) AUXREEL_TRY(RefuseDecoding(arguments));
  AUXREEL_TRY(CheckWeight(sum, arguments.weight));
  RoutineStore routines;
  const std::vector<Profile> profiles = ArrangeProfiles(sum, arguments.weight, routines);
  return WriteOutput(arguments.output, [&](ByteSink& sink) {
    return write(profiles, sum.coverage, sink).and_then([&] { return parts.outcome(); });
  });
}

}  // namespace auxreel
