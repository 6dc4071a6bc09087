// kerbsight_runtime._tracking. The checks here protect memory.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>

#include <algorithm>
#include <cstring>

#include "tracks.h"

namespace nb = nanobind;
using namespace kerbsight::tracking;

namespace {

template <class T, nb::ssize_t... Shape>
using Array = nb::ndarray<T, nb::shape<Shape...>, nb::c_contig, nb::device::cpu>;

void require(bool sound) {
  if (!sound) throw nb::value_error("the arrays do not fit together");
}

void construct(Tracks* tracks, const std::array<double, sizeof(Tuning) / sizeof(double)>& fields) {
  Tuning tuning;
  std::memcpy(&tuning, fields.data(), sizeof tuning);
  new (tracks) Tracks(tuning);
}

size_t advance(Tracks& tracks, double elapsed_s, std::optional<Warp> warp, Array<const float, -1, 4> boxes,
               Array<const float, -1> scores, Array<const int64_t, -1> kinds) {
  require(boxes.shape(0) == scores.size() && kinds.size() == scores.size());
  std::vector<Detection> detections(scores.size());
  for (size_t i = 0; i < scores.size(); ++i) {
    detections[i] = {{boxes(i, 0), boxes(i, 1), boxes(i, 2), boxes(i, 3)}, scores(i), kinds(i)};
  }
  tracks.advance(elapsed_s, warp ? &*warp : nullptr, detections);
  return tracks.all().size();
}

void odds(const Tracks& tracks, Array<double, -1, -1> out) {
  require(out.shape(0) == tracks.all().size() && out.shape(1) == tracks.detections());
  tracks.odds(out.data());
}

int64_t settle(Tracks& tracks, Array<const double, -1, -1> odds, Array<const int64_t, -1> rows,
               Array<const int64_t, -1> columns, int64_t next_id, Array<int64_t, -1> ids) {
  const size_t count = tracks.detections();
  require(odds.shape(0) == tracks.all().size() && odds.shape(1) == count && rows.size() == columns.size());
  require(ids.size() == count);
  std::vector<int> track_of(count, -1);
  for (size_t i = 0; i < rows.size(); ++i) {
    require(size_t(rows(i)) < odds.shape(0) && size_t(columns(i)) < count);
    if (odds(rows(i), columns(i)) > 0) track_of[columns(i)] = int(rows(i));
  }
  return tracks.settle(track_of, next_id, ids.data());
}

size_t hidden(const Tracks& tracks, Array<int64_t, -1> ids, Array<float, -1, 4> boxes) {
  require(boxes.shape(0) == ids.size());
  size_t count = 0;
  for (const Track& track : tracks.all()) {
    if (!tracks.hidden(track)) continue;
    require(count < ids.size());
    const Box box = track.box();
    std::copy(box.begin(), box.end(), boxes.data() + 4 * count);
    ids(count++) = track.id;
  }
  return count;
}

}  // namespace

NB_MODULE(_tracking, module) {
  nb::set_leak_warnings(false);  // a daemon thread may hold objects at exit
  using nb::arg;
  nb::class_<Tracks>(module, "Tracks")
      .def("__init__", &construct)
      .def("advance", &advance, arg(), arg().none(), arg(), arg(), arg())
      .def("odds", &odds, arg().noconvert())
      .def("settle", &settle, arg(), arg(), arg(), arg(), arg().noconvert())
      .def("hidden", &hidden, arg().noconvert(), arg().noconvert());
}
