#include "shape.h"

void Shape::draw() {}
