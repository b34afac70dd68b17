// The base classes are in stripped libraries.
#include <ostream>
#include <stdexcept>

#include "shape.h"

struct Named {
  virtual void rename() {}
};

struct Circle : Named, Shape {
  int scale(int factor) override { return 2 * Shape::scale(factor); }
  Circle *clone() override { return this; }
  int area(int n) { return 5 * n; }
};

struct Failure : std::exception {
  const char *what() const noexcept override { return "failure"; }
};

struct Discard : std::streambuf {
  int overflow(int character) override { return character; }
};

void leaf() {}

int main() {
  struct Local : Shape {
    int scale(int n) override {
      leaf();
      return n;
    }
  };
  Shape shape, *circle = new Circle, *local = new Local;
  leaf();
  shape.scale(1);
  circle->scale(2);
  local->scale(3);
  circle->clone();
  shape.area(4);
  Circle().area(5);
  for (const std::exception *error : {(std::exception *)new Failure, (std::exception *)new std::logic_error("wrong")})
    error->what();
  Discard discard;
  std::ostream(&discard) << "abc";
}
