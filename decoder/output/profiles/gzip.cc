#include "decoder/output/profiles/gzip.h"

#define ZLIB_CONST
#include <zlib.h>

#include <utility>

#include "base/check.h"
#include "base/units.h"

namespace auxreel {
namespace {

constexpr int kGzipWindow = MAX_WBITS + 16;
constexpr std::size_t kGzipStep = 128 << 10;

// Runs `step` with fresh room at the end of `out`.
int WithRoom(z_stream& stream, std::string& out, auto step) {
  const std::size_t used = out.size();
  out.resize(used + kGzipStep);
  stream.next_out = reinterpret_cast<Bytef*>(out.data() + used);
  stream.avail_out = kGzipStep;
  const int status = step();
  out.resize(out.size() - stream.avail_out);
  return status;
}

}  // namespace

GzipWriter::GzipWriter(Aim aim) : stream_(std::make_unique<z_stream>()) {
  const int level = aim == Aim::kFast ? Z_BEST_SPEED : Z_DEFAULT_COMPRESSION;
  AUXREEL_CHECK(deflateInit2(stream_.get(), level, Z_DEFLATED, kGzipWindow, MAX_MEM_LEVEL,
                             Z_DEFAULT_STRATEGY) == Z_OK);
}

GzipWriter::~GzipWriter() { deflateEnd(stream_.get()); }

void GzipWriter::Deflate(std::string_view bytes, int flush) {
  stream_->next_in = reinterpret_cast<const Bytef*>(bytes.data());
  stream_->avail_in = static_cast<uInt>(bytes.size());
  do {
    WithRoom(*stream_, out_, [&] { return deflate(stream_.get(), flush); });
  } while (stream_->avail_out == 0);
}

void GzipWriter::Write(std::string_view bytes) { Deflate(bytes, Z_NO_FLUSH); }

std::string GzipWriter::Finish() {
  Deflate({}, Z_FINISH);
  return std::move(out_);
}

Result<std::string> Gunzip(std::string_view packed, std::size_t limit) {
  z_stream stream{.next_in = reinterpret_cast<const Bytef*>(packed.data()),
                  .avail_in = static_cast<uInt>(packed.size())};
  AUXREEL_CHECK(inflateInit2(&stream, kGzipWindow) == Z_OK);
  std::string out;
  int status = Z_OK;
  while (status == Z_OK && out.size() <= limit) {
    status = WithRoom(stream, out, [&] { return inflate(&stream, Z_NO_FLUSH); });
  }
  inflateEnd(&stream);
  if (out.size() > limit) return Fail("it unpacks to more than {}", FormatSize(limit));
  if (status != Z_STREAM_END) return Fail(ErrorKind::kDamaged, "it is cut short or damaged");
  if (stream.avail_in != 0) return Fail("other bytes follow its end, as if files had been joined");
  return out;
}

}  // namespace auxreel
