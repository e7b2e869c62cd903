// Posts to one URL with libcurl, which is loaded only for this. Owned by one thread.
#pragma once

#include <chrono>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/result.h"

namespace auxreel {

struct HttpOptions {
  std::string url;
  std::string usual_path;  // For a URL that has none.
  std::string header_file;
  std::string ca_file;
  std::chrono::nanoseconds timeout{};
};

struct HttpRequest {
  std::string query;  // Escaped, and added to that of the URL.
  std::vector<std::string> headers;
  std::string body;
};

struct HttpReply {
  long status = 0;  // Zero if none came, and `body` says why.
  std::string body;
  std::chrono::seconds retry_after{};
};

class HttpClient {
 public:
  // Checks the options, and connects to nothing yet.
  static Result<std::unique_ptr<HttpClient>> Open(const HttpOptions& options);
  virtual ~HttpClient() = default;

  // Fails only where trying again cannot help, as with a certificate that is not trusted. It
  // follows no redirection, which could lead the headers to another host.
  virtual Result<HttpReply> Post(const HttpRequest& request) = 0;

  // The URL without its query, which may hold a secret.
  [[nodiscard]] virtual const std::string& address() const = 0;

  // The start of what a server said, fit for a log: on one line, and without our secrets.
  [[nodiscard]] virtual std::string Quote(std::string text) const = 0;
};

// For a part of a query.
std::string PercentEncode(std::string_view text);

// "Name: value" on each line. An error names the line and does not quote it.
Result<std::vector<std::string>> ParseHeaders(std::string_view text, const std::string& path);

}  // namespace auxreel
