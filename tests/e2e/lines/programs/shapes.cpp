// Virtual calls, a template with two instances, a lambda and an exception.
#include <cstdio>

namespace {

struct Shape {
  [[nodiscard]] virtual int Area() const = 0;
};

struct Square final : Shape {
  [[nodiscard]] int Area() const override { return 4; }
};

struct Point final : Shape {
  [[nodiscard]] int Area() const override { throw 0; }
};

template <typename T>
T Largest(T a, T b) {
  if (a < b) {
    return b;
  }
  return a;
}

int Measure(const Shape& shape) {
  try {
    return shape.Area();
  } catch (int) {
    return -1;
  }
}

}  // namespace

int main(int argc, char** /*argv*/) {
  const Square square;
  const Point point;
  int total = 0;
  const auto add = [&](int more) { total += Largest(more, 0); };
  for (int i = 0; i < 5; ++i) {
    add(Measure(square));
  }
  add(Measure(point));
  if (argc > 5) {
    std::puts("many");
  }
  return Largest(total + 0.5, 1.0) > 20 ? 0 : 1;
}
