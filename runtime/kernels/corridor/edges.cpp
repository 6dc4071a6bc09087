// A ray that is blocked on a line speaks for it, and one that runs across it speaks against it. One that ends
// sooner says nothing, so a post or a passer-by neither makes an edge nor breaks one.
#include "edges.h"

#include <algorithm>
#include <cmath>

namespace kerbsight::corridor {
namespace {

constexpr double kDegree = 0.017453292519943295;
constexpr int kMaxTurnDeg = 50, kTurnStepDeg = 2;
constexpr int kBins = 256;        // of one cell, on each side
constexpr float kAgainst = 0.5f;  // the weight of a ray that crosses a line
constexpr float kMinVotes = 5;
constexpr double kMinCells = 6, kMinLongestCells = 16;  // over which each edge, and the longer one, must be seen
constexpr double kGain = 1.3, kMinGain = 6;              // in votes, that a splay or a bend must bring

enum class Shape { kStraight, kSplayed, kBent };

struct Point {
  float x, y, slack;  // how far it may lie from an edge that it is on
  float sure;         // the share of its ray that would have found any edge
  bool blocked;
};

// How far a point lies left of the arc that leaves the origin along u.
double across(double u, double v, double bend) {
  if (bend == 0) return v;
  const double x = 2 * bend * u, y = 1 - 2 * bend * v;
  return 2 * (v - bend * (u * u + v * v)) / (1 + std::sqrt(x * x + y * y));
}

// The best pair of parallel lines.
Edges search(const std::vector<Point>& points, float cell) {
  Edges best{0, 0, 0, {NAN, NAN}, {}, {}};
  float most = 0;
  for (int turn = -kMaxTurnDeg; turn <= kMaxTurnDeg; turn += kTurnStepDeg) {
    const float cos = std::cos(turn * kDegree), sin = std::sin(turn * kDegree);
    float steps[2][kBins + 1] = {};  // by how much the votes change from one bin to the next
    int last[2] = {};
    for (const Point& point : points) {
      const float v = point.y * cos - point.x * sin;
      const int side = v < 0;
      const auto bin = [&](float across) { return int(std::clamp(across / cell + 1, 0.f, float(kBins))); };
      steps[side][0] -= kAgainst, steps[side][bin(point.sure * std::fabs(v) - point.slack)] += kAgainst;
      if (!point.blocked) continue;
      const int low = bin(std::fabs(v) - point.slack), high = bin(std::fabs(v) + point.slack);
      steps[side][low] += 1, steps[side][high] -= 1;
      last[side] = std::max(last[side], high);
    }
    Edges edges{turn * kDegree, 0, 0, {NAN, NAN}, {}, {}};
    float total = 0;
    for (int side = 0; side < 2; ++side) {
      float votes = steps[side][0], top = 0;
      for (int bin = 1; bin < last[side]; ++bin) {
        votes += steps[side][bin];
        if (votes > top && votes >= kMinVotes) top = votes, edges.distance[side] = bin * cell;
      }
      total += top;
    }
    if (total > most) most = total, best = edges;
  }
  return best;
}

// Calls back with each point, its side, its u, and how far beyond that side's edge it lies.
template <class Visit>
void visit(const std::vector<Point>& points, const Edges& edges, Visit visit) {
  const double cos = std::cos(edges.direction), sin = std::sin(edges.direction);
  for (const Point& point : points) {
    const double u = point.x * cos + point.y * sin, v = across(u, point.y * cos - point.x * sin, edges.bend);
    const int side = v < 0;
    if (!std::isnan(edges.distance[side])) visit(point, side, u, std::fabs(v) - edges.distance[side] - edges.splay * u);
  }
}

double nearness(const Point& point, double beyond, double widening = 1) {
  const double share = beyond / (widening * point.slack);
  return point.blocked ? std::max(1 - share * share, 0.0) : 0;
}

double votes(const std::vector<Point>& points, const Edges& edges) {
  double sum = 0;
  visit(points, edges, [&](const Point& point, int side, double, double beyond) {
    const bool crossed = point.sure * (edges.distance[side] + beyond) > edges.distance[side] + point.slack;
    sum += crossed ? -kAgainst : nearness(point, beyond);
  });
  return sum;
}

// Least squares with Tukey's weights, over the two distances, the direction and the shape's own term.
Edges refine(const std::vector<Point>& points, Edges edges, Shape shape, std::initializer_list<double> widenings) {
  for (double widening : widenings) {
    double normal[4][5] = {};
    for (int i = 0; i < 4; ++i) normal[i][i] = 1;  // holds still what no point decides
    visit(points, edges, [&](const Point& point, int side, double u, double beyond) {
      const double root = nearness(point, beyond, widening) / point.slack, sign = side ? -1 : 1;
      if (root == 0) return;
      const double own = shape == Shape::kSplayed ? u : shape == Shape::kBent ? sign * u * u : 0;
      const double row[5] = {double(!side), double(side), sign * u, own, beyond};
      for (int i = 0; i < 4; ++i) {
        for (int j = 0; j < 5; ++j) normal[i][j] += root * root * row[i] * row[j];
      }
    });
    for (int i = 0; i < 4; ++i) {
      for (int other = 0; other < 4; ++other) {
        const double share = other == i ? 0 : normal[other][i] / normal[i][i];
        for (int j = 0; j < 5; ++j) normal[other][j] -= share * normal[i][j];
      }
    }
    const auto change = [&](int i) { return normal[i][4] / normal[i][i]; };
    edges.distance[0] += change(0), edges.distance[1] += change(1), edges.direction += std::atan(change(2));
    (shape == Shape::kBent ? edges.bend : edges.splay) += change(3);
  }
  return edges;
}

// Notes where each edge was seen, and drops one that was seen too little.
void measure(const std::vector<Point>& points, Edges& edges, float cell) {
  int count[2] = {};
  edges.from = {INFINITY, INFINITY}, edges.to = {-INFINITY, -INFINITY};
  visit(points, edges, [&](const Point& point, int side, double u, double beyond) {
    if (nearness(point, beyond) == 0) return;
    ++count[side], edges.from[side] = std::min(edges.from[side], u), edges.to[side] = std::max(edges.to[side], u);
  });
  const double longest = std::max(edges.to[0] - edges.from[0], edges.to[1] - edges.from[1]);
  for (int side = 0; side < 2; ++side) {
    const bool seen = edges.to[side] - edges.from[side] >= kMinCells * cell && longest >= kMinLongestCells * cell;
    // What runs across the way is no edge of it.
    const auto along = [&](double u) { return std::fabs(edges.direction + 2 * edges.bend * u) <= kMaxTurnDeg * kDegree; };
    if (!(along(0) && along(edges.to[side]))) edges.distance[side] = NAN;
    if (!(seen && count[side] >= kMinVotes && edges.distance[side] > 0)) edges.distance[side] = NAN;
  }
}

}  // namespace

Edges fit_edges(const std::vector<End>& ends, float cell, float sure) {
  std::vector<Point> points;
  for (const End& end : ends) {
    const float range = std::hypot(end.x, end.y);
    if (!(range > 0 && range < 1e6f)) continue;
    const float slack = 0.7f * cell + 0.00015f * range * range / cell;  // a pixel covers ever more ground
    points.push_back({end.x, end.y, slack, std::min(sure / range, 1.f), end.blocked != 0});
  }
  const Edges straight = refine(points, search(points, cell), Shape::kStraight, {2, 1.5, 1.2, 1.2});
  const double plain = votes(points, straight);
  Edges best = straight;
  double most = std::max(kGain * plain, plain + kMinGain);
  for (Shape shape : {Shape::kSplayed, Shape::kBent}) {
    if (shape == Shape::kSplayed && std::isnan(straight.distance[0] + straight.distance[1])) continue;
    const Edges shaped = refine(points, straight, shape, {4, 3, 3, 2, 1.5, 1.2});
    if (const double count = votes(points, shaped); count > most) most = count, best = shaped;
  }
  measure(points, best, cell);
  return best;
}

void fence(const Layout& layout, const Edges& edges, float sure, uint8_t* cells) {
  if (std::isnan(edges.distance[0]) && std::isnan(edges.distance[1])) return;
  const double cos = std::cos(edges.direction), sin = std::sin(edges.direction);
  for (int i = 0; i < layout.rows; ++i) {
    for (int j = 0; j < layout.cols; ++j, ++cells) {
      if (*cells != kFree) continue;
      const double x = layout.x + (i + 0.5) * layout.cell, y = layout.y + (j + 0.5) * layout.cell;
      const double u = x * cos + y * sin, v = across(u, y * cos - x * sin, edges.bend);
      if (x * x + y * y > sure * sure && std::fabs(v) > edges.distance[v < 0] + edges.splay * u) *cells = kUnknown;
    }
  }
}

}  // namespace kerbsight::corridor
