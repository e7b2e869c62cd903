#include <fcntl.h>

#include <algorithm>
#include <filesystem>

#include "base/file.h"
#include "cli/command.h"
#include "proto/version.h"
#include "recorder/options/daemon_options.h"

namespace auxreel {
namespace {

std::string Roff(std::string_view text) {
  std::string out = "\\&";
  for (const char letter : text) {
    out += letter == '-'    ? "\\-"
           : letter == '\\' ? "\\e"
           : letter == '\'' ? "\\(aq"
                            : std::string(1, letter);
  }
  return out;
}

std::string PageName(const Arguments& arguments) {
  std::string name = arguments.name();
  std::ranges::replace(name, ' ', '-');
  return name;
}

std::string Heading(const std::string& name, int section, std::string_view summary,
                    const std::string& usage) {
  return fmt::format(".TH {0} {1} \"\" \"auxreel {2}\"\n.SH NAME\n{0} \\- {3}\n.SH SYNOPSIS\n{4}\n",
                     name, section, Version(), Roff(summary), Roff(usage));
}

constexpr std::string_view kSeeAlso =
    ".SH SEE ALSO\n.BR auxreel (1),\n.BR auxreeld (8),\nand the manual in "
    "/usr/share/doc/auxreel.\n";

std::string ManPage(const Arguments& arguments, int section) {
  std::string page = Heading(PageName(arguments), section, arguments.summary(), arguments.Usage());
  if (!arguments.description().empty()) page += ".SH DESCRIPTION\n";
  for (const std::string& paragraph : arguments.description()) page += Roff(paragraph) + "\n\n";
  page += ".SH OPTIONS\n";
  std::string_view group = "Options";
  for (const Option& option : arguments.options()) {
    if (option.group != group) page += fmt::format(".SS {}\n", group = option.group);
    page += fmt::format(".TP\n\\fB{}\\fR\n{}\n", Roff(option.Spelling()), Roff(option.help));
  }
  page += ".SH EXAMPLES\n";
  for (const Arguments::Sample& example : arguments.examples()) {
    page += fmt::format(".TP\n\\fB{}\\fR\n{}\n", Roff(example.command), Roff(example.meaning));
  }
  return page.append(kSeeAlso);
}

// The body of a `case` branch that sets the shell variables `options` and `choices`.
std::string CompletionOf(const Arguments& arguments) {
  std::string options = "--help";
  std::string choices;
  for (const Option& option : arguments.options()) {
    if (option.positional()) continue;
    const std::string name = option.LongName();
    options += fmt::format(" {}", name);
    if (option.value.find('|') != std::string::npos) {
      choices += fmt::format("[[ $previous == {} ]] && choices='{}'; ", name, option.value);
    }
  }
  return fmt::format("{}options='{}' ;;\n", choices, options);
}

std::string CompletionScript(const std::string& commands, const std::string& branches) {
  return fmt::format(R"sh(# Completion for auxreel and auxreeld. Written by 'auxreel manual'.
_auxreel() {{
  local current=${{COMP_WORDS[COMP_CWORD]}} previous=${{COMP_WORDS[COMP_CWORD-1]}}
  local command=${{COMP_WORDS[1]}} options='' choices=''
  [[ ${{COMP_WORDS[0]}} == *auxreeld ]] && command=auxreeld
  case $command in
{}  esac
  if [[ $command != auxreeld && ($COMP_CWORD == 1 || $command == help) ]]; then
    choices='{}'
  elif [[ $current == -* ]]; then
    choices=$options
  fi
  mapfile -t COMPREPLY < <(compgen -W "${{choices//|/ }}" -- "$current")
}}
complete -o default -F _auxreel auxreel auxreeld
)sh",
                     branches, commands);
}

class ManualCommand final : public Command {
 public:
  void Declare(Arguments& arguments) override {
    arguments.Positional("DIR", folder_, "where to write the man pages and the shell completion");
    arguments.Example("auxreel manual /usr/local/share", "What installing does.");
  }

  Result<int> Run() override {
    std::string index =
        Heading("auxreel", 1, "record perf events and Intel PT, and decode them live",
                "auxreel COMMAND [OPTIONS]") +
        ".SH COMMANDS\n";
    std::string commands;
    std::string branches;
    for (const CommandInfo& info : Commands()) {
      if (info.summary.empty()) continue;
      const std::unique_ptr<Command> command = info.make();
      const Arguments arguments = ArgumentsOf(info, *command);
      AUXREEL_TRY(Save("man/man1", PageName(arguments) + ".1", ManPage(arguments, 1)));
      index += fmt::format(".TP\n.BR auxreel\\-{} (1)\n{}\n", info.name, Roff(info.summary));
      commands += fmt::format("{} ", info.name);
      branches += fmt::format("    {}) {}", info.name, CompletionOf(arguments));
    }
    index +=
        ".SH EXIT STATUS\n0 done; 1 failed; 2 wrong usage; 3 the input was cut short or damaged, "
        "and all that could be read was written.\n"
        ".SH ENVIRONMENT\n.TP\n.B AUXREEL_SOCKET\nThe daemon's socket.\n";
    AUXREEL_TRY(Save("man/man1", "auxreel.1", index.append(kSeeAlso)));

    DaemonOptions daemon;
    const Arguments arguments = daemon.Declare();
    AUXREEL_TRY(Save("man/man8", "auxreeld.8", ManPage(arguments, 8)));
    branches += "    auxreeld) " + CompletionOf(arguments);
    for (const char* name : {"auxreel", "auxreeld"}) {
      AUXREEL_TRY(Save("bash-completion/completions", name, CompletionScript(commands, branches)));
    }
    return 0;
  }

 private:
  Result<> Save(std::string_view subfolder, std::string_view name, const std::string& text) const {
    const std::filesystem::path folder = std::filesystem::path(folder_) / subfolder;
    std::error_code left_to_open;
    std::filesystem::create_directories(folder, left_to_open);
    AUXREEL_ASSIGN(const UniqueFd file,
                   OpenFile(folder / name, O_WRONLY | O_CREAT | O_TRUNC, 0644));
    return WriteAll(file.get(), AsBytes(text));
  }

  std::string folder_;
};

}  // namespace

std::unique_ptr<Command> MakeManualCommand() { return std::make_unique<ManualCommand>(); }

}  // namespace auxreel
