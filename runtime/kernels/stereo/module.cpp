// kerbsight_runtime._stereo. StereoMatcher checks a user's arguments; the checks here protect memory.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <cstring>

#include "../common/meanwhile.h"
#include "matcher.h"

namespace nb = nanobind;
using namespace nb::literals;
using namespace kerbsight::stereo;

namespace {

using Image = nb::ndarray<const u8, nb::ndim<3>, nb::device::cpu>;
using Weights = nb::ndarray<const i16, nb::c_contig, nb::device::cpu>;
template <class T>
using Map = nb::ndarray<T, nb::ndim<2>, nb::c_contig, nb::device::cpu>;

void match(Matcher& matcher, Image left, Image right, Weights across, Weights down, bool from_edges,
           Map<float> pixels, Map<bool> valid, Map<u8> confidence, Map<u8> noise, nb::handle meanwhile) {
  const size_t height = left.shape(0), width = left.shape(1), channels = left.shape(2);
  const auto sized = [&](const auto& a) { return a.shape(0) == height && a.shape(1) == width; };
  const auto packed = [&](const Image& a) {
    return a.shape(2) == channels && (width == 1 || size_t(a.stride(1)) == channels) &&
           (channels == 1 || a.stride(2) == 1);
  };
  const size_t weights = from_edges ? 256 : (height + 1) / 2 * ((width + 1) / 2);
  if (!height || !width || height > 16384 || width > 16384 || (channels != 1 && channels != 3) || !sized(right) ||
      !packed(left) || !packed(right) || !sized(pixels) || !sized(valid) || !sized(confidence) || !sized(noise) ||
      across.size() != weights || down.size() != weights) {
    throw nb::value_error("the arrays do not fit together");
  }
  const Request request{{left.data(), left.stride(0), int(height)}, {right.data(), right.stride(0), int(height)},
                        int(width), int(channels), across.data(), down.data(), from_edges, pixels.data(),
                        valid.data(), confidence.data(), noise.data()};
  kerbsight::without_gil(meanwhile, [&](const auto& call) { matcher.match(request, call); });
}

}  // namespace

NB_MODULE(_stereo, module) {
  nb::set_leak_warnings(false);  // a daemon thread may hold objects at exit
  module.def("vector_paths", [] {
    std::vector<std::string> names;
    for (const Path* path : available_paths()) names.push_back(path->name);
    return names;
  });
  nb::class_<Matcher>(module, "Matcher")
      .def("__init__",
           [](Matcher* self, const std::string& path, int max_disparity, int threads, nb::bytes packed,
              Weights network) {
             Tuning tuning;
             if (packed.size() != sizeof tuning) throw nb::value_error("the tuning has the wrong size");
             std::memcpy(&tuning, packed.c_str(), sizeof tuning);
             new (self) Matcher(path, max_disparity, threads, tuning,
                                {network.data(), network.data() + network.size()});
           })
      .def("match", match, "left"_a, "right"_a, "across"_a, "down"_a, "from_edges"_a, "pixels"_a, "valid"_a,
           "confidence"_a, "noise"_a, "meanwhile"_a.none());
}
