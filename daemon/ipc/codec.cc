#include "daemon/ipc/codec.h"

namespace auxreel {

void Codec<Error>::Write(Packer& out, const Error& error) {
  Pack(out, error.message, error.kind, error.errnum);
}

void Codec<Error>::Read(Unpacker& in, Error& error) {
  Unpack(in, error.message, error.kind, error.errnum);
  error.message = error.message.substr(0, kMaxWorkerText);
  if (error.kind < ErrorKind::kFailed || error.kind > ErrorKind::kClosedPipe) {
    error.kind = ErrorKind::kFailed;
  }
  error.errnum = std::max(error.errnum, 0);  // Negative ones are the protocol's refusals.
}

}  // namespace auxreel
