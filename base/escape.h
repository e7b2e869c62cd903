// Names of threads, symbols and files are any bytes that a traced program chose. These functions
// keep them text. All give valid UTF-8: where no other rule is stated, each byte that is not part
// of a well-formed character becomes U+FFFD.
#pragma once

#include <string>
#include <string_view>

namespace auxreel {

// With its quotes. '<' is escaped too, so that the string can stand inside a <script> element.
void AppendJsonString(std::string& out, std::string_view text);

// For XML and HTML, between tags or in a quoted attribute. Control characters become U+FFFD.
void AppendXmlText(std::string& out, std::string_view text);

// Stays on one line and does not drive the terminal: control characters, those that reorder text,
// and stray bytes are spelled \xNN.
void AppendTerminalText(std::string& out, std::string_view text);
std::string TerminalText(std::string_view text);

// A label's value, with its quotes.
void AppendPrometheusLabel(std::string& out, std::string_view text);

}  // namespace auxreel
