#include "cli/push/http.h"

#include <curl/curl.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdlib>

#include "base/escape.h"
#include "base/file.h"
#include "base/shared_library.h"
#include "base/text.h"
#include "proto/version.h"

namespace auxreel {
namespace {

constexpr std::size_t kMaxReplyBytes = 64 << 10;  // The rest is dropped.
constexpr std::size_t kMaxHeaderFile = 64 << 10;
constexpr std::size_t kMaxQuotedReply = 300;
constexpr std::size_t kShortestSecret = 4;

struct Curl {
  static Result<Curl> Load() {
    AUXREEL_ASSIGN(const SharedLibrary library, SharedLibrary::Load("libcurl.so.4", "libcurl4"));
    Curl curl;
    for (const Result<>& found :
         {library.Find("curl_easy_init", curl.init),
          library.Find("curl_easy_cleanup", curl.cleanup),
          library.Find("curl_easy_setopt", curl.set),
          library.Find("curl_easy_perform", curl.perform),
          library.Find("curl_easy_getinfo", curl.get),
          library.Find("curl_easy_strerror", curl.describe), library.Find("curl_url", curl.url),
          library.Find("curl_url_cleanup", curl.url_cleanup),
          library.Find("curl_url_set", curl.url_set), library.Find("curl_url_get", curl.url_get),
          library.Find("curl_slist_append", curl.append),
          library.Find("curl_slist_free_all", curl.free_list),
          library.Find("curl_free", curl.free)}) {
      AUXREEL_TRY(found);
    }
    return curl;
  }

  decltype(&curl_easy_init) init = nullptr;
  decltype(&curl_easy_cleanup) cleanup = nullptr;
  CURLcode (*set)(CURL*, CURLoption, ...) = nullptr;  // These two are macros in curl.h.
  CURLcode (*get)(CURL*, CURLINFO, ...) = nullptr;
  decltype(&curl_easy_perform) perform = nullptr;
  decltype(&curl_easy_strerror) describe = nullptr;
  decltype(&curl_url) url = nullptr;
  decltype(&curl_url_cleanup) url_cleanup = nullptr;
  decltype(&curl_url_set) url_set = nullptr;
  decltype(&curl_url_get) url_get = nullptr;
  decltype(&curl_slist_append) append = nullptr;
  decltype(&curl_slist_free_all) free_list = nullptr;
  decltype(&curl_free) free = nullptr;
};

struct UrlParts {
  std::string address;
  std::string host;
  std::string query;
};

// Without what may be a secret.
std::string ShownUrl(std::string_view url) {
  url = url.substr(0, url.find('?'));
  const std::size_t at = url.rfind('@');
  return TerminalText(at == std::string_view::npos ? url : "..." + std::string(url.substr(at)));
}

Result<UrlParts> SplitUrl(const Curl& curl, const HttpOptions& options) {
  const std::unique_ptr<CURLU, decltype(curl.url_cleanup)> url(curl.url(), curl.url_cleanup);
  const auto part = [&](CURLUPart which) {
    char* text = nullptr;
    curl.url_get(url.get(), which, &text, 0);
    const std::unique_ptr<char, decltype(curl.free)> owned(text, curl.free);
    return std::string(text != nullptr ? text : "");
  };
  if (curl.url_set(url.get(), CURLUPART_URL, options.url.c_str(), 0) != CURLUE_OK ||
      (part(CURLUPART_SCHEME) != "http" && part(CURLUPART_SCHEME) != "https")) {
    return Fail(ErrorKind::kUsage,
                "--to: '{}' is not an HTTP URL.\nWrite it like https://pyroscope.example.org:4040.",
                ShownUrl(options.url));
  }
  if (!part(CURLUPART_USER).empty() || !part(CURLUPART_PASSWORD).empty()) {
    return Fail(ErrorKind::kUsage,
                "--to: '{}' holds credentials, which every user of this host could read.\nPut an "
                "Authorization header in a file, and name that with --header-file.",
                ShownUrl(options.url));
  }
  UrlParts parts{.host = part(CURLUPART_HOST), .query = part(CURLUPART_QUERY)};
  if (part(CURLUPART_PATH) == "/")
    curl.url_set(url.get(), CURLUPART_PATH, options.usual_path.c_str(), 0);
  curl.url_set(url.get(), CURLUPART_QUERY, nullptr, 0);
  curl.url_set(url.get(), CURLUPART_FRAGMENT, nullptr, 0);
  parts.address = part(CURLUPART_URL);
  return parts;
}

// As the curl command takes it from the environment.
std::string ChooseCaFile(const std::string& given) {
  if (!given.empty()) return given;
  for (const char* name : {"CURL_CA_BUNDLE", "SSL_CERT_FILE"}) {
    if (const char* path = std::getenv(name); path != nullptr && *path != '\0') return path;
  }
  return {};
}

std::size_t KeepReply(const char* bytes, std::size_t /*one*/, std::size_t size, void* body) {
  auto& kept = *static_cast<std::string*>(body);
  kept.append(bytes, std::min(size, kMaxReplyBytes - kept.size()));
  return size;
}

class CurlClient final : public HttpClient {
 public:
  CurlClient(const Curl& curl, UrlParts url, std::vector<std::string> headers,
             const HttpOptions& options)
      : curl_(curl),
        url_(std::move(url)),
        headers_(std::move(headers)),
        handle_(curl.init(), curl.cleanup) {
    const long timeout = std::chrono::ceil<std::chrono::milliseconds>(options.timeout).count();
    Set(CURLOPT_TIMEOUT_MS, timeout);
    Set(CURLOPT_NOSIGNAL, 1L);
    Set(CURLOPT_USERAGENT, fmt::format("auxreel/{}", Version()).c_str());
    Set(CURLOPT_ERRORBUFFER, error_.data());
    Set(CURLOPT_WRITEFUNCTION, KeepReply);
    if (const std::string ca_file = ChooseCaFile(options.ca_file); !ca_file.empty()) {
      Set(CURLOPT_CAINFO, ca_file.c_str());
    }
    // A proxy's loopback is not ours.
    if (url_.host == "localhost" || url_.host == "127.0.0.1" || url_.host == "[::1]")
      Set(CURLOPT_NOPROXY, "*");
  }

