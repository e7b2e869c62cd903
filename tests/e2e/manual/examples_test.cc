// The examples of the README, of docs/ and of --help. docs/contributing.md has the rules.
#include <algorithm>
#include <filesystem>
#include <map>
#include <regex>

#include <gmock/gmock.h>

#include "base/file.h"
#include "base/text.h"
#include "cli/command.h"
#include "recorder/options/daemon_options.h"
#include "tests/support/as_root.h"
#include "tests/support/daemon.h"

namespace auxreel::test {
namespace {

using ::testing::Contains;
using ::testing::HasSubstr;

struct Block {
  std::string language;
  std::string word;  // What follows the language: a file's name, or "needs-…".
  std::string text;

  [[nodiscard]] bool Runs() const { return language == "sh" && word.empty(); }
};

std::vector<std::string> Pages() {
  std::vector<std::string> pages{"README.md"};
  for (const auto& entry : std::filesystem::directory_iterator(SourcePath("docs"))) {
    if (entry.path().extension() == ".md") pages.push_back("docs" / entry.path().filename());
  }
  return pages;
}

std::string TextOf(const std::string& page) { return ReadFile(SourcePath(page)).value(); }

std::vector<Block> BlocksOf(const std::string& page) {
  std::vector<Block> blocks;
  bool inside = false;
  for (const std::string& line : Lines(TextOf(page))) {
    if (!line.starts_with("```")) {
      if (inside) blocks.back().text += line + '\n';
    } else if (!std::exchange(inside, !inside)) {
      const std::size_t space = std::min(line.find(' '), line.size());
      blocks.push_back({line.substr(3, space - 3), std::string(Trim(line.substr(space)))});
    }
  }
  return blocks;
}

// The first group of each match.
std::vector<std::string> Matches(const std::string& text, const std::string& pattern) {
  const std::regex expression(pattern);
  return {std::sregex_token_iterator(text.begin(), text.end(), expression, 1), {}};
}

Result<bool> Parse(std::span<const std::string> words) {
  if (words[0] == "auxreeld") return DaemonOptions().Declare().Parse(words.subspan(1));
  AUXREEL_ASSIGN(const CommandInfo info, FindCommand(words[1]));
  return ArgumentsOf(info, *info.make()).Parse(words.subspan(2));
}

// Has bash split the script into words, with no program to be found, and parses those of ours.
void ExpectAccepted(const std::string& script) {
  const TempDir dir;
  dir.Write("script", script);
  const Outcome outcome = Shell(fmt::format(R"(cd {}; bash -n script || exit; exec 3>&1 >/dev/null
      PATH=/nonexistent; pid=1
      command_not_found_handle() {{ [[ $1 != auxreel* ]] || (IFS=$'\t'; echo "$*" >&3); }}
      sudo() {{ "$@"; }}
      . ./script; true)",
                                            dir.path()));
  EXPECT_EQ(outcome.status, 0) << script << outcome.err;
  const std::vector<std::string> commands = Lines(outcome.out);
  EXPECT_EQ(commands.size(), Matches(script, R"((?:^|\n|\| |sudo )(auxreeld?) )").size()) << script;
  for (const std::string& command : commands) {
    const auto words = Split(command, '\t');
    const Result<bool> parsed = Parse(std::vector<std::string>(words.begin(), words.end()));
    EXPECT_TRUE(parsed) << command << '\n' << parsed.error().message;
  }
}

// Saves the blocks that name a file, and gives those that run.
std::vector<std::string> Unpack(const std::string& page, const TempDir& dir) {
  std::vector<std::string> scripts;
  for (const Block& block : BlocksOf(page)) {
    if (block.Runs()) scripts.push_back(block.text);
    if (block.language != "sh" && !block.word.empty()) dir.Write(block.word, block.text);
  }
  return scripts;
}

std::vector<std::string> PagesThatRun() {
  std::vector<std::string> pages = Pages();
  std::erase_if(pages,
                [](auto& page) { return std::ranges::none_of(BlocksOf(page), &Block::Runs); });
  return pages;
}

class Page : public ::testing::TestWithParam<std::string> {};

TEST_P(Page, ItsShellExamplesRun) {
  if (RanAgainAsRoot()) return;
  const TempDir dir;
  // An example that would change the host, and is not marked, must fail instead.
  std::string script = "set -ex; sudo() { [[ $1 == auxreel ]] && \"$@\"; }; ulimit -c 0\n" +
                       Unpack("docs/recipes.md", dir).front() +
                       "auxreel capture --emulate -- ./server 20\n";
  for (const std::string& block : Unpack(GetParam(), dir)) script += block;
  const Daemon daemon(dir, fmt::format("[recording.api]\nemulate = ['{}', '3']\nitrace = 'cre'\n"
                                       "start = 'on-subscribe'",
                                       dir / "server"));
  const Outcome outcome = daemon.Run("export HOME=$PWD; " + script);
  ASSERT_EQ(outcome.status, 0) << outcome.err;

  // What each recipe is for.
  if (GetParam() != "docs/recipes.md") return;
  for (const char* answer : {"This call of handle_request took", "reindex, 1 call against 0",
                             "innermost first:\n  lookup\n  handle_request\n",
                             "/server.c:", " server lookup reindex\n", "inlined callee: reindex"}) {
    EXPECT_THAT(outcome.out, HasSubstr(answer));
  }
  EXPECT_EQ(daemon.Run("gunzip <$HOSTNAME.pb.gz | grep -ac handle_request").status, 0);
}

INSTANTIATE_TEST_SUITE_P(Manual, Page, ::testing::ValuesIn(PagesThatRun()), [](const auto& page) {
  std::string name = std::filesystem::path(page.param).stem();
  std::ranges::replace(name, '-', '_');
  return name;
});

void CheckOtherBlocks(const std::string& page) {
  SCOPED_TRACE(page);
  const TempDir dir;
  const std::map<std::string, std::string> checkers{{"toml", "auxreeld --check-config --config "},
                                                    {"json", "jq -e 'type == \"object\"' "}};
  for (const Block& block : BlocksOf(page)) {
    if (block.language == "sh") {
      EXPECT_TRUE(block.Runs() || block.word.starts_with("needs-")) << block.word;
      if (!block.Runs()) ExpectAccepted(block.text);
    } else if (checkers.contains(block.language)) {
      const Outcome outcome = Shell(checkers.at(block.language) + dir.Write("block", block.text));
      EXPECT_EQ(outcome.status, 0) << block.text << outcome.err;
    } else {
      EXPECT_TRUE(block.language == "text" || !block.word.empty()) << "no rule for\n" << block.text;
    }
  }
}

void CheckLinks(const std::filesystem::path& page) {
  SCOPED_TRACE(page.string());
  EXPECT_TRUE(page == "README.md" || CountOf(TextOf("README.md"), "(" + page.string() + ")") > 0)
      << "the README does not list it";
  for (const std::string& link : Matches(TextOf(page), R"(\]\(([^):]+)\))")) {
    const std::size_t mark = std::min(link.find('#'), link.size());
    const std::string target = mark == 0 ? page : page.parent_path() / link.substr(0, mark);
    ASSERT_TRUE(std::filesystem::exists(SourcePath(target))) << link;
    if (mark == link.size()) continue;
    const std::string anchors =
        R"(sed -n '/^##* /{s///; s/[^-[:alnum:]_ ]//g; y/ /-/; s/.*/#\L&/p}' )";
    EXPECT_THAT(Lines(Shell(anchors + SourcePath(target)).out), Contains(link.substr(mark)))
        << link;
  }
}

TEST(Manual, TheExamplesThatCannotRunAreAccepted) {
  for (const std::string& page : Pages()) CheckOtherBlocks(page);
}

TEST(Manual, EveryLinkLeadsSomewhere) {
  for (const std::string& page : Pages()) CheckLinks(page);
}

TEST(Manual, TheCommandsForUsersOfOtherToolsAreAccepted) {
  const auto commands = Matches(TextOf("docs/from-perf.md"), "`(auxreel [^`]+)`");
  ASSERT_GT(commands.size(), 20);
  for (const std::string& command : commands) {
    ExpectAccepted(std::regex_replace(command, std::regex("PID"), "1"));
  }
}

TEST(Help, EachCommandHasAnExampleThatIsAcceptedAndAPlaceInTheManual) {
  const auto check = [](const Arguments& arguments) {
    EXPECT_THAT(TextOf("docs/commands.md"), HasSubstr('`' + arguments.name()));
    EXPECT_FALSE(arguments.examples().empty()) << arguments.name();
    const std::string help = Shell(arguments.name() + " --help").out;
    for (const Arguments::Sample& example : arguments.examples()) {
      EXPECT_THAT(example.command, HasSubstr(arguments.name()));
      EXPECT_THAT(help, HasSubstr(example.command));
      ExpectAccepted(example.command);
    }
  };
  for (const CommandInfo& info : Commands()) {
    if (!info.summary.empty()) check(ArgumentsOf(info, *info.make()));
  }
  check(DaemonOptions().Declare());
}

}  // namespace
}  // namespace auxreel::test
