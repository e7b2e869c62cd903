// The one file that compiles CLI11.
#include <unistd.h>

#include <algorithm>
#include <map>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

#include "base/file.h"
#include "recorder/options/arguments.h"

namespace auxreel {
namespace {

// It takes no '|' in a name.
std::string NameForCli11(const Option& positional) {
  return positional.names.substr(0, positional.names.find('|'));
}

CLI::Option* Declare(CLI::App& app, const Option& option) {
  if (option.positional()) {
    CLI::Option* declared = app.add_option(NameForCli11(option));
    if (!option.repeats) return declared;
    return declared->expected(0, -1)->allow_extra_args()->multi_option_policy(
        CLI::MultiOptionPolicy::TakeAll);
  }
  CLI::Option* declared =
      option.value.empty() ? app.add_flag(option.names) : app.add_option(option.names);
  if (option.value_optional) declared->expected(0, 1);
  return declared->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
}

}  // namespace

Result<bool> Arguments::Parse(std::span<const std::string> words) const {
  struct Use {
    const Option* option;
    std::size_t count = 0;
  };
  CLI::App app;
  app.allow_extras()->prefix_command(trailing_ != nullptr);
  std::map<const CLI::Option*, Use> uses;
  for (const Option& option : options_) uses[Declare(app, option)] = {&option};

  const auto ours = trailing_ != nullptr ? std::ranges::find(words, "--") : words.end();
  try {
    app.parse(std::vector<std::string>(std::make_reverse_iterator(ours), words.rend()));
  } catch (const CLI::CallForHelp&) {
    AUXREEL_TRY(WriteAll(STDOUT_FILENO, AsBytes(Help())));
    return false;
  } catch (const CLI::ArgumentMismatch&) {
    return Fail(ErrorKind::kUsage, "'{}' needs a value.\nSee '{} --help'.", *(ours - 1), name_);
  } catch (const CLI::ParseError& error) {
    return Fail(ErrorKind::kUsage, "{}\nSee '{} --help'.", error.what(), name_);
  }

  std::vector<std::string> rest = app.remaining();
  if (trailing_ == nullptr) std::erase(rest, "--");
  if (!rest.empty() && (trailing_ == nullptr || rest[0].starts_with('-'))) {
    return Unexpected(rest[0]);
  }
  if (trailing_ != nullptr) {
    // The dashes are the command's own if it began before them.
    if (ours != words.end()) rest.insert(rest.end(), ours + (rest.empty() ? 1 : 0), words.end());
    *trailing_ = std::move(rest);
  }

  for (const CLI::Option* parsed : app.parse_order()) {
    if (!uses.contains(parsed)) continue;
    auto& [option, count] = uses[parsed];
    const std::string text = count < parsed->count() ? parsed->results()[count++] : "";
    if (auto set = option->set(text); !set) {
      return WithContext({set.error().message, ErrorKind::kUsage}, parsed->get_name());
    }
  }
  for (const auto& [parsed, use] : uses) {
    if (use.option->required && use.count == 0) {
      return Fail(ErrorKind::kUsage, "{} is missing.\nUsage: {}", use.option->names, Usage());
    }
  }
  return true;
}

}  // namespace auxreel
