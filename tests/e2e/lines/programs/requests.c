// usage: requests rare|loop|retry|pointer|deep|sleep
// Handles 40 requests, of which one is slow in the named way. The comments mark lines for tests.
#include <string.h>
#include <unistd.h>

enum { kRequests = 40, kOddOne = 27 };

struct Request {
  int stale;
  int items;
  int failures;
  int deep_items;
  unsigned nap;
  void (*reply)(int);
};

static volatile long sink;
static volatile int failures_left;

static inline void Spin(int turns) {
  for (int i = 0; i < turns; ++i) sink += i;
}

static inline void Lookup(const struct Request* request) {
  sink += 1;
  if (request->stale) {  // rare
    Spin(20000);
  }
  sink += 2;
}

static inline void Sum(int items) {
  for (int i = 0; i < items; ++i) {  // loop
    sink += i;
    if (sink % 3 == 0) sink += 1;
  }
}

__attribute__((noinline)) static int TrySend(void) {
  Spin(30);
  return failures_left-- <= 0;
}

static inline void Send(void) {
  while (!TrySend()) {  // retry
    Spin(3000);
  }
}

__attribute__((noinline)) static void Checksum(int items) {
  for (int i = 0; i < items; ++i) sink ^= i;  // deep
}

__attribute__((noinline)) static void Store(const struct Request* request) {
  Checksum(request->deep_items);  // checksum
  sink += 3;
}

static void QuickReply(int size) { sink += size; }
static void SlowReply(int size) { Spin(size * 1000); }

__attribute__((noinline)) void Handle(const struct Request* request) {
  Lookup(request);      // lookup
  Sum(request->items);  // sum
  Send();
  Store(request);
  request->reply(20);  // pointer
  if (request->nap) {  // sleep
    usleep(request->nap);
  }
  sink += 4;
}

int main(int argc, char** argv) {
  for (int id = 0; id < kRequests; ++id) {
    const char* way = id == kOddOne && argc > 1 ? argv[1] : "";
    const struct Request request = {
        .stale = strcmp(way, "rare") == 0,
        .items = strcmp(way, "loop") == 0 ? 5000 : 10,
        .deep_items = strcmp(way, "deep") == 0 ? 9000 : 12,
        .nap = strcmp(way, "sleep") == 0 ? 20000 : 0,
        .reply = strcmp(way, "pointer") == 0 ? SlowReply : QuickReply,
    };
    failures_left = strcmp(way, "retry") == 0 ? 5 : 0;
    Handle(&request);
  }
  return 0;
}
