#include "base/escape.h"

#include <gtest/gtest.h>

namespace auxreel {
namespace {

using namespace std::string_view_literals;

std::string By(void (*append)(std::string&, std::string_view), std::string_view text) {
  std::string out;
  append(out, text);
  return out;
}

TEST(Escape, WellFormedCharactersStay) {
  for (const auto append : {AppendXmlText, AppendTerminalText}) {
    EXPECT_EQ(By(append, "naïve 日本 🎞 a::b(c)"), "naïve 日本 🎞 a::b(c)");
  }
}

TEST(Escape, EachByteOfAnIllFormedCharacterIsReplaced) {
  EXPECT_EQ(By(AppendXmlText, "cut \xe6\x97"), "cut ��");
  EXPECT_EQ(By(AppendXmlText, "\xc0\xaf"), "��") << "too long";
  EXPECT_EQ(By(AppendXmlText, "\xed\xa0\x80"), "���") << "a surrogate";
  EXPECT_EQ(By(AppendXmlText, "\xf4\x90\x80\x80"), "����") << "past U+10FFFF";
  EXPECT_EQ(By(AppendXmlText, "\xe6x\xff"), "�x�");
}

TEST(Escape, Json) {
  EXPECT_EQ(By(AppendJsonString, "\"\\\n\0\033</script>\xff"sv),
            R"("\"\\\n\u0000\u001b\u003c/script>�")");
}

TEST(Escape, Xml) {
  EXPECT_EQ(By(AppendXmlText, "</text><a b=\"'\">&\033\xef\xbf\xbf"),
            "&lt;/text&gt;&lt;a b=&quot;&#39;&quot;&gt;&amp;��");
}

TEST(Escape, Terminal) {
  const std::string right_to_left{'\xe2', '\x80', '\xae'};
  EXPECT_EQ(TerminalText("\033[2J\n\x7f\xc2\x9b\xff" + right_to_left),
            R"(\x1b[2J\x0a\x7f\xc2\x9b\xff\xe2\x80\xae)");
}

TEST(Escape, PrometheusLabel) {
  EXPECT_EQ(By(AppendPrometheusLabel, "a\"} 1\n\\\r\xff"), R"("a\"} 1\n\\��")");
}

}  // namespace
}  // namespace auxreel