  Result<HttpReply> Post(const HttpRequest& request) override {
    std::unique_ptr<curl_slist, decltype(curl_.free_list)> headers(curl_.append(nullptr, "Expect:"),
                                                                   curl_.free_list);
    for (const auto* list : {&request.headers, &headers_}) {
      for (const std::string& header : *list) curl_.append(headers.get(), header.c_str());
    }
    std::string url = url_.address;
    for (const std::string* query : {&url_.query, &request.query}) {
      if (!query->empty()) url += (url == url_.address ? '?' : '&') + *query;
    }
    HttpReply reply;
    Set(CURLOPT_URL, url.c_str());
    Set(CURLOPT_HTTPHEADER, headers.get());
    Set(CURLOPT_POSTFIELDS, request.body.data());
    Set(CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(request.body.size()));
    Set(CURLOPT_WRITEDATA, &reply.body);
    error_[0] = '\0';
    if (const CURLcode code = curl_.perform(handle_.get()); code != CURLE_OK) return Failed(code);
    curl_off_t seconds = 0;
    curl_.get(handle_.get(), CURLINFO_RESPONSE_CODE, &reply.status);
    curl_.get(handle_.get(), CURLINFO_RETRY_AFTER, &seconds);
    reply.retry_after = std::chrono::seconds(std::max<curl_off_t>(seconds, 0));
    return reply;
  }

  [[nodiscard]] const std::string& address() const override { return url_.address; }

  [[nodiscard]] std::string Quote(std::string text) const override {
    const auto hide = [&](std::string_view secret) {
      if (secret.size() < kShortestSecret) return;
      for (std::size_t at = 0; (at = text.find(secret, at)) != std::string::npos; at += 3) {
        text.replace(at, secret.size(), "***");
      }
    };
    for (const std::string_view header : headers_) {
      for (const std::string_view word : Split(header.substr(header.find(':') + 1), ' '))
        hide(word);
    }
    for (const std::string_view pair : Split(url_.query, '&'))
      hide(pair.substr(pair.find('=') + 1));
    return TerminalText(Trim(text).substr(0, kMaxQuotedReply));
  }

