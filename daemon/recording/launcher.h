// Starts worker processes, and hears their doorbells for the server. Thread-safe.
//
// A new process begins with a copy of its parent's descriptors, and must close them. Among the
// daemon's are tens of thousands of events, which would keep PT busy meanwhile, and files on which
// a member's file system can make close() hang. So workers are started by a thread that has a table
// of descriptors of its own, made before there were any such. They die with that thread.
#pragma once

#include <sys/types.h>

#include <memory>
#include <mutex>
#include <string>
#include <thread>

#include "base/result.h"
#include "base/unique_fd.h"
#include "daemon/ipc/datagram.h"

namespace auxreel {

class Launcher {
 public:
  // `program` is auxreeld.
  static Result<std::unique_ptr<Launcher>> Start(const std::string& program);

  Launcher(const Launcher&) = delete;
  Launcher& operator=(const Launcher&) = delete;
  ~Launcher();

  // The worker holds `socket`, as its standard error too, and nothing else. The caller reaps it.
  Result<pid_t> Launch(int segment_id, int socket);

  // An eventfd for one worker, which can silence no other with it.
  [[nodiscard]] Result<UniqueFd> NewDoorbell() const;

  // Readable once any has rung, until ResetDoorbells().
  [[nodiscard]] int doorbells() const { return doorbells_.get(); }
  void ResetDoorbells() const;

 private:
  Launcher(SocketPair sockets, UniqueFd doorbells)
      : sockets_(std::move(sockets)), doorbells_(std::move(doorbells)) {}

  void Serve(const std::string& program) const;
  [[nodiscard]] int AwaitReply() const;

  const SocketPair sockets_;
  const UniqueFd doorbells_;
  std::mutex mutex_;  // Held from a request to its reply.
  std::thread thread_;
};

}  // namespace auxreel
