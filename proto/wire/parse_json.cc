// The one file of the wire format that compiles nlohmann-json.
#include <nlohmann/json.hpp>

#include "proto/wire/value.h"

namespace auxreel {
namespace {

using Json = nlohmann::json;

// Builds a Value as the parser reads, so that it can refuse deep nesting before it has cost much.
class Builder final : public Json::json_sax_t {
 public:
  bool null() override { return Add({}); }
  bool boolean(bool value) override { return Add(Value::Bool(value)); }
  bool number_unsigned(std::uint64_t value) override { return Add(Value::Number(value)); }
  bool number_integer(std::int64_t value) override {
    return Add({Value::Type::kNumber, std::to_string(value)});
  }
  bool number_float(double /*value*/, const std::string& text) override {
    return Add({Value::Type::kNumber, text});
  }
  bool string(std::string& text) override { return Add({Value::Type::kText, std::move(text)}); }
  bool binary(Json::binary_t& /*bytes*/) override { return false; }

  bool key(std::string& text) override {
    key_ = std::move(text);
    return true;
  }
  bool start_object(std::size_t /*size*/) override { return Open(Value::Object()); }
  bool start_array(std::size_t /*size*/) override { return Open(Value::List()); }
  bool end_object() override { return Close(); }
  bool end_array() override { return Close(); }

  bool parse_error(std::size_t position, const std::string& /*token*/,
                   const Json::exception& /*error*/) override {
    problem_ = fmt::format("it is not JSON from byte {} on", position);
    return false;
  }

  Result<Value> Take() {
    if (!problem_.empty()) return Fail(ErrorKind::kUsage, "{}", problem_);
    return std::move(open_.front().items.front());
  }

 private:
  bool Add(Value value) {
    value.key = std::exchange(key_, {});
    open_.back().items.push_back(std::move(value));
    return true;
  }

  bool Open(Value value) {
    value.key = std::exchange(key_, {});
    open_.push_back(std::move(value));
    if (open_.size() <= kMaxJsonDepth + 1) return true;
    problem_ = fmt::format("it is nested more than {} levels deep", kMaxJsonDepth);
    return false;
  }

  bool Close() {
    Value value = std::move(open_.back());
    open_.pop_back();
    open_.back().items.push_back(std::move(value));
    return true;
  }

  std::vector<Value> open_{Value::List()};  // The first holds the document.
  std::string key_;
  std::string problem_;
};

}  // namespace

Result<Value> ParseJson(std::string_view text) {
  Builder builder;
  Json::sax_parse(text, &builder);
  return builder.Take();
}

}  // namespace auxreel
