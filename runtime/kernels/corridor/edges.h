// The two edges of a corridor, from the points where rays from the body origin end.
#pragma once

#include <array>
#include <vector>

#include "paint.h"

namespace kerbsight::corridor {

// With u along `direction` and v to its left, an edge is v = side * (distance + splay * u), where the left one
// comes first and has side 1. Or both are arcs about one centre, at v = 1 / (2 * bend).
struct Edges {
  double direction, splay, bend;
  std::array<double, 2> distance;  // NaN for an edge that is not found
  std::array<double, 2> from, to;  // the stretch of u over which each was seen
};

// Beyond `sure`, a ray may cross an edge without finding it.
Edges fit_edges(const std::vector<End>& ends, float cell, float sure);

// Beyond `sure`, makes the free cells that lie outside the edges unknown.
void fence(const Layout& layout, const Edges& edges, float sure, uint8_t* cells);

}  // namespace kerbsight::corridor