 private:
  void Set(CURLoption option, auto value) { curl_.set(handle_.get(), option, value); }

  [[nodiscard]] Result<HttpReply> Failed(CURLcode code) const {
    const std::string reason = error_[0] != '\0' ? error_.data() : curl_.describe(code);
    if (code == CURLE_UNSUPPORTED_PROTOCOL) {  // It takes what is not HTTP for HTTP/0.9.
      return Fail(
          "{} does not answer in HTTP/1.1.\n"
          "Of a Collector, name the port for HTTP, as a rule 4318, and not the one for gRPC.",
          url_.address);
    }
    if (code != CURLE_PEER_FAILED_VERIFICATION && code != CURLE_SSL_CACERT_BADFILE) {
      return HttpReply{.body = reason};
    }
    return Fail(
        "the certificate of {} is not trusted: {}.\nIf a CA of your own has signed it, name "
        "that CA's certificate with --ca-file.",
        url_.address, Quote(reason));
  }

  const Curl curl_;
  const UrlParts url_;
  const std::vector<std::string> headers_;
  std::array<char, CURL_ERROR_SIZE> error_{};
  const std::unique_ptr<CURL, decltype(Curl::cleanup)> handle_;
};

}  // namespace

Result<std::unique_ptr<HttpClient>> HttpClient::Open(const HttpOptions& options) {
  AUXREEL_ASSIGN(const Curl curl, Curl::Load());
  AUXREEL_ASSIGN(UrlParts url, SplitUrl(curl, options));
  std::vector<std::string> headers;
  if (!options.header_file.empty()) {
    AUXREEL_ASSIGN(const std::string text, ReadFile(options.header_file, kMaxHeaderFile));
    AUXREEL_ASSIGN(headers, ParseHeaders(text, options.header_file));
  }
  if (!options.ca_file.empty()) {
    AUXREEL_TRY(OpenRegularFile(options.ca_file));
    if (!url.address.starts_with("https:")) {
      return Fail(ErrorKind::kUsage, "--ca-file is for TLS, and {} has none.\nUse https://.",
                  url.address);
    }
  }
  return std::make_unique<CurlClient>(curl, std::move(url), std::move(headers), options);
}

std::string PercentEncode(std::string_view text) {
  std::string encoded;
  for (const unsigned char letter : text) {
    const bool plain = std::isalnum(letter) != 0 || letter == '-' || letter == '_' || letter == '.';
    encoded += plain ? std::string(1, static_cast<char>(letter)) : fmt::format("%{:02X}", letter);
  }
  return encoded;
}

Result<std::vector<std::string>> ParseHeaders(std::string_view text, const std::string& path) {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  constexpr std::string_view kTokenMarks = "!#$%&'*+-.^_`|~";  // RFC 9110, 5.6.2.
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  std::vector<std::string> headers;
  for (unsigned number = 1; !text.empty(); ++number) {
    const std::size_t end = std::min(text.find('\n'), text.size() - 1);
    const std::string_view line = Trim(text.substr(0, end + 1));
    text.remove_prefix(end + 1);
    if (line.empty() || line.starts_with('#')) continue;
    const std::string_view name = Trim(line.substr(0, line.find(':')));
    const std::string_view value = name == line ? "" : Trim(line.substr(line.find(':') + 1));
    const auto in_token = [&](unsigned char letter) {
      return std::isalnum(letter) != 0 ||
             kTokenMarks.find(static_cast<char>(letter)) != std::string_view::npos;
    };
    const auto is_control = [](unsigned char letter) {
      return std::iscntrl(letter) != 0 && letter != '\t';
    };
    if (name.empty() || value.empty() || !std::ranges::all_of(name, in_token) ||
        std::ranges::any_of(value, is_control)) {
      return Fail(ErrorKind::kUsage,
                  "{}:{}: this line is not a header.\nWrite it as 'Name: value', in UTF-8.", path,
                  number);
    }
    headers.push_back(fmt::format("{}: {}", name, value));
  }
  return headers;
}

}  // namespace auxreel
